package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// Attention is ONNX's scaled dot-product attention. Several query heads may share one head of keys and values.
//
//	in:  queries, keys and values, each [batch, heads, sequence, size] or [batch, sequence, heads×size], and optionally
//	     a mask (bool, or a number to add), the past keys, the past values, and how many keys count in each batch
//	out: the result, in the queries' layout, the keys and the values with their past, the scores
type Attention struct {
	Heads, KeyHeads int // needed for inputs of rank 3
	Causal          bool
	Scale           float64 // defaults to 1/√size: see [Zero]
	Softcap         float64 // if set, scores become Softcap × tanh(score/Softcap)
	ScoreStage      int     // the scores are output after the scale (0), the cap (1), the masks (2) or the softmax (3)
}

// Name implements [ir.Op].
func (Attention) Name() string { return "Attention" }

// Expand implements [Composite].
func (a Attention) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 4)
	queries := e.headsFirst(in[0], a.Heads)
	keys, values := e.headsFirst(in[1], a.KeyHeads), e.headsFirst(in[2], a.KeyHeads)
	fresh := keys.Shape[2]
	if in[4] != nil {
		keys = e.Apply(Concat{Axis: 2}, in[4], keys)
	}
	if in[5] != nil {
		values = e.Apply(Concat{Axis: 2}, in[5], values)
	}
	heads, keyHeads := queries.Shape[1], keys.Shape[1]
	if heads == 0 || keyHeads == 0 || heads%keyHeads != 0 || values.Shape[1] != keyHeads {
		e.Failf("queries %v cannot share keys %v and values %v", queries.Shape, keys.Shape, values.Shape)
	}
	if a.ScoreStage < 0 || a.ScoreStage > 3 {
		e.Failf("the scores have no stage %d", a.ScoreStage)
	}
	group := func(v *ir.Value) *ir.Value { return e.groupHeads(v, heads, keyHeads) }
	shape := queries.Shape.With(3, keys.Shape[2])
	bias := a.bias(e, in[3], in[6], ir.Type{DType: queries.DType, Shape: shape}, fresh)
	stages := a.scores(e, group(queries), group(keys), group(bias))
	out := e.Apply(core.MatMul{}, e.cast(stages[3], values.DType), group(values))
	out = e.reshape(e.cast(out, queries.DType), shape.With(3, values.Shape[3])...)
	if len(in[0].Shape) == 3 {
		out = e.reshape(e.transpose(out, out.Shape, 0, 2, 1, 3), shape[0], shape[2], heads*values.Shape[3])
	}
	if e.Outputs() < 4 {
		return results(out, keys, values)
	}
	return results(out, keys, values, e.reshape(stages[a.ScoreStage], shape...))
}

// groupHeads gives heads that share keys an axis of their own, along which those broadcast without a copy.
func (e expansion) groupHeads(v *ir.Value, heads, keyHeads int) *ir.Value {
	if v == nil || heads == keyHeads {
		return v
	}
	shape := raise(v.Shape, 4)
	outer := min(shape[1], keyHeads)
	return e.reshape(v, shape[0], outer, shape[1]/outer, shape[2], shape[3])
}

// scores returns the scores after each stage.
func (a Attention) scores(e expansion, queries, keys, bias *ir.Value) (stages [4]*ir.Value) {
	last := len(queries.Shape) - 1
	scale := orDefault(a.Scale, 1/math.Sqrt(float64(queries.Shape[last])))
	if queries.DType == ir.Float16 { // the unscaled product could overflow
		queries, scale = e.with(Mul, queries, scale), 1
	}
	stages[0] = e.with(Mul, e.Apply(core.MatMul{TransB: true}, queries, keys), scale)
	if stages[1] = stages[0]; a.Softcap > 0 {
		stages[1] = e.with(Mul, e.Apply(Tanh, e.with(Div, stages[0], a.Softcap)), a.Softcap)
	}
	stages[2] = e.onto(Add, stages[1], bias)
	stages[3] = e.Apply(core.Softmax{Axis: last}, stages[2])
	return stages
}

