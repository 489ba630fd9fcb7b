package op

import (
	"math"
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// Transpose makes axis Perm[i] of its input axis i. Without Perm it reverses the axes.
type Transpose struct{ Perm []int }

// Name implements [ir.Op].
func (Transpose) Name() string { return "Transpose" }

// Expand implements [Composite].
func (t Transpose) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	shape := in[0].Shape
	perm := e.axes(t.Perm, len(shape))
	if len(t.Perm) == 0 {
		slices.Reverse(perm)
	}
	if len(perm) != len(shape) {
		e.Failf("%v does not permute the axes of %v", t.Perm, shape)
	}
	return results(e.transpose(in[0], shape, perm...))
}

// Slice takes part of its first input, as NumPy does. The others list starts, ends, and optionally axes and steps.
// An end that is the greatest int32 or int64 means "to the end" in either direction.
type Slice struct{}

// Name implements [ir.Op].
func (Slice) Name() string { return "Slice" }

// Expand implements [Composite].
func (Slice) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 2)
	var lists [4][]int
	for i, v := range in[1:] {
		var known bool
		if lists[i], known = e.ints(v); !known {
			return e.Defer(in[0].Type)
		}
	}
	starts, ends, axes, steps := lists[0], lists[1], lists[2], lists[3]
	if axes == nil {
		axes = sequence(len(starts))
	}
	if steps == nil {
		steps = raise(nil, len(starts))
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		e.Failf("starts %v, ends %v, axes %v and steps %v do not make a slice", starts, ends, axes, steps)
	}
	shape, read := slices.Clone(in[0].Shape), core.Dense(in[0].Shape)
	for i, axis := range e.axes(axes, len(shape))[:len(starts)] {
		start, count := sliceRange(starts[i], ends[i], steps[i], shape[axis])
		shape[axis] = count
		read.Offset += start * read.Strides[axis]
		if count > 1 {
			read.Strides[axis] *= steps[i]
		}
	}
	return results(e.strided(in[0], shape, read))
}

// sliceRange returns the first position and the number of positions in a slice of an axis.
func sliceRange(start, end, step, size int) (first, count int) {
	position := func(index, least, most int) int {
		if index < 0 {
			index += size
		}
		return min(max(index, least), most)
	}
	if step < 0 && (end == math.MaxInt32 || end == math.MaxInt64) {
		end = math.MinInt64 // as early exporters meant it, and ONNX Runtime takes it
	}
	if step > 0 {
		if start, end = position(start, 0, size), position(end, 0, size); start < end {
			return start, (end-start-1)/step + 1
		}
	} else if start, end = position(start, 0, size-1), position(end, -1, size-1); start > end {
		return start, (end-start+1)/step + 1
	}
	return 0, 0
}

// Split cuts its first input along Axis into parts of the sizes that its optional second lists.
// Without it the parts are equal, except that the last may be smaller.
type Split struct{ Axis int }

// Name implements [ir.Op].
func (Split) Name() string { return "Split" }

// Expand implements [Composite].
func (s Split) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 1)
	axis, count := e.axis(s.Axis, len(in[0].Shape)), e.Outputs()
	sizes, known := e.ints(in[1])
	if !known {
		return e.Defer(slices.Repeat([]ir.Type{in[0].Type}, count)...)
	}
	total := in[0].Shape[axis]
	if sizes == nil && count > 0 {
		each := (total + count - 1) / count
		sizes = append(slices.Repeat([]int{each}, count-1), total-each*(count-1))
	}
	parts, start := make([]*ir.Value, 0, count), 0
	for _, size := range sizes {
		if size >= 0 && size <= total-start {
			parts = append(parts, e.narrow(in[0], axis, start, size))
			start += size
		}
	}
	if len(sizes) != count || len(parts) != count || start != total {
		e.Failf("cannot split axis %d of %v into %d parts of sizes %v", axis, in[0].Shape, count, sizes)
	}
	return parts
}

// Concat joins its inputs along Axis.
type Concat struct{ Axis int }

// Name implements [ir.Op].
func (Concat) Name() string { return "Concat" }

