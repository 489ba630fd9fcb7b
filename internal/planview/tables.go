package planview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/placement"
)

type nodeTable struct {
	Devices []device
	Rows    []nodeRow
	Total   int
}

type nodeRow struct {
	Number, Region  int
	Drawn           bool
	Name, Op, Fused text
	Device          device
	PerRun          []price // by device
	Once, Weights   int64
	Reason          report.ReasonKind
	Detail          text
}

type price struct {
	Time            int64
	Allowed, Chosen bool
}

func (v *view) nodeTable() nodeTable {
	t := nodeTable{Total: len(v.Steps), Devices: lo.Map(v.Problem.Devices, func(d placement.Device, _ int) device { return v.devices[d.Name] })}
	steps := v.Steps
	if len(steps) > maxNodes {
		allRuns := func(s *report.Step) int64 { return report.Total(s.Chosen().Once) + v.Problem.Runs*perRun(s.Chosen()) }
		steps = slices.SortedStableFunc(slices.Values(steps), func(a, b *report.Step) int { return cmp.Compare(allRuns(b), allRuns(a)) })[:maxNodes]
		slices.SortFunc(steps, func(a, b *report.Step) int { return a.Index - b.Index })
	}
	reasons, fused := v.Reasons(v.Flow), v.fusedNames()
	for _, s := range steps {
		t.Rows = append(t.Rows, nodeRow{
			Number: s.Index + 1, Region: s.Region + 1, Drawn: v.drawn(s), Device: v.devices[s.Device],
			Name: show(s.Name), Op: show(s.Op), Fused: fused[s.Name],
			PerRun: lo.Map(v.Problem.Devices, func(d placement.Device, _ int) price {
				c, allowed := s.Candidates[d.Name]
				return price{perRun(c), allowed, d.Name == s.Device}
			}),
			Once: report.Total(s.Chosen().Once), Weights: constantBytes(s.Reads),
			Reason: reasons[s.Index].Kind, Detail: show(reasons[s.Index].Detail),
		})
	}
	return t
}

// fusedNames lists, for each node, the model's other nodes whose work it does, so that a search finds those too.
func (v *view) fusedNames() map[string]text {
	return lo.SliceToMap(lo.FromPtr(v.Graph).Nodes, func(n *ir.Node) (string, text) {
		others := lo.FilterMap(n.Sources, func(s ir.Source, _ int) (string, bool) { return string(show(s.Name)), s.Name != n.Name })
		return n.Name, text(strings.Join(others, ", "))
	})
}

type copyTable struct {
	Rows  []copyRow
	Total int
}

type copyRow struct {
	Value            text
	From, To         device
	Region           int // that it is made for, or 0
	Bytes, Time, All int64
	When             string
}

func (v *view) copyTable() copyTable {
	var rows []copyRow
	for _, value := range v.Values {
		for _, c := range value.Copies {
			r := copyRow{Value: show(c.Value), From: v.devices[c.From], To: v.devices[c.To], Bytes: c.Bytes, Time: c.Time, All: c.Time, When: "once"}
			if !c.Once {
				r.All, r.When = v.Problem.Runs*c.Time, lo.Ternary(value.Constant, "streamed on every run", "every run")
			}
			if reader := firstReader(value, c); reader != nil && v.drawn(reader) {
				r.Region = reader.Region + 1
			}
			rows = append(rows, r)
		}
	}
	slices.SortStableFunc(rows, func(a, b copyRow) int { return cmp.Compare(b.All, a.All) })
	return copyTable{lo.Slice(rows, 0, maxCopies), len(rows)}
}
