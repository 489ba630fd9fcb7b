package fuse

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/rewrite"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// scores is what a softmax is applied to: scale × (the product) + mask.
type scores struct {
	product *ir.Node
	scale   float64
	mask    *ir.Value // or nil
	masked  ir.Shape  // the shape that the mask is broadcast over
}

// attention recognises softmax(scale × Q·Kᵀ + mask)·V, and reads the operands from before their
// transposes, slices, scaling and repeats of heads.
func attention(r *rewrite.Rewriter, root *ir.Node) *ir.Value {
	second, ok := plainMatMul(root)
	if !ok || second.TransA {
		return nil
	}
	weights, out := root.Inputs[0], root.Outputs[0]
	rank := len(out.Shape)
	softmax := r.Sole(weights)
	if softmax == nil || softmax.Op != ir.Op(core.Softmax{Axis: len(softmax.Inputs[0].Shape) - 1}) {
		return nil
	}
	s, ok := scoresOf(r, softmax.Inputs[0])
	if !ok {
		return nil
	}
	first := s.product.Op.(core.MatMul)
	queries, depth, keys := first.Sizes(s.product.Inputs[0].Shape, s.product.Inputs[1].Shape)
	lead := out.Shape[:rank-2]
	if depth == 0 || !slices.Equal(weights.Shape, append(slices.Clone(lead), queries, keys)) ||
		softmax.Inputs[0].Shape[len(softmax.Inputs[0].Shape)-1] != keys {
		return nil
	}
	if n := len(s.masked); n > rank {
		lead = s.masked[:n-2] // it may tell batch and heads apart where the products do not
	}
	a := core.Attention{Heads: 1, Queries: queries, Keys: keys, Depth: depth, ValueDepth: out.Shape[rank-1]}
	if len(lead) > 0 {
		a.Heads = lead[len(lead)-1]
	}
	a.Batch, a.KVHeads = weights.Shape.Len()/(a.Heads*queries*keys), a.Heads
	if a.Batch*a.Heads*queries*keys != weights.Shape.Len() {
		return nil
	}
	return buildAttention(r, a, s, [3]matrices{
		{s.product, 0, first.TransA}, {s.product, 1, !first.TransB}, {root, 1, second.TransB},
	})
}

func plainMatMul(n *ir.Node) (core.MatMul, bool) {
	op, ok := n.Op.(core.MatMul)
	return op, ok && len(op.Epilogue.Steps) == 0
}

// scoresOf matches a product that is scaled and then masked, both optionally.
func scoresOf(r *rewrite.Rewriter, v *ir.Value) (scores, bool) {
	n := r.Sole(v)
	if n == nil || n.Op != ir.Op(core.Add) {
		return scaledProduct(r, v)
	}
	for _, pair := range bothWays(n.Inputs) {
		if s, ok := scaledProduct(r, pair[0]); ok && pair[0].Shape.Len() == v.Shape.Len() {
			s.mask, s.masked = pair[1], n.Outputs[0].Shape
			return s, true
		}
	}
	return scores{}, false
}

func scaledProduct(r *rewrite.Rewriter, v *ir.Value) (scores, bool) {
	s := scores{scale: 1}
	for n := r.Sole(v); n != nil; n = r.Sole(v) {
		if _, ok := plainMatMul(n); ok {
			s.product = n
			return s, true
		}
		scaled, factor := scaling(n)
		if scaled == nil {
			break
		}
		v, s.scale = scaled, s.scale*factor
	}
	return scores{}, false
}

// scaling matches a node that multiplies or divides a value by a finite number other than zero.
func scaling(n *ir.Node) (*ir.Value, float64) {
	if n.Op != ir.Op(core.Mul) && n.Op != ir.Op(core.Div) {
		return nil, 0
	}
	for i, pair := range bothWays(n.Inputs) {
		number, ok := rewrite.Scalar(pair[1])
		switch {
		case !ok || number == 0 || math.IsInf(number, 0) || math.IsNaN(number):
		case n.Op == ir.Op(core.Mul):
			return pair[0], number
		case i == 0:
			return pair[0], 1 / number
		}
	}
	return nil, 0
}

// matrices is one input of a MatMul node, perhaps with its last two axes swapped.
type matrices struct {
	node    *ir.Node
	input   int
	swapped bool
}

