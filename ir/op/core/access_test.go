package core_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// offsets lists what a reads while it walks shape.
func offsets(a core.Access, shape ir.Shape) []int {
	all := make([]int, shape.Len())
	for i := range all {
		all[i] = a.Offset
		for axis, stride := range shape.Strides() {
			all[i] += i / stride % shape[axis] * a.Strides[axis]
		}
	}
	return all
}

// drawAccess favours strides that continue each other.
func drawAccess(t *rapid.T, shape ir.Shape) core.Access {
	a, step := core.Access{Strides: make([]int, len(shape)), Offset: rapid.IntRange(0, 30).Draw(t, "offset")}, 1
	for axis, size := range slices.Backward(shape) {
		a.Strides[axis] = rapid.OneOf(rapid.Just(step), rapid.IntRange(-6, 6)).Draw(t, "stride")
		step = a.Strides[axis] * size
	}
	return a
}

func TestReshapeFindsAnAccessExactlyWhenThereIsOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		factors := rapid.SliceOfN(rapid.IntRange(1, 4), 0, 5).Draw(t, "factors")
		group := func(name string) ir.Shape {
			shape := slices.Repeat(ir.Shape{1}, rapid.IntRange(min(len(factors), 1), 4).Draw(t, name))
			for _, factor := range factors {
				shape[rapid.IntRange(0, len(shape)-1).Draw(t, "axis")] *= factor
			}
			return shape
		}
		from, to := group("from"), group("to")
		a := drawAccess(t, from)
		want := offsets(a, from)

		// The first step along each axis fixes the only access that could work.
		only := core.Access{Strides: to.Strides(), Offset: a.Offset}
		for axis, first := range only.Strides {
			only.Strides[axis] = want[first%len(want)] - a.Offset
		}
		reshaped, ok := a.Reshape(from, to)
		require.Equal(t, slices.Equal(want, offsets(only, to)), ok)
		if ok {
			require.Equal(t, want, offsets(reshaped, to))
		}
	})
}

func TestAnAccessIsAcceptedExactlyWhenItStaysInside(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := ir.Shape(rapid.SliceOfN(rapid.IntRange(0, 4), 0, 3).Draw(t, "shape"))
		a, length := drawAccess(t, shape), rapid.IntRange(0, 60).Draw(t, "length")
		inside, dense := true, true
		for i, offset := range offsets(a, shape) {
			inside, dense = inside && offset >= 0 && offset < length, dense && offset == a.Offset+i
		}
		_, err := core.Strided{Shape: shape, Read: a}.Infer([]ir.Type{{DType: ir.Bool, Shape: ir.Shape{length}}})
		require.Equal(t, inside, err == nil, err)
		if shape.Len() > 0 {
			require.Equal(t, dense, a.IsDense(shape))
		}
	})
}