// bias returns what all the masks add to the scores, or nil if there are none.
func (a Attention) bias(e expansion, mask, lengths *ir.Value, scores ir.Type, freshKeys int) *ir.Value {
	var bias *ir.Value
	total := scores.Shape[3]
	allow := func(allowed *ir.Value) {
		bias = e.Apply(Where, allowed, cmp.Or(bias, e.scalar(scores.DType, 0)), e.scalar(scores.DType, math.Inf(-1)))
	}
	if mask != nil {
		e.needRank("the mask", mask, 1, 4)
		if mask.DType == ir.Bool {
			allow(mask)
		} else {
			bias = e.cast(mask, scores.DType)
		}
		if rank := len(mask.Shape); mask.Shape[rank-1] < total {
			pad := core.Pad{Before: make([]int, rank), After: make(ir.Shape, rank).With(rank-1, total-mask.Shape[rank-1])}
			bias = e.Apply(pad, bias, e.scalar(scores.DType, math.Inf(-1)))
		}
	}
	if a.Causal {
		allow(e.triangle(scores.Shape[2:], e.intTable([]int{total - freshKeys}), true))
	}
	if lengths != nil {
		allow(e.Apply(Less, e.iota(total), e.reshape(e.cast(lengths, ir.Int64), scores.Shape[0], 1, 1, 1)))
	}
	if bias != nil && !slices.Contains([]int{1, scores.Shape[1]}, raise(bias.Shape, 4)[1]) {
		e.Failf("a mask of shape %v does not fit scores of shape %v", mask.Shape, scores.Shape)
	}
	return bias
}

// splitHeads returns the shape [batch, sequence, heads, size] for an input of rank 3.
func (e expansion) splitHeads(shape ir.Shape, heads int) ir.Shape {
	if heads < 1 || shape[2]%heads != 0 {
		e.Failf("%v does not divide into %d heads", shape, heads)
	}
	return ir.Shape{shape[0], shape[1], heads, shape[2] / heads}
}

func (e expansion) headsFirst(v *ir.Value, heads int) *ir.Value {
	if e.needRank("an input", v, 3, 4); len(v.Shape) == 4 {
		return v
	}
	return e.transpose(v, e.splitHeads(v.Shape, heads), 0, 2, 1, 3)
}

// RotaryEmbedding turns pairs of elements in each head by angles that depend on their place in the sequence.
//
//	in: X [batch, heads, sequence, size] or [batch, sequence, heads×size], cosines, sines, and optionally the
//	    positions [batch, sequence]. With those the tables are [positions, pairs], else [batch, sequence, pairs]
type RotaryEmbedding struct {
	Heads       int  // needed for an input of rank 3
	Size        int  // how many elements of each head turn; all by default
	Interleaved bool // a pair is two neighbours, not one element from each half
}

// Name implements [ir.Op].
func (RotaryEmbedding) Name() string { return "RotaryEmbedding" }

// Expand implements [Composite].
func (r RotaryEmbedding) Expand(x Expander, in []*ir.Value) []*ir.Value {
	e, in := begin(x, in, 3, 1)
	e.needRank("the input", in[0], 3, 4)
	v, headAxis := in[0], 1
	if len(v.Shape) == 3 {
		v, headAxis = e.reshape(v, e.splitHeads(v.Shape, r.Heads)...), 2
	}
	size := cmp.Or(r.Size, v.Shape[3])
	if size < 0 || size > v.Shape[3] || size%2 != 0 {
		e.Failf("cannot turn %d elements of a head of %d", size, v.Shape[3])
	}
	angles := func(table *ir.Value) *ir.Value {
		if in[3] != nil {
			table = e.Apply(core.Gather{}, table, in[3])
		}
		e.needRank("a table of angles", table, 3, 3)
		table = e.narrow(table, 2, 0, min(size/2, table.Shape[2]))
		return e.reshape(table, slices.Insert(table.Shape.With(2, size/2), headAxis, 1)...)
	}
	cos, sin := angles(in[1]), angles(in[2])
	halves, read := v.Shape.With(3, size/2), core.Dense(v.Shape)
	partner, pairAxis := size/2, 3
	if r.Interleaved {
		read.Strides[3], partner, pairAxis = 2, 1, 4
	}
	first, second := e.strided(v, halves, read), e.strided(v, halves, core.Access{Strides: read.Strides, Offset: partner})
	half := slices.Insert(slices.Clone(halves), pairAxis, 1)
	turned := e.reshape(e.concat(pairAxis,
		e.reshape(e.Apply(Sub, e.onto(Mul, first, cos), e.onto(Mul, second, sin)), half...),
		e.reshape(e.Apply(Add, e.onto(Mul, first, sin), e.onto(Mul, second, cos)), half...),
	), v.Shape.With(3, size)...)
	if size < v.Shape[3] {
		turned = e.concat(3, turned, e.narrow(v, 3, size, v.Shape[3]-size))
	}
	return results(e.reshape(turned, in[0].Shape...))
}
