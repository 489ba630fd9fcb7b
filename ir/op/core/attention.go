package core

import (
	"errors"
	"fmt"

	"github.com/berth/berth/ir"
)

// Attention computes softmax(Scale × Q·Kᵀ + mask)·V for each batch and head.
//
// Its inputs are Q, K, V and, optionally, an additive mask. Each is read in place through an access:
//
//	Q     over [Batch, Heads,   Queries, Depth]
//	K     over [Batch, KVHeads, Keys,    Depth]
//	V     over [Batch, KVHeads, Keys,    ValueDepth]
//	Mask  over [Batch, Heads,   Queries, Keys]
//
// Head h uses key and value head h / (Heads / KVHeads). The output is [Batch, Heads, Queries, ValueDepth],
// or with HeadsLast [Batch, Queries, Heads, ValueDepth].
//
// A row whose weights are NaN, as when it is masked to −Inf throughout, gives NaN, or with Safe zeros.
type Attention struct {
	Batch, Heads, KVHeads int
	Queries, Keys         int
	Depth, ValueDepth     int
	Q, K, V, Mask         Access
	Scale                 float64
	HeadsLast, Safe       bool
}

// Name implements [ir.Op].
func (Attention) Name() string { return "Attention" }

// Operands returns the access to each possible input and the shape that it is walked over.
func (a Attention) Operands() ([4]Access, [4]ir.Shape) {
	return [4]Access{a.Q, a.K, a.V, a.Mask}, [4]ir.Shape{
		{a.Batch, a.Heads, a.Queries, a.Depth},
		{a.Batch, a.KVHeads, a.Keys, a.Depth},
		{a.Batch, a.KVHeads, a.Keys, a.ValueDepth},
		{a.Batch, a.Heads, a.Queries, a.Keys},
	}
}

// Infer implements [ir.Primitive].
func (a Attention) Infer(in []ir.Type) ([]ir.Type, error) {
	if len(in) != 3 && len(in) != 4 {
		return nil, fmt.Errorf("has %d inputs, wants 3 or 4", len(in))
	}
	if !inRange(1, a.Batch, a.Heads, a.KVHeads, a.Queries, a.Keys, a.Depth, a.ValueDepth) || a.Heads%a.KVHeads != 0 {
		return nil, errors.New("every size must be positive, and Heads a multiple of KVHeads")
	}
	reads, shapes := a.Operands()
	for i, t := range in {
		if err := reads[i].check(shapes[i], t); err != nil {
			return nil, fmt.Errorf("operand %d: %w", i, err)
		}
	}
	shape := ir.Shape{a.Batch, a.Heads, a.Queries, a.ValueDepth}
	if a.HeadsLast {
		shape[1], shape[2] = shape[2], shape[1]
	}
	return one(in[0].DType, shape), checkFloats(in...)
}

// Work implements [ir.Primitive].
func (a Attention) Work(in, out []ir.Type) ir.Work {
	w := ir.Traffic(nil, out)
	reads, shapes := a.Operands()
	for i, t := range in {
		w.BytesRead += int64(reads[i].Len(shapes[i]) * t.DType.Size())
	}
	dtype, rows := accumulator(in[0].DType), a.Batch*a.Heads*a.Queries
	w.Contraction = w.Count(ir.FMA, dtype, rows, a.Keys, a.Depth+a.ValueDepth)
	w.Count(ir.FMA, dtype, rows, a.Keys) // scale and mask
	w.Count(ir.Buffer, dtype, a.Keys)    // one row of scores
	countSoftmax(&w, dtype, rows, a.Keys)
	return w
}
