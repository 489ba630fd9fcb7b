package op

import (
	"slices"

	"github.com/berth/berth/ir"
)

// Identity passes its input on.
type Identity struct{}

// Name implements [ir.Op].
func (Identity) Name() string { return "Identity" }

// Expand implements [Composite].
func (Identity) Expand(x Expander, in []*ir.Value) []*ir.Value {
	_, in = begin(x, in, 1, 0)
	return in
}

// Reshape gives its first input the shape that its second lists. There, -1 is the size that is left over,
// and 0 keeps the input's size unless AllowZero is set.
type Reshape struct{ AllowZero bool }

// Name implements [ir.Op].
func (Reshape) Name() string { return "Reshape" }

// Expand implements [Composite].
func (r Reshape) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	from, rank := in[0].Shape, e.rankFrom(in[1])
	target, known := e.ints(in[1])
	if !known {
		return e.Defer(flat(in[0].DType, from.Len(), rank))
	}
	shape, open := ir.Shape(slices.Clone(target)), -1
	for axis, size := range target {
		switch {
		case size == -1 && open < 0:
			shape[axis], open = 1, axis
		case size == 0 && !r.AllowZero && axis < len(from):
			shape[axis] = from[axis]
		case size < 0, size == 0 && !r.AllowZero:
			e.Failf("cannot reshape %v to %v", from, ir.Shape(target))
		}
	}
	e.check(shape.Check())
	if open >= 0 {
		have, taken := from.Len(), shape.Len()
		if taken == 0 && have == 0 && !r.AllowZero {
			// An empty batch is carried over, and the other sizes still decide.
			have, taken = lenOfNonzero(from), lenOfNonzero(shape)
		}
		if taken == 0 || have%taken != 0 {
			e.Failf("cannot reshape %v to %v", from, ir.Shape(target))
		}
		shape[open] = have / taken
	}
	return results(e.reshape(in[0], shape...))
}

func lenOfNonzero(shape ir.Shape) int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 0 }).Len()
}

// Flatten makes a matrix, whose columns span Axis and the axes after it.
type Flatten struct{ Axis int }

// Name implements [ir.Op].
func (Flatten) Name() string { return "Flatten" }

// Expand implements [Composite].
func (f Flatten) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	shape, axis := in[0].Shape, f.Axis
	if axis != len(shape) {
		axis = e.axis(axis, len(shape))
	}
	return results(e.reshape(in[0], shape[:axis].Len(), shape[axis:].Len()))
}

// Squeeze removes the axes that its optional second input lists, or else all that have size 1.
type Squeeze struct{}

// Name implements [ir.Op].
func (Squeeze) Name() string { return "Squeeze" }

// Expand implements [Composite].
func (Squeeze) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 1)
	from := in[0].Shape
	listed, known := e.ints(in[1])
	if !known {
		return e.Defer(flat(in[0].DType, from.Len(), len(from)-e.rankFrom(in[1])))
	}
	axes, shape := e.axes(listed, len(from)), make(ir.Shape, 0, len(from))
	for axis, size := range from {
		chosen := slices.Contains(axes, axis)
		if chosen && size != 1 && len(listed) > 0 {
			e.Failf("axis %d of %v does not have size 1", axis, from)
		}
		if !chosen || size != 1 {
			shape = append(shape, size)
		}
	}
	return results(e.reshape(in[0], shape...))
}

// Unsqueeze inserts axes of size 1. Its second input lists their positions in the output.
type Unsqueeze struct{}

// Name implements [ir.Op].
func (Unsqueeze) Name() string { return "Unsqueeze" }

// Expand implements [Composite].
func (Unsqueeze) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	rank := len(in[0].Shape) + e.rankFrom(in[1])
	axes, known := e.ints(in[1])
	if !known {
		return e.Defer(ir.Type{DType: in[0].DType, Shape: raise(in[0].Shape, rank)})
	}
	if len(axes) == 0 {
		return results(in[0])
	}
	axes = e.axes(axes, rank)
	slices.Sort(axes)
	shape := append(make(ir.Shape, 0, rank), in[0].Shape...)
	for _, axis := range axes {
		shape = slices.Insert(shape, axis, 1)
	}
	return results(e.reshape(in[0], shape...))
}

// Shape lists its input's sizes as int64, from axis Start up to End, which may count from the end.
// An End of zero takes them all.
type Shape struct{ Start, End int }

// Name implements [ir.Op].
func (Shape) Name() string { return "Shape" }

// Expand implements [Composite].
func (s Shape) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	sizes := in[0].Shape
	if s.End == 0 {
		s.End = len(sizes)
	}
	start, count := sliceRange(s.Start, s.End, 1, len(sizes))
	return results(e.intTable(sizes[start:start+count], count))
}

// Size gives the number of elements in its input, as int64.
type Size struct{}

// Name implements [ir.Op].
func (Size) Name() string { return "Size" }

// Expand implements [Composite].
func (Size) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	return results(e.intTable([]int{in[0].Shape.Len()}))
}
