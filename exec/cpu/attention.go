package cpu

import (
	"math"

	"github.com/berth/berth/internal/arena"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// attention computes a block of one head's queries per unit, whose scores never leave the cache.
type attention struct {
	core.Attention
	q, k, v, mask, out *tensor
	keys, values       panels
	blocks             int
	// Where the parts of scratch start, after the packed keys.
	packedValues, scores, spare int
}

func (m *machine) attentionVariant() variant {
	return variant{kernel: attentionKernel, rows: 8 * m.TileRows}
}

func (b *builder) attention(op core.Attention) {
	in := b.node.Inputs
	k := &attention{
		Attention: op, q: b.floatInput(in[0], plain), k: b.floatInput(in[1], plain), v: b.floatInput(in[2], plain),
		out:  b.resultAs(b.node.Outputs[0], ir.Float32, plain),
		keys: panelsOf(b.Kernels, op.Keys), values: panelsOf(b.Kernels, op.ValueDepth),
		blocks: ceilDiv(op.Queries, b.choose(b.attentionVariant()).rows),
	}
	if len(in) > 3 {
		k.mask = b.floatInput(in[3], plain)
	}
	height := ceilDiv(op.Queries, k.blocks)
	k.packedValues = op.Depth * k.keys.width()
	k.scores = k.packedValues + op.Keys*k.values.width()
	k.spare = k.scores + height*k.keys.width()
	b.needScratch(k.spare + height*arena.Align(max(op.Keys, op.Depth), b.Lanes))
	heads := op.Batch * op.Heads
	b.emit(job{k, heads * k.blocks, heads * (op.Queries + 2) * op.Keys * (op.Depth + op.ValueDepth + 20) / b.Lanes})
}

// head returns the matrix that an access reads for a batch and a head, from a row on.
func head(t *tensor, a core.Access, batch, index, row int) matrix {
	s := a.Strides
	return matrix{t.data, a.Offset + batch*s[0] + index*s[1] + row*s[2], s[2], s[3]}
}

func (k *attention) do(w *worker, unit int) {
	batch, h := unit/k.blocks/k.Heads, unit/k.blocks%k.Heads
	if shared := h / (k.Heads / k.KVHeads); !w.holds(batch*k.KVHeads + shared) {
		w.packAll(w.scratch, head(k.k, k.K, batch, shared, 0).transposed(), k.keys, k.Depth)
		w.packAll(w.scratch[k.packedValues:], head(k.v, k.V, batch, shared, 0), k.values, k.Keys)
	}
	first, end := part(unit%k.blocks, k.blocks, k.Queries)
	rows, scores := end-first, floatMatrix(w.scratch, k.scores, k.keys.width())
	q := k.withDenseRows(w, head(k.q, k.Q, batch, h, first), extent{rows, k.Depth})
	w.multiplyAll(scores, q, w.scratch, k.keys, rows, k.Depth)

	args := &w.rows
	if args.Mask = nil; k.mask != nil {
		mask := k.withDenseRows(w, head(k.mask, k.Mask, batch, h, first), extent{rows, k.Keys})
		args.Mask, args.MaskStride = mask.first(), mask.rowStride
	}
	args.In, args.Out, args.InStride, args.OutStride = scores.first(), scores.first(), scores.rowStride, scores.rowStride
	args.Count, args.Columns, args.Scale = rows, k.Keys, float32(k.Scale)
	w.Softmax(args)

	out := matrix{k.out.data, ((batch*k.Heads+h)*k.Queries + first) * k.ValueDepth, k.ValueDepth, 1}
	if k.HeadsLast {
		out.offset, out.rowStride = ((batch*k.Queries+first)*k.Heads+h)*k.ValueDepth, k.Heads*k.ValueDepth
	}
	w.multiplyAll(out, scores, w.scratch[k.packedValues:], k.values, rows, k.Keys)
	for row := 0; k.Safe && row < rows; row++ {
		if math.IsNaN(float64(w.scratch[k.scores+row*scores.rowStride])) { // then the whole row is
			clear(k.out.floats()[out.offset+row*out.rowStride:][:k.ValueDepth])
		}
	}
}

// withDenseRows returns m, or a copy if the elements of its rows are not adjacent.
func (k *attention) withDenseRows(w *worker, m matrix, e extent) matrix {
	if m.columnStride == 1 {
		return m
	}
	dense := floatMatrix(w.scratch, k.spare, e.columns)
	w.copyFloats(dense, m, e)
	return dense
}

func (w *worker) packAll(to []float32, from matrix, all panels, depth int) {
	for i := range all.count {
		p := all.at(i)
		w.packPanel(to[p.first*depth:], from, p, depth)
	}
}

func (w *worker) multiplyAll(out, a matrix, packed []float32, all panels, rows, depth int) {
	for i := range all.count {
		p := all.at(i)
		packed = w.multiplyPlain(out, a, packed, p, rows, depth)
		out.offset += p.width
	}
}
