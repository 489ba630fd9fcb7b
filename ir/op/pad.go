package op

import (
	"cmp"
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// PadMode is what a [Pad] fills with.
type PadMode string

// The kinds of padding.
const (
	PadConstant PadMode = "constant" // the default
	PadEdge     PadMode = "edge"
	PadReflect  PadMode = "reflect"
	PadWrap     PadMode = "wrap"
)

// Pad extends its first input. Its second lists the amounts before each axis, then those after; a negative
// one crops. The optional third is the constant, which defaults to zero, and the fourth lists the axes.
type Pad struct{ Mode PadMode }

// Name implements [ir.Op].
func (Pad) Name() string { return "Pad" }

// Expand implements [Composite].
func (p Pad) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 2, 2)
	v, rank := in[0], len(in[0].Shape)
	amounts, amountsKnown := e.ints(in[1])
	axes, axesKnown := e.ints(in[3])
	if !amountsKnown || !axesKnown {
		return e.Defer(v.Type)
	}
	if axes = e.axes(axes, rank); len(amounts) != 2*len(axes) {
		e.Failf("has %d amounts for %d axes", len(amounts), len(axes))
	}
	pad := core.Pad{Before: make([]int, rank), After: make([]int, rank)}
	for i, axis := range axes {
		before, after, size := amounts[i], amounts[len(axes)+i], v.Shape[axis]
		e.limit("elements of padding", max(before, after), ir.MaxElements)
		if min(before, after) < -ir.MaxElements || size+before+after < 0 {
			e.Failf("cannot pad %v by %v", in[0].Shape, amounts)
		}
		start := min(max(-before, 0), size)
		kept := max(size+min(after, 0)-start, 0)
		v = e.narrow(v, axis, start, kept)
		pad.Before[axis] = min(max(before, 0), size+before+after-kept)
		pad.After[axis] = size + before + after - kept - pad.Before[axis]
	}
	if cmp.Or(p.Mode, PadConstant) != PadConstant {
		for axis := rank - 1; axis >= 0; axis-- {
			v = p.repeatOwn(e, v, axis, pad.Before[axis], pad.After[axis])
		}
		return results(v)
	}
	if !slices.ContainsFunc(slices.Concat(pad.Before, pad.After), func(amount int) bool { return amount > 0 }) {
		return results(v)
	}
	fill := in[2]
	if isEmpty(fill) {
		fill = e.scalar(v.DType, 0)
	}
	return e.ApplyAll(pad, v, e.cast(fill, v.DType))
}

// repeatOwn pads one axis with v's own elements.
func (p Pad) repeatOwn(e expansion, v *ir.Value, axis, before, after int) *ir.Value {
	if before+after == 0 {
		return v
	}
	size := v.Shape[axis]
	if size == 0 {
		e.Failf("axis %d of %v has no elements to pad with", axis, v.Shape)
	}
	// The table is computed from an iota, so that a long one takes no memory until it is lowered.
	positions := e.with(Sub, e.iota(before+size+after), float64(before))
	switch last := float64(size - 1); p.Mode {
	case PadEdge:
		positions = e.clamp(positions, 0, last)
	case PadWrap:
		positions = e.with(Mod, positions, float64(size))
	case PadReflect:
		positions = e.Apply(Abs, e.with(Sub, e.with(Mod, e.with(Add, positions, last), max(2*last, 1)), last))
	default:
		e.Failf("unknown mode %q", p.Mode)
	}
	return e.Apply(core.Gather{Axis: axis}, v, positions)
}
