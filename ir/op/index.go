package op

import (
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// Gather takes the slices of its first input along Axis that its second lists.
type Gather struct{ Axis int }

// Name implements [ir.Op].
func (Gather) Name() string { return "Gather" }

// Expand implements [Composite].
func (g Gather) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	from, indices := in[0].Shape, in[1]
	axis := e.axis(g.Axis, len(from))
	if indices.Shape.Len() == 1 {
		if listed, known := e.ints(indices); known {
			index, size := listed[0], from[axis]
			if index < -size || index >= size {
				e.Failf("%w: %d on axis %d of %v", core.ErrIndex, index, axis, from)
			}
			strides := from.Strides()
			return results(e.strided(in[0], slices.Concat(from[:axis], indices.Shape, from[axis+1:]), core.Access{
				Strides: slices.Concat(strides[:axis], make([]int, len(indices.Shape)), strides[axis+1:]),
				Offset:  (index + size) % size * strides[axis],
			}))
		}
	}
	return e.ApplyAll(core.Gather{Axis: axis}, in...)
}

// GatherElements is [core.GatherElements] with an Axis that may count from the end.
type GatherElements struct{ Axis int }

// Name implements [ir.Op].
func (GatherElements) Name() string { return "GatherElements" }

// Expand implements [Composite].
func (g GatherElements) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	return e.ApplyAll(core.GatherElements{Axis: e.axis(g.Axis, len(in[0].Shape))}, in...)
}

// GatherND takes slices by their coordinates. It is a primitive already.
type GatherND = core.GatherND

// ScatterElements copies its first input, then writes its third where [GatherElements] would read with its second.
// With a Reduction (Sum, Prod, Max or Min), each update is combined with the element that is there.
type ScatterElements struct {
	Axis      int
	Reduction Reduction
}

// Name implements [ir.Op].
func (ScatterElements) Name() string { return "ScatterElements" }

// Expand implements [Composite].
func (s ScatterElements) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 0)
	scatter := core.ScatterElements{Axis: e.axis(s.Axis, len(in[0].Shape))}
	if s.Reduction != "" {
		scatter.Reduce, scatter.Combine = true, e.combiner(s.Reduction)
	}
	return e.ApplyAll(scatter, in...)
}

// ScatterND is to [GatherND] what [ScatterElements] is to [GatherElements].
type ScatterND struct{ Reduction Reduction }

// Name implements [ir.Op].
func (ScatterND) Name() string { return "ScatterND" }

// Expand implements [Composite].
func (s ScatterND) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 0)
	var scatter core.ScatterND
	if s.Reduction != "" {
		scatter.Reduce, scatter.Combine = true, e.combiner(s.Reduction)
	}
	return e.ApplyAll(scatter, in...)
}
