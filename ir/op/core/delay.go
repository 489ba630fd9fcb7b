package core

import (
	"fmt"

	"github.com/berth/berth/ir"
)

// Delay holds a stream back by Frames along Axis, and prefixes each pulse with the Overlap frames before it.
//
// Its inputs are the pulse and the state: the last Frames+Overlap frames seen. Its outputs are the first
// pulse+Overlap frames of the two joined, state first, and the next state, which the caller carries to the next run.
type Delay struct{ Axis, Frames, Overlap int }

// Name implements [ir.Op].
func (Delay) Name() string { return "Delay" }

// Infer implements [ir.Primitive].
func (d Delay) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkCount(in, 2); err != nil {
		return nil, err
	}
	if err := checkAxis(d.Axis, in[0]); err != nil {
		return nil, err
	}
	if !inRange(0, d.Frames, d.Overlap) {
		return nil, fmt.Errorf("cannot delay by %d frames with an overlap of %d", d.Frames, d.Overlap)
	}
	pulse := in[0].Shape
	if err := checkShape("the state", in[1], pulse.With(d.Axis, d.Frames+d.Overlap)...); err != nil {
		return nil, err
	}
	return append(one(in[0].DType, pulse.With(d.Axis, pulse[d.Axis]+d.Overlap)), in[1]), checkSameDType(in...)
}

// Work implements [ir.Primitive].
func (Delay) Work(in, out []ir.Type) ir.Work {
	w := ir.Traffic(in, out)
	w.Count(ir.Buffer, in[1].DType, in[1].Shape.Len())
	return w
}
