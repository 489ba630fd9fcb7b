package passes

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/placement"
)

// adoptPlan checks that a saved plan is for g, and takes from it the options that are not set.
func (o *Options) adoptPlan(g *ir.Graph) error {
	if o.Plan == nil {
		return nil
	}
	saved := &o.Plan.model
	if o.Plan.plan == nil {
		return errEmptyPlan
	}
	if saved.Structure != structure(g) {
		return fmt.Errorf("%w (%q): the inputs, nodes or shapes of the weights differ", ErrOtherModel, saved.Name)
	}
	o.Runs = cmp.Or(o.Runs, saved.Runs)
	if len(o.Dims)+len(o.Shapes)+len(o.MaxDims) == 0 {
		o.Dims, o.Shapes, o.MaxDims = saved.Dims, saved.Shapes, saved.MaxDims
	}
	if len(o.State) == 0 {
		o.State = saved.State
	}
	// Without its pins, fusion would join nodes that the plan keeps apart.
	pins := lo.Map(saved.Pins, func(p savedPin, _ int) Pin { return Pin(p) })
	if !lo.HasPrefix(o.Pins, pins) {
		o.Pins = append(pins, o.Pins...)
	}
	return nil
}

// follow returns the saved plan's choices for u's nodes, priced anew.
func (s *SavedPlan) follow(u *Unit) (*placement.Plan, error) {
	kept := &keptPlacement{byName: map[string]slot{}, bySource: map[string]slot{}}
	for _, region := range s.plan.Regions {
		if u.device(region.Device) == nil {
			return nil, fmt.Errorf("%w: it was made for the machine %q, and %w", placement.ErrIllegalPlan, s.model.Machine, u.unknownDevice(region.Device))
		}
		for _, name := range region.Nodes {
			if lo.HasKey(kept.byName, name) {
				return nil, fmt.Errorf("%w: node %q appears twice", placement.ErrIllegalPlan, name)
			}
			kept.add(name, region.Device, lo.ValueOr(s.model.Sources, name, []string{name}))
		}
	}
	nodes := lo.KeyBy(u.Problem.Nodes, func(n placement.Node) string { return n.Name })
	order, err := kept.arrange(u, func(n *ir.Node, device string) (string, error) {
		exclusion, excluded := nodes[n.Name].Excluded[device]
		switch _, decided := kept.byName[n.Name]; {
		case !excluded:
			return device, nil
		case decided:
			return "", fmt.Errorf("%w: it puts node %q on %s: %s", placement.ErrIllegalPlan, n.Name, device, exclusion.Reason)
		}
		return cmp.Or(u.pinOf(n), u.host().Name), nil
	})
	if err != nil {
		return nil, err
	}
	if s.model.Planned == wiring(u.Problem) {
		return placement.Price(u.Problem, s.plan)
	}
	plan := &placement.Plan{State: s.plan.State, Streamed: s.streamed(u, kept, order, nodes)}
	for i, n := range order {
		if i == 0 || n.device != order[i-1].device {
			plan.Regions = append(plan.Regions, placement.Region{Device: n.device})
		}
		region := &plan.Regions[len(plan.Regions)-1]
		region.Nodes = append(region.Nodes, n.Name)
	}
	return placement.Price(u.Problem, plan)
}

// streamed returns the constants that the plan streams. If they go by other names now, it finds them by their readers.
func (s *SavedPlan) streamed(u *Unit, kept *keptPlacement, order []placed, nodes map[string]placement.Node) map[string][]string {
	streamable := lo.SliceToMap(u.Problem.Values, func(v placement.Value) (string, bool) { return v.Name, v.Streamable })
	isStreamable := func(name string) bool { return streamable[name] }
	if lo.EveryBy(slices.Concat(lo.Values(s.plan.Streamed)...), isStreamable) {
		return s.plan.Streamed
	}
	readers := lo.SliceToMap(s.model.Streaming, func(name string) (slot, bool) { return kept.byName[name], true })
	streamed := map[string][]string{}
	for _, n := range order {
		if at := kept.find(n.Node); readers[at] && at.device == n.device {
			streamed[n.device] = append(streamed[n.device], lo.Filter(nodes[n.Name].Inputs, func(name string, _ int) bool { return isStreamable(name) })...)
		}
	}
	return streamed
}