// over returns the reading of the matrices, broadcast like the node's output, as shape.
func (m matrices) over(shape ir.Shape) (reading, bool) {
	v, out := m.node.Inputs[m.input], m.node.Outputs[0].Shape
	rank := len(out)
	full := slices.Concat(out[:rank-2], v.Shape[rank-2:])
	access := core.Broadcast(v.Shape, full)
	if m.swapped {
		full[rank-2], full[rank-1] = full[rank-1], full[rank-2]
		access.Strides[rank-2], access.Strides[rank-1] = access.Strides[rank-1], access.Strides[rank-2]
	}
	if full.Len() != shape.Len() {
		return reading{}, false
	}
	access, ok := access.Reshape(full, shape)
	return reading{v, access, 1}, ok
}

// A reading is a value read through an access and multiplied by a number.
type reading struct {
	value  *ir.Value
	access core.Access
	scale  float64
}

// trace follows a reading of shape back through copies, and if scalable through scaling, as far as its rows stay contiguous.
func trace(r *rewrite.Rewriter, at reading, shape ir.Shape, scalable bool) reading {
	best := at
	for {
		n := r.Producer(at.value.Storage())
		if n == nil {
			return best
		}
		if copied, ok := n.Op.(core.Strided); ok {
			if at.access, ok = rewrite.Compose(at.access, shape, copied.Read, copied.Shape); !ok {
				return best
			}
			at.value = n.Inputs[0]
		} else if scaled, factor := scaling(n); scalable && scaled != nil {
			at.value, at.scale = scaled, at.scale*factor
		} else {
			return best
		}
		if last := len(shape) - 1; at.access.Strides[last] == 1 || best.access.Strides[last] != 1 {
			best = at
		}
	}
}

func buildAttention(r *rewrite.Rewriter, a core.Attention, s scores, operands [3]matrices) *ir.Value {
	_, shapes := a.Operands()
	var read [3]reading
	for i, operand := range operands {
		at, ok := operand.over(shapes[i])
		if !ok {
			return nil
		}
		read[i] = trace(r, at, shapes[i], i < 2)
	}
	a.KVHeads, read[1], read[2] = shareHeads(r, a, read[1], read[2])
	a.Q, a.K, a.V, a.Scale = read[0].access, read[1].access, read[2].access, s.scale*read[0].scale*read[1].scale
	in := []*ir.Value{read[0].value, read[1].value, read[2].value}
	if s.mask != nil {
		access, ok := core.Broadcast(s.mask.Shape, s.masked).Reshape(s.masked, shapes[3])
		if !ok {
			return nil
		}
		mask := trace(r, reading{s.mask, access, 1}, shapes[3], false)
		a.Mask, in = mask.access, append(in, mask.value)
	}
	return r.Add(a, in...)
}

// shareHeads finds the fewest distinct heads of which keys and values are both repeats, and reads only those.
func shareHeads(r *rewrite.Rewriter, a core.Attention, keys, values reading) (int, reading, reading) {
	for distinct := 1; distinct < a.Heads; distinct++ {
		if a.Heads%distinct != 0 {
			continue
		}
		k, okK := unrepeat(r, keys, ir.Shape{a.Batch, distinct, a.Heads / distinct, a.Keys, a.Depth}, true)
		v, okV := unrepeat(r, values, ir.Shape{a.Batch, distinct, a.Heads / distinct, a.Keys, a.ValueDepth}, false)
		if okK && okV {
			return distinct, k, v
		}
	}
	return a.Heads, keys, values
}

// unrepeat traces a reading with its heads split into axes 1 and 2 of shape, and drops axis 2 if that only repeats.
func unrepeat(r *rewrite.Rewriter, at reading, shape ir.Shape, scalable bool) (reading, bool) {
	at.access.Strides = slices.Insert(slices.Clone(at.access.Strides), 1, at.access.Strides[1]*shape[2])
	at = trace(r, at, shape, scalable)
	repeats := at.access.Strides[2] == 0
	at.access.Strides = slices.Delete(at.access.Strides, 2, 3)
	return at, repeats
}

// headsLast has an attention write its output in the order that a following transpose would.
func headsLast(r *rewrite.Rewriter, root *ir.Node) *ir.Value {
	copied, ok := root.Op.(core.Strided)
	if !ok {
		return nil
	}
	n := r.Sole(root.Inputs[0])
	if n == nil {
		return nil
	}
	a, ok := n.Op.(core.Attention)
	shape := n.Outputs[0].Shape
	if !ok || a.HeadsLast || shape.Len() != copied.Shape.Len() {
		return nil
	}
	row := a.Heads * a.ValueDepth
	swapped := core.Access{Strides: []int{a.Queries * row, a.ValueDepth, row, 1}}
	read, ok := rewrite.Compose(copied.Read, copied.Shape, swapped, shape)
	if !ok || !read.IsDense(copied.Shape) {
		return nil
	}
	a.HeadsLast = true
	return r.Add(a, slices.Clone(n.Inputs)...)
}
