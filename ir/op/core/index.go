package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/ir"
)

// ErrIndex reports an index outside its axis. Indices are int32 or int64, and negative ones count from the end.
var ErrIndex = errors.New("index out of range")

// Gather takes the slices of its first input along Axis that its second input lists.
type Gather struct{ Axis int }

// Name implements [ir.Op].
func (Gather) Name() string { return "Gather" }

// Infer implements [ir.Primitive].
func (g Gather) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkIndexed(in, 2); err != nil {
		return nil, err
	}
	if err := checkAxis(g.Axis, in[0]); err != nil {
		return nil, err
	}
	return one(in[0].DType, slices.Concat(in[0].Shape[:g.Axis], in[1].Shape, in[0].Shape[g.Axis+1:])), nil
}

// Work implements [ir.Primitive].
func (Gather) Work(in, out []ir.Type) ir.Work { return gatherWork(in, out) }

// GatherElements reads, for each element of its second input, the first input at the same position
// except along Axis, where that element is the index.
type GatherElements struct{ Axis int }

// Name implements [ir.Op].
func (GatherElements) Name() string { return "GatherElements" }

// Infer implements [ir.Primitive].
func (g GatherElements) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkIndexed(in, 2); err != nil {
		return nil, err
	}
	return one(in[0].DType, in[1].Shape), checkElementIndices(g.Axis, in[0], in[1])
}

// Work implements [ir.Primitive].
func (GatherElements) Work(in, out []ir.Type) ir.Work { return gatherWork(in, out) }

// GatherND takes slices of its first input; the last axis of its second holds their coordinates.
// The first BatchDims axes are common to both.
type GatherND struct{ BatchDims int }

// Name implements [ir.Op].
func (GatherND) Name() string { return "GatherND" }

// Infer implements [ir.Primitive].
func (g GatherND) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkIndexed(in, 2); err != nil {
		return nil, err
	}
	shape, err := sliceShape(g.BatchDims, in[0].Shape, in[1].Shape)
	return one(in[0].DType, shape), err
}

// Work implements [ir.Primitive].
func (GatherND) Work(in, out []ir.Type) ir.Work { return gatherWork(in, out) }

// ScatterElements copies its first input, then writes its third where [GatherElements] would read, the last update last.
// With Reduce, each update is combined with the element that is there by Combine: Add, Mul, Min or Max.
type ScatterElements struct {
	Axis    int
	Reduce  bool
	Combine Fn
}

// Name implements [ir.Op].
func (ScatterElements) Name() string { return "ScatterElements" }

// Infer implements [ir.Primitive].
func (s ScatterElements) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkIndexed(in, 3); err != nil {
		return nil, err
	}
	if err := checkElementIndices(s.Axis, in[0], in[1]); err != nil {
		return nil, err
	}
	return in[:1], checkUpdates(in, in[1].Shape, s.Reduce, s.Combine)
}

// Work implements [ir.Primitive].
func (s ScatterElements) Work(in, out []ir.Type) ir.Work { return scatterWork(in, out, s.Reduce) }

// ScatterND is to [GatherND] what [ScatterElements] is to [GatherElements].
type ScatterND struct {
	Reduce  bool
	Combine Fn
}

// Name implements [ir.Op].
func (ScatterND) Name() string { return "ScatterND" }

// Infer implements [ir.Primitive].
func (s ScatterND) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkIndexed(in, 3); err != nil {
		return nil, err
	}
	shape, err := sliceShape(0, in[0].Shape, in[1].Shape)
	if err != nil {
		return nil, err
	}
	return in[:1], checkUpdates(in, shape, s.Reduce, s.Combine)
}

// Work implements [ir.Primitive].
func (s ScatterND) Work(in, out []ir.Type) ir.Work { return scatterWork(in, out, s.Reduce) }

func checkIndexed(in []ir.Type, inputs int) error {
	if err := checkCount(in, inputs); err != nil {
		return err
	}
	if dtype := in[1].DType; dtype != ir.Int32 && dtype != ir.Int64 {
		return fmt.Errorf("the indices are %v, wants int32 or int64", dtype)
	}
	return nil
}

func checkElementIndices(axis int, data, indices ir.Type) error {
	if err := checkAxis(axis, data); err != nil {
		return err
	}
	fits := func(index, size int) bool { return index <= size }
	if len(indices.Shape) != len(data.Shape) || !slices.EqualFunc(indices.Shape.With(axis, 0), data.Shape, fits) {
		return fmt.Errorf("indices of shape %v do not fit %v", indices.Shape, data.Shape)
	}
	return nil
}

// sliceShape returns the shape of the slices of data that indices addresses.
func sliceShape(batch int, data, indices ir.Shape) (ir.Shape, error) {
	last := len(indices) - 1
	if batch < 0 || batch > last || batch+indices[last] > len(data) || !slices.Equal(data[:batch], indices[:batch]) {
		return nil, fmt.Errorf("indices of shape %v with %d batch axes do not fit %v", indices, batch, data)
	}
	return slices.Concat(indices[:last], data[batch+indices[last]:]), nil
}

func checkUpdates(in []ir.Type, shape ir.Shape, reduce bool, combine Fn) error {
	if reduce && (!slices.Contains([]Fn{Add, Mul, Min, Max}, combine) || in[0].DType == ir.Bool) {
		return fmt.Errorf("cannot combine %v updates by %v", in[0].DType, combine)
	}
	return errors.Join(checkSameDType(in[0], in[2]), checkShape("the updates", in[2], shape...))
}

// gatherWork counts the elements taken, not the table that they come from.
func gatherWork(in, out []ir.Type) ir.Work { return ir.Traffic([]ir.Type{in[1], out[0]}, out) }

func scatterWork(in, out []ir.Type, reduce bool) ir.Work {
	w := ir.Traffic(in, []ir.Type{out[0], in[2]})
	if reduce {
		w.Count(ir.FMA, accumulator(in[2].DType), in[2].Shape.Len())
	}
	return w
}
