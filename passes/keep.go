package passes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
			at := slot{region.Device, len(k.byName)}
			k.byName[n.Name] = at
			for _, source := range n.Sources {
				k.bySource[source.Name] = at
			}
		}
	}
	return k
}

func (k *keptPlacement) find(n *ir.Node) (slot, bool) {
	at, ok := k.byName[n.Name]
	for i := 0; !ok && i < len(n.Sources); i++ {
		at, ok = k.bySource[n.Sources[i].Name]
	}
	return at, ok
}

func partitionAsKept(_ context.Context, u *Unit) error {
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
		at, _ := u.kept.find(n)
		at = slot{cmp.Or(u.pinOf(n), at.device, latest.device, u.host().Name), max(at.rank, latest.rank)}
		if refusal := u.refusal(n, u.device(at.device)); refusal != nil {
			if u.pinOf(n) != "" || u.refusal(n, u.host()) != nil {
				return fmt.Errorf("node %q (%s): %s cannot run it at this shape: %w", n.Name, sourceOp(n), at.device, refusal)
			}
			at.device = u.host().Name
		}
		for _, v := range n.Outputs {
			slots[v.ID] = at
		}
		order = append(order, placed{n, at.device})
	}
	slices.SortStableFunc(order, func(a, b placed) int { return slots[a.Outputs[0].ID].rank - slots[b.Outputs[0].ID].rank })
	u.schedule(order, u.kept.state, u.kept.streamed)
	return nil
}
