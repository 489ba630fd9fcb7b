package core

import (
	"fmt"

	"github.com/berth/berth/ir"
)

// PoolKind is what a [Pool] takes from each window.
type PoolKind uint8

// The kinds of pooling.
const (
	PoolMax        PoolKind = iota // padding is ignored
	PoolMean                       // over the elements inside the input
	PoolPaddedMean                 // over the elements inside the input and its padding
	PoolArgMax                     // the first maximum's position in the whole flattened input, as int64
)

var poolKinds = []string{"Max", "Mean", "PaddedMean", "ArgMax"}

func (k PoolKind) String() string { return enumName(poolKinds, k) }

// MarshalText returns the kind's name.
func (k PoolKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a kind's name.
func (k *PoolKind) UnmarshalText(text []byte) error { return parseEnum(poolKinds, text, k) }

// Pool reduces each window of [batch, channels, spatial...].
type Pool struct {
	Kind   PoolKind
	Size   ir.Shape
	Window Window
	Ceil   bool // keep a last window that hangs over the padding
}

// Name implements [ir.Op].
func (Pool) Name() string { return "Pool" }

// Infer implements [ir.Primitive].
func (p Pool) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkCount(in, 1); err != nil {
		return nil, err
	}
	dtype := in[0].DType
	if p.Kind > PoolArgMax || dtype == ir.Bool || p.averages() && !dtype.IsFloat() {
		return nil, fmt.Errorf("%v pooling does not take %v", p.Kind, dtype)
	}
	if p.Kind == PoolArgMax {
		dtype = ir.Int64
	}
	if err := p.Size.Check(); err != nil {
		return nil, err
	}
	shape, err := p.Window.slide(in[0].Shape, p.Size, p.Ceil)
	return one(dtype, shape), err
}

func (p Pool) averages() bool { return p.Kind == PoolMean || p.Kind == PoolPaddedMean }

// Work implements [ir.Primitive].
func (p Pool) Work(in, out []ir.Type) ir.Work {
	w := ir.Traffic(in, out)
	dtype := accumulator(in[0].DType)
	w.Count(ir.FMA, dtype, out[0].Shape.Len(), p.Size.Len())
	if p.averages() {
		w.Count(ir.Div, dtype, out[0].Shape.Len())
	}
	return w
}
