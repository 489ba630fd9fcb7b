package op

import (
	"math"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// ConstantOfShape fills the shape that its input lists with Value, which has one element, or with float32 zeros.
type ConstantOfShape struct{ Value *ir.Tensor }

// Name implements [ir.Op].
func (ConstantOfShape) Name() string { return "ConstantOfShape" }

// Expand implements [Composite].
func (c ConstantOfShape) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	if c.Value == nil {
		c.Value = ir.TensorOf(ir.Float32, nil, []float32{0})
	}
	e.check(c.Value.Check())
	rank := e.rankFrom(in[0])
	shape, known := e.ints(in[0])
	if !known {
		return e.Defer(flat(c.Value.DType, nominalLength, rank))
	}
	return results(e.broadcast(e.single("the value", e.Const(c.Value)), shape))
}

// Range counts from its first input up to, but without, its second, in steps of its third.
type Range struct{}

// Name implements [ir.Op].
func (Range) Name() string { return "Range" }

// Expand implements [Composite].
func (Range) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 0)
	dtype := in[0].DType
	start, limit, step := e.single("the start", in[0]), e.single("the limit", in[1]), e.single("the step", in[2])
	if e.Known(start) == nil || e.Known(limit) == nil || e.Known(step) == nil {
		return e.Defer(flat(dtype, nominalLength, 1))
	}
	wide, count := ir.Int64, rangeLength[int]
	if dtype.IsFloat() {
		wide, count = ir.Float64, rangeLength[float64]
	}
	offsets := e.Apply(Mul, e.cast(e.iota(count(e, start, limit, step)), wide), e.cast(step, wide))
	return results(e.cast(e.Apply(Add, offsets, e.cast(start, wide)), dtype))
}

func rangeLength[T int | float64](e expansion, start, limit, step *ir.Value) int {
	from, to, by := decode[T](e.Known(start))[0], decode[T](e.Known(limit))[0], decode[T](e.Known(step))[0]
	if by > 0 && to <= from || by < 0 && to >= from {
		return 0
	}
	length := math.Ceil(float64(to-from) / float64(by))
	if by == 0 || math.IsNaN(length) {
		e.Failf("cannot count from %v to %v in steps of %v", from, to, by)
	}
	if length < 0 || length > ir.MaxElements {
		e.Failf("counting from %v to %v in steps of %v is %w", from, to, by, ir.ErrLimit)
	}
	return int(length)
}

// Trilu keeps the upper or Lower triangle of each matrix, and zeroes the rest.
// Its optional second input shifts the diagonal to the right.
type Trilu struct{ Lower bool }

// Name implements [ir.Op].
func (Trilu) Name() string { return "Trilu" }

// Expand implements [Composite].
func (t Trilu) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 1)
	v, shift := in[0], in[1]
	e.needRank("the input", v, 2, ir.MaxRank)
	if shift == nil {
		shift = e.intTable([]int{0})
	}
	keep := e.triangle(v.Shape[len(v.Shape)-2:], e.single("the shift", shift), t.Lower)
	return e.ApplyAll(Where, keep, v, e.scalar(v.DType, 0))
}

// triangle returns the mask of a matrix's triangle. Each diagonal is decided once.
func (e expansion) triangle(matrix ir.Shape, shift *ir.Value, lower bool) *ir.Value {
	rows, columns := matrix[0], matrix[1]
	low, high := e.cast(shift, ir.Int64), e.Apply(Sub, e.iota(rows+columns), e.intTable([]int{rows}))
	if lower {
		low, high = high, low
	}
	return e.strided(e.Apply(LessEqual, low, high), matrix, core.Access{Strides: []int{-1, 1}, Offset: rows})
}
