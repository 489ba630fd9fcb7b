package report

import (
	"cmp"

	"github.com/samber/lo"

	"github.com/berth/berth/placement"
)

// A Flow is one run of a plan: its nodes in running order, joined by their values.
type Flow struct {
	Steps  []*Step
	Values []*Value // in the problem's order
}

// A Step is a node in its place.
type Step struct {
	*placement.Node
	Index, Region int
	Device        string
	Reads, Writes []*Value
}

// A Value is a value of the problem with its way through the devices.
type Value struct {
	placement.Value
	Maker   *Step   // nil for an input or a constant
	Readers []*Step // in running order
	Home    string  // the device where it first appears
	End     string  // the device that holds it after the run, if it is a result
	Copies  []placement.Copy

	readersOn map[string]int
}

// Flow joins the plan to its problem.
func (r Plan) Flow() *Flow {
	f, values := &Flow{}, map[string]*Value{}
	for _, given := range r.Problem.Values {
		v := &Value{Value: given, readersOn: map[string]int{}, End: given.EndsOn}
		v.Home = cmp.Or(r.Plan.State[v.Name], v.StartsOn, r.Problem.Devices[0].Name)
		if v.Carries != "" {
			v.End = r.Plan.State[v.Carries]
		}
		f.Values, values[v.Name] = append(f.Values, v), v
	}
	for _, c := range r.Plan.Copies {
		values[c.Value].Copies = append(values[c.Value].Copies, c)
	}
	find := func(names []string) []*Value {
		return lo.Map(lo.Uniq(names), func(name string, _ int) *Value { return values[name] })
	}
	nodes := lo.KeyBy(lo.ToSlicePtr(r.Problem.Nodes), func(n *placement.Node) string { return n.Name })
	for i, region := range r.Plan.Regions {
		for _, name := range region.Nodes {
			n := nodes[name]
			step := &Step{Node: n, Index: len(f.Steps), Region: i, Device: region.Device, Reads: find(n.Inputs), Writes: find(n.Outputs)}
			for _, v := range step.Reads {
				v.Readers = append(v.Readers, step)
				v.readersOn[step.Device]++
			}
			for _, v := range step.Writes {
				v.Maker, v.Home = step, step.Device
			}
			f.Steps = append(f.Steps, step)
		}
	}
	return f
}

// Chosen returns what the node costs on its device.
func (s *Step) Chosen() placement.Candidate { return s.Candidates[s.Device] }

// CopyTo returns the copy that brings v to a device, if the plan has one.
func (v *Value) CopyTo(device string) (placement.Copy, bool) {
	return lo.Find(v.Copies, func(c placement.Copy) bool { return c.To == device })
}

// StreamedTo reports whether v is a constant that is copied to a device on every run.
func (v *Value) StreamedTo(device string) bool {
	c, copied := v.CopyTo(device)
	return copied && v.Constant && !c.Once
}
