package core

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/berth/berth/ir"
)

// ReduceKind is what a [Reduce] computes.
type ReduceKind uint8

// The kinds of reduction. Over no elements, each gives its identity, and the mean of floats NaN.
const (
	ReduceSum ReduceKind = iota
	ReduceMean
	ReduceProd
	ReduceMax
	ReduceMin
	ReduceArgMax // the first such position, as int64
	ReduceArgMin
)

var reduceKinds = []string{"Sum", "Mean", "Prod", "Max", "Min", "ArgMax", "ArgMin"}

func (k ReduceKind) String() string { return enumName(reduceKinds, k) }

// MarshalText returns the kind's name.
func (k ReduceKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a kind's name.
func (k *ReduceKind) UnmarshalText(text []byte) error { return parseEnum(reduceKinds, text, k) }

// Reduce collapses the axes from From up to, but without, To. They stay, with size 1.
type Reduce struct {
	Kind     ReduceKind
	From, To int
}

// Name implements [ir.Op].
func (Reduce) Name() string { return "Reduce" }

// Infer implements [ir.Primitive].
func (r Reduce) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkAlong(r.From, in); err != nil {
		return nil, err
	}
	dtype, shape := in[0].DType, slices.Clone(in[0].Shape)
	if r.To <= r.From || r.To > len(shape) {
		return nil, fmt.Errorf("%v has no axes from %d to %d", in[0], r.From, r.To)
	}
	if r.Kind > ReduceArgMin || dtype == ir.Bool && r.Kind < ReduceMax {
		return nil, fmt.Errorf("%v does not take %v", r.Kind, dtype)
	}
	if r.Kind >= ReduceArgMax {
		if shape[r.From:r.To].Len() == 0 {
			return nil, fmt.Errorf("%v of no elements in %v", r.Kind, in[0])
		}
		dtype = ir.Int64
	}
	for axis := r.From; axis < r.To; axis++ {
		shape[axis] = 1
	}
	return one(dtype, shape), nil
}

// Work implements [ir.Primitive].
func (Reduce) Work(in, out []ir.Type) ir.Work { return onePerElement(in, out) }

// CumSum gives the running total along Axis.
type CumSum struct {
	Axis      int
	Exclusive bool // an element's total leaves that element out
	Reverse   bool // totals run from the end
}

// Name implements [ir.Op].
func (CumSum) Name() string { return "CumSum" }

// Infer implements [ir.Primitive].
func (c CumSum) Infer(in []ir.Type) ([]ir.Type, error) { return in, checkNumbersAlong(c.Axis, in) }

// Work implements [ir.Primitive].
func (CumSum) Work(in, out []ir.Type) ir.Work { return onePerElement(in, out) }

// TopK gives the K largest elements along Axis, in order, and their int64 positions.
// Of equal elements, the earlier comes first.
type TopK struct {
	Axis, K  int
	Smallest bool
}

// Name implements [ir.Op].
func (TopK) Name() string { return "TopK" }

// Infer implements [ir.Primitive].
func (t TopK) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkNumbersAlong(t.Axis, in); err != nil {
		return nil, err
	}
	if t.K < 0 || t.K > in[0].Shape[t.Axis] {
		return nil, fmt.Errorf("cannot take %d elements along axis %d of %v", t.K, t.Axis, in[0])
	}
	shape := in[0].Shape.With(t.Axis, t.K)
	return []ir.Type{{DType: in[0].DType, Shape: shape}, {DType: ir.Int64, Shape: shape}}, nil
}

// Work implements [ir.Primitive]. It counts the comparisons of a heap of K elements.
func (t TopK) Work(in, out []ir.Type) ir.Work {
	w := ir.Traffic(in, out)
	w.Count(ir.FMA, accumulator(in[0].DType), in[0].Shape.Len(), bits.Len(uint(t.K)))
	return w
}

func checkNumbersAlong(axis int, in []ir.Type) error {
	if err := checkAlong(axis, in); err != nil {
		return err
	}
	if in[0].DType == ir.Bool {
		return fmt.Errorf("does not take %v", in[0].DType)
	}
	return nil
}

func onePerElement(in, out []ir.Type) ir.Work {
	w := ir.Traffic(in, out)
	w.Count(ir.FMA, accumulator(in[0].DType), in[0].Shape.Len())
	return w
}
