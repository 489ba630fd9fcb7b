package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/ir"
)

// Reshape gives its input's memory another shape. Providers never see one: see [ir.Value.Storage].
type Reshape struct{ Shape ir.Shape }

// Name implements [ir.Op].
func (Reshape) Name() string { return "Reshape" }

// IsView implements [ir.View].
func (Reshape) IsView() {}

// Infer implements [ir.Primitive].
func (r Reshape) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := errors.Join(checkCount(in, 1), r.Shape.Check()); err != nil {
		return nil, err
	}
	if r.Shape.Len() != in[0].Shape.Len() {
		return nil, fmt.Errorf("cannot reshape %v to %v", in[0].Shape, r.Shape)
	}
	return one(in[0].DType, r.Shape), nil
}

// Work implements [ir.Primitive].
func (Reshape) Work(_, _ []ir.Type) ir.Work { return ir.Work{} }

// Strided copies its input through an access: a transpose, slice, broadcast, or any mix of them.
type Strided struct {
	Shape ir.Shape
	Read  Access
}

// Name implements [ir.Op].
func (Strided) Name() string { return "Strided" }

// Infer implements [ir.Primitive].
func (s Strided) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkCount(in, 1); err != nil {
		return nil, err
	}
	return one(in[0].DType, s.Shape), s.Read.check(s.Shape, in[0])
}

// Work implements [ir.Primitive].
func (s Strided) Work(in, out []ir.Type) ir.Work { return mapWork(s, in, out) }

// Concat joins its inputs along Axis.
type Concat struct{ Axis int }

// Name implements [ir.Op].
func (Concat) Name() string { return "Concat" }

// Infer implements [ir.Primitive].
func (c Concat) Infer(in []ir.Type) ([]ir.Type, error) {
	if len(in) == 0 {
		return nil, errors.New("has no inputs")
	}
	if err := errors.Join(checkAxis(c.Axis, in[0]), checkSameDType(in...)); err != nil {
		return nil, err
	}
	first, size := in[0].Shape, 0
	for _, t := range in {
		if len(t.Shape) != len(first) ||
			!slices.Equal(t.Shape[:c.Axis], first[:c.Axis]) || !slices.Equal(t.Shape[c.Axis+1:], first[c.Axis+1:]) {
			return nil, fmt.Errorf("cannot join %v and %v along axis %d", first, t.Shape, c.Axis)
		}
		size = min(size+t.Shape[c.Axis], ir.MaxElements+1)
	}
	return one(in[0].DType, first.With(c.Axis, size)), nil
}

// Work implements [ir.Primitive].
func (Concat) Work(in, out []ir.Type) ir.Work { return ir.Traffic(in, out) }

// Pad surrounds its first input with its second, a single element. No amount is negative.
// Padding that repeats the input's own elements is a [Gather].
type Pad struct{ Before, After []int }

// Name implements [ir.Op].
func (Pad) Name() string { return "Pad" }

// Infer implements [ir.Primitive].
func (p Pad) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkCount(in, 2); err != nil {
		return nil, err
	}
	shape := slices.Clone(in[0].Shape)
	if len(p.Before) != len(shape) || len(p.After) != len(shape) || !inRange(0, p.Before...) || !inRange(0, p.After...) {
		return nil, fmt.Errorf("cannot pad %v by %v and %v", shape, p.Before, p.After)
	}
	if in[1].Shape.Len() != 1 {
		return nil, fmt.Errorf("the fill value has shape %v, wants one element", in[1].Shape)
	}
	for axis := range shape {
		shape[axis] += p.Before[axis] + p.After[axis]
	}
	return one(in[0].DType, shape), checkSameDType(in...)
}

// Work implements [ir.Primitive].
func (Pad) Work(in, out []ir.Type) ir.Work { return ir.Traffic(in, out) }