// Expand implements [Composite].
func (c Concat) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e := beginVariadic(x, in)
	model := in[max(slices.IndexFunc(in, func(v *ir.Value) bool { return !isEmpty(v) }), 0)]
	axis := e.axis(c.Axis, len(model.Shape))
	// Exporters join empty tensors of any shape, as PyTorch allows. One that fits stays, so that
	// a cache that starts empty has the same nodes on its first step as on the others.
	fitting := ir.Type{DType: model.DType, Shape: model.Shape.With(axis, 0)}
	in = slices.DeleteFunc(slices.Clone(in), func(v *ir.Value) bool {
		return isEmpty(v) && !isEmpty(model) && (v == nil || !v.Equal(fitting))
	})
	return results(e.concat(axis, in...))
}

func isEmpty(v *ir.Value) bool { return v == nil || v.Shape.Len() == 0 }

// Expand broadcasts its first input with the shape that its second lists.
type Expand struct{}

// Name implements [ir.Op].
func (Expand) Name() string { return "Expand" }

// Expand implements [Composite].
func (Expand) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	rank := e.rankFrom(in[1])
	target, known := e.ints(in[1])
	if !known {
		return e.Defer(ir.Type{DType: in[0].DType, Shape: raise(in[0].Shape, rank)})
	}
	shape, err := core.BroadcastShapes(in[0].Shape, target)
	e.check(err)
	return results(e.broadcast(in[0], shape))
}

// Tile repeats its first input along each axis, as often as its second lists.
type Tile struct{}

// Name implements [ir.Op].
func (Tile) Name() string { return "Tile" }

// Expand implements [Composite].
func (Tile) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 0)
	e.needShape("the list of repeats", in[1], len(in[0].Shape))
	repeats, known := e.ints(in[1])
	if !known {
		return e.Defer(in[0].Type)
	}
	return results(e.repeat(in[0], repeats, false))
}

// repeat repeats each axis as a whole or, with eachElement, element by element.
func (e expansion) repeat(v *ir.Value, repeats []int, eachElement bool) *ir.Value {
	var walk, shape ir.Shape
	var read core.Access
	add := func(size, stride int) {
		if size != 1 {
			walk, read.Strides = append(walk, size), append(read.Strides, stride)
		}
	}
	for axis, stride := range v.Shape.Strides() {
		if eachElement {
			add(v.Shape[axis], stride)
			add(repeats[axis], 0)
		} else {
			add(repeats[axis], 0)
			add(v.Shape[axis], stride)
		}
		shape = append(shape, v.Shape[axis]*repeats[axis])
	}
	return e.reshape(e.strided(v, walk, read), shape...)
}

// DepthToSpace moves channels of [batch, channels, height, width] into squares of side Block.
// The channel is the fastest index among those moved or, with ChannelsFirst (ONNX's CRD), the slowest.
type DepthToSpace struct {
	Block         int
	ChannelsFirst bool
}

// Name implements [ir.Op].
func (DepthToSpace) Name() string { return "DepthToSpace" }

// Expand implements [Composite].
func (d DepthToSpace) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	e.needRank("the input", in[0], 4, 4)
	shape, block := in[0].Shape, d.Block
	if block < 1 || shape[1]%block != 0 || shape[1]/block%block != 0 {
		e.Failf("the channels of %v do not make squares of side %d", shape, block)
	}
	batch, channels, height, width := shape[0], shape[1]/block/block, shape[2], shape[3]
	split, perm := ir.Shape{batch, block, block, channels, height, width}, []int{0, 3, 4, 1, 5, 2}
	if d.ChannelsFirst {
		split, perm = ir.Shape{batch, channels, block, block, height, width}, []int{0, 1, 4, 2, 5, 3}
	}
	return results(e.reshape(e.transpose(in[0], split, perm...), batch, channels, height*block, width*block))
}

// SpaceToDepth undoes [DepthToSpace].
type SpaceToDepth struct{ Block int }

// Name implements [ir.Op].
func (SpaceToDepth) Name() string { return "SpaceToDepth" }

// Expand implements [Composite].
func (s SpaceToDepth) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 1, 0)
	e.needRank("the input", in[0], 4, 4)
	shape, block := in[0].Shape, s.Block
	if block < 1 || shape[2]%block != 0 || shape[3]%block != 0 {
		e.Failf("%v does not divide into squares of side %d", shape, block)
	}
	batch, channels, height, width := shape[0], shape[1], shape[2]/block, shape[3]/block
	moved := e.transpose(in[0], ir.Shape{batch, channels, height, block, width, block}, 0, 3, 5, 1, 2, 4)
	return results(e.reshape(moved, batch, channels*block*block, height, width))
}
