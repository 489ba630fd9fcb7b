package passes

import (
	"context"
	"fmt"

	"github.com/samber/lo"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/placement"
)

// Partition turns the plan into regions and a program for each device, with every copy between them explicit.
var Partition = &Pass{
	Name: "partition", Doc: "split the graph into regions", Requires: []*Pass{Place},
	Run: partition, rebind: partitionAsKept, stage: planning,
}

// placed is a node with its device.
type placed struct {
	*ir.Node
	device string
}

func partition(_ context.Context, u *Unit) error {
	// A caller's pass may have brought its own plan.
	if _, err := placement.Price(u.Problem, u.Plan); err != nil {
		return err
	}
	nodes := lo.KeyBy(lo.Reject(u.Graph.Nodes, func(n *ir.Node, _ int) bool { return n.IsView() }),
		func(n *ir.Node) string { return n.Name })
	var order []placed
	for _, region := range u.Plan.Regions {
		for _, name := range region.Nodes {
			if nodes[name] == nil {
				return fmt.Errorf("the plan has a node %q that the graph has not", name)
			}
			order = append(order, placed{nodes[name], region.Device})
		}
	}
	if len(order) != len(nodes) {
		return fmt.Errorf("the plan has %d nodes, but the graph has %d", len(order), len(nodes))
	}
	u.schedule(order, u.Plan.State, u.streamedKeys())
	return nil
}

func (u *Unit) streamedKeys() map[string]map[ir.Key]bool {
	return lo.MapValues(u.Plan.Streamed, func(names []string, _ string) map[ir.Key]bool {
		return lo.SliceToMap(names, func(name string) (ir.Key, bool) { return u.constants[name], true })
	})
}

// schedule sets u.Schedule to run nodes in this order. State gives the devices of carried inputs.
func (u *Unit) schedule(order []placed, state map[string]string, streamed map[string]map[ir.Key]bool) {
	s := &exec.Schedule{Graph: u.Graph, Programs: map[string]*exec.Program{}}
	for _, d := range u.devices {
		s.Programs[d.Name] = &exec.Program{Streamed: streamed[d.Name], ValueCount: u.Graph.ValueCount()}
	}
	var region *exec.Region
	for _, n := range order {
		if region == nil || region.Device != n.device || n.Deferred || region.Nodes[0].Deferred {
			region = &exec.Region{Device: n.device}
			s.Regions = append(s.Regions, region)
			if program := s.Programs[n.device]; !n.Deferred {
				program.Regions = append(program.Regions, region)
			}
		}
		region.Nodes = append(region.Nodes, n.Node)
	}
	u.Schedule = s
	u.connect(state)
}

// home returns the device where an input starts or an output ends.
func (u *Unit) home(port string, state map[string]string) string {
	if device, ok := state[port]; ok {
		return device
	}
	return u.residence(port)
}

func (u *Unit) outputHome(port string, state map[string]string) string {
	if input, carried := u.Options.State[port]; carried {
		return u.home(input, state)
	}
	return u.residence(port)
}

// connect lists each region's imports and exports, and each device's resident values.
func (u *Unit) connect(state map[string]string) {
	s, host := u.Schedule, u.host().Name
	type holding struct {
		value  *ir.Value
		device string
	}
	held := make(map[holding]bool, len(u.Graph.Nodes))
	maker := make([]*exec.Region, u.Graph.ValueCount()) // nil once the value is exported, and if no provider makes it
	export := func(v *ir.Value) {
		if region := maker[v.ID]; region != nil {
			region.Exports, maker[v.ID] = append(region.Exports, v), nil
		}
	}
	reside := func(v *ir.Value, device string) {
		s.Programs[device].Resident = append(s.Programs[device].Resident, v)
		held[holding{v, device}] = true
	}
	for _, port := range u.Graph.Inputs {
		if home := u.home(port.Name, state); home != host {
			reside(port.Value, home)
		}
	}
	madeOn := make([]string, u.Graph.ValueCount())
	for _, region := range s.Regions {
		for _, n := range region.Nodes {
			for _, v := range n.Inputs {
				if v == nil || v.Storage().Const != nil {
					continue
				}
				// The executable runs a deferred node, outside the host provider's memory.
				if here := (holding{v.Storage(), region.Device}); n.Deferred || !held[here] {
					region.Imports, held[here] = append(region.Imports, here.value), held[here] || !n.Deferred
					export(here.value)
				}
			}
			for _, v := range n.Outputs {
				if !n.Deferred {
					maker[v.ID], madeOn[v.ID], held[holding{v, region.Device}] = region, region.Device, true
				}
			}
		}
	}
	for _, port := range lo.UniqBy(u.Graph.Outputs, func(p ir.Port) *ir.Value { return p.Value.Storage() }) {
		v := port.Value.Storage()
		if home := u.outputHome(port.Name, state); home != host && home == madeOn[v.ID] {
			reside(v, home)
		} else {
			export(v)
		}
	}
}
