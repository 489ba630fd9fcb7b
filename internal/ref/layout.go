package ref

import (
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

func concat(axis int, in []*ir.Tensor, out *ir.Tensor) {
	outer, start := out.Shape[:axis].Len(), 0
	outRow := out.Shape[axis:].Len() * out.DType.Size()
	for _, t := range in {
		row := t.Shape[axis:].Len() * t.DType.Size()
		for i := range outer {
			copy(out.Data[i*outRow+start:], t.Data[i*row:][:row])
		}
		start += row
	}
}

func pad(op core.Pad, x, fill, out *ir.Tensor) {
	for done := copy(out.Data, fill.Data); done < len(out.Data); {
		done += copy(out.Data[done:], out.Data[:done])
	}
	// An axis for the bytes of an element makes every run a block of memory.
	size, inside := x.DType.Size(), core.Dense(withBytes(out.Type))
	for axis, before := range op.Before {
		inside.Offset += before * inside.Strides[axis]
	}
	w := newWalk(withBytes(x.Type), inside)
	for rest := x.Data; len(rest) > 0; {
		limit := len(rest)
		if w.axes[0].stride != 1 {
			limit = size
		}
		offset, _, count := w.next(limit)
		rest = rest[copy(out.Data[offset:], rest[:count]):]
	}
}

func withBytes(t ir.Type) ir.Shape {
	return append(t.Shape[:len(t.Shape):len(t.Shape)], t.DType.Size())
}

func delay(op core.Delay, pulse, state *ir.Tensor, out []*ir.Tensor) error {
	frames := pulse.Shape[op.Axis]
	joined, err := ir.NewTensor(ir.Type{DType: pulse.DType, Shape: pulse.Shape.With(op.Axis, state.Shape[op.Axis]+frames)})
	if err != nil {
		return err
	}
	concat(op.Axis, []*ir.Tensor{state, pulse}, joined)
	strides := joined.Shape.Strides()
	for i, first := range []int{0, frames} {
		w := newWalk(out[i].Shape, core.Access{Strides: strides, Offset: first * strides[op.Axis]})
		w.fill(out[i].Data, joined.Data, joined.DType.Size())
	}
	return nil
}
