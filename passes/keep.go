package passes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/ir"
)

// keptPlacement carries a plan over to the same model at other shapes. The nodes are mostly the same,
// but a transpose may have become a view or a fusion may have failed, so they are matched by name and source.
type keptPlacement struct {
	byName, bySource map[string]slot
	state            map[string]string
	streamed         map[string]map[ir.Key]bool
}

// slot is a device and a position in the running order.
type slot struct {
	device string
	rank   int
}

func keep(u *Unit) *keptPlacement {
	k := &keptPlacement{byName: map[string]slot{}, bySource: map[string]slot{}, state: u.Plan.State, streamed: u.streamedKeys()}
	for _, region := range u.Schedule.Regions {
		for _, n := range region.Nodes {
			k.add(n.Name, region.Device, sourceNames(n))
		}
	}
	return k
}

func sourceNames(n *ir.Node) []string {
	return lo.Uniq(lo.Map(n.Sources, func(s ir.Source, _ int) string { return s.Name })) // lo.UniqMap shuffles
}

// add notes the next node in the running order.
func (k *keptPlacement) add(name, device string, sources []string) {
	at := slot{device, len(k.byName)}
	k.byName[name] = at
	for _, source := range sources {
		k.bySource[source] = at
	}
}

func (k *keptPlacement) find(n *ir.Node) slot {
	at, ok := k.byName[n.Name]
	for i := 0; !ok && i < len(n.Sources); i++ {
		at, ok = k.bySource[n.Sources[i].Name]
	}
	return at
}

func partitionAsKept(_ context.Context, u *Unit) error {
	order, err := u.kept.arrange(u, func(n *ir.Node, device string) (string, error) {
		device = cmp.Or(u.pinOf(n), device)
		refusal := u.refusal(n, u.device(device))
		if refusal == nil {
			return device, nil
		}
		if u.pinOf(n) != "" || u.refusal(n, u.host()) != nil {
			return "", fmt.Errorf("node %q (%s): %s cannot run it at this shape: %w", n.Name, sourceOp(n), device, refusal)
		}
		return u.host().Name, nil
	})
	if err == nil {
		u.schedule(order, u.kept.state, u.kept.streamed)
	}
	return err
}

// arrange returns u's nodes in running order. Settle has the last word on the device that each would get.
func (k *keptPlacement) arrange(u *Unit, settle func(n *ir.Node, device string) (string, error)) ([]placed, error) {
	slots := make([]slot, u.Graph.ValueCount()) // by value ID: its producer's
	var order []placed
	for _, n := range u.Graph.Nodes {
		if n.IsView() {
			continue
		}
		var latest slot
		for _, v := range n.Inputs {
			if v != nil && slots[v.Storage().ID].device != "" && slots[v.Storage().ID].rank >= latest.rank {
				latest = slots[v.Storage().ID]
			}
		}
		// A node that is new at this shape follows its last input, and no node runs before its inputs.
		at := k.find(n)
		device, err := settle(n, cmp.Or(at.device, latest.device, u.host().Name))
		if err != nil {
			return nil, err
		}
		at = slot{device, max(at.rank, latest.rank)}
		for _, v := range n.Outputs {
			slots[v.ID] = at
		}
		order = append(order, placed{n, at.device})
	}
	slices.SortStableFunc(order, func(a, b placed) int { return slots[a.Outputs[0].ID].rank - slots[b.Outputs[0].ID].rank })
	return order, nil
}
