package specialize

import (
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// A deferral prices a node that is left until its inputs exist. The figures come from a trial expansion
// at the bounds, whose nodes never join the graph. Nothing but the price depends on them.
type deferral struct {
	atBounds []*ir.Value // the outputs of the trial; there may be too few, if it failed
	static   []bool      // which outputs have exactly that type whatever the data
	work     ir.Work
}

// priceAtBounds expands n as if each bounded input had reached its bound.
func (s *specializer) priceAtBounds(n *ir.Node, in []*ir.Value) *deferral {
	start := len(s.out.Nodes)
	x := &expander{specializer: s, source: n}
	// Bounds need not fit each other, so a failure here says nothing about the model.
	out, d, _ := x.run(s.shadowsOf(in))
	work := s.discard(start)
	if d == nil {
		d = &deferral{atBounds: s.shadowsOf(out), work: work}
	}
	d.static = nil
	return d
}

func (x *expander) DeferChoice(graphs []*ir.Graph, in []*ir.Value) []*ir.Value {
	var dearest *deferral
	var static []bool
	for _, g := range graphs {
		start := len(x.out.Nodes)
		out, err := x.inline(g, in)
		work := x.discard(start)
		if err != nil {
			continue // an error only if the branch is taken
		}
		branch := &deferral{atBounds: x.shadowsOf(out), work: work}
		if dearest == nil {
			dearest, static = branch, slices.Repeat([]bool{true}, len(out))
		}
		for i := range static {
			static[i] = static[i] && i < min(len(out), len(dearest.atBounds)) &&
				!out[i].Bounded && out[i].Equal(dearest.atBounds[i].Type)
		}
		if work.Total(ir.FMA)+work.BytesWritten > dearest.work.Total(ir.FMA)+dearest.work.BytesWritten {
			dearest = branch
		}
	}
	if dearest == nil {
		panic(&deferral{})
	}
	dearest.static = static
	panic(dearest)
}

// discard drops the nodes from start on, and returns their work.
func (s *specializer) discard(start int) ir.Work {
	var work ir.Work
	for _, n := range s.out.Nodes[start:] {
		if n.Deferred {
			work.Add(n.Work)
		} else {
			work.Add(n.Op.(ir.Primitive).Work(ir.Types(n.Inputs), ir.Types(n.Outputs)))
		}
	}
	s.out.Nodes = s.out.Nodes[:start]
	return work
}

func (s *specializer) shadowsOf(values []*ir.Value) []*ir.Value {
	shadows := slices.Clone(values)
	for i, v := range values {
		if v != nil && v.Bounded {
			shadows[i] = s.shadows[v]
		}
	}
	return shadows
}

// deferred adds n as it is, and returns its outputs.
func (s *specializer) deferred(n *ir.Node, in []*ir.Value, d *deferral) []*ir.Value {
	added := s.out.AddNode(n.Name, n.Op, in, len(n.Outputs))
	added.Sources, added.Pin, added.Deferred, added.Work = n.Sources, n.Pin, true, d.work
	for i, v := range added.Outputs {
		if i >= len(d.atBounds) {
			d.atBounds = append(d.atBounds, s.out.NewValue(n.Name, largest(in)))
		}
		v.Name, v.Type = n.Outputs[i].Name, d.atBounds[i].Type
		if v.Bounded = i >= len(d.static) || !d.static[i]; v.Bounded {
			s.shadows[v] = d.atBounds[i]
		}
	}
	if d.work.BytesWritten == 0 {
		added.Work = core.Opaque{}.Work(ir.Types(in), ir.Types(added.Outputs))
	}
	return added.Outputs
}

// largest is the bound of last resort.
func largest(values []*ir.Value) ir.Type {
	bound := ir.Type{DType: ir.Uint8}
	for _, t := range ir.Types(values) {
		if t.Bytes() > bound.Bytes() {
			bound = t
		}
	}
	return bound
}
