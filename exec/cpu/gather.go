package cpu

import (
	"fmt"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// gatherer copies slices out of each of some tables. The indices give a coordinate for each of a table's axes.
type gatherer struct {
	out, data, indices *tensor
	table              ir.Shape
	slice              int // bytes
	perTable           int // slices taken from each
	indexStride        int // from one table's indices to the next one's
	slices, units      int
}

func (b *builder) gather(op core.Gather) {
	data, result := b.node.Inputs[0], b.node.Outputs[0]
	k := &gatherer{table: data.Shape[op.Axis:][:1], perTable: b.node.Inputs[1].Shape.Len()}
	inner := data.Shape[op.Axis+1:].Len()
	if l := b.layoutOf(data); l != plain && op.Axis >= 2 && l == imageLayout(data.Shape) {
		// Whole pixels move, as when an image is resized.
		k.data, k.out, inner = b.input(data), b.resultAs(result, data.DType, imageLayout(result.Shape)), inner*l.channels
	} else {
		k.data, k.out = b.prepared(data, form{dtype: data.DType}), b.result(result, plain)
	}
	b.emitGather(k, inner)
}

func (b *builder) gatherND(op core.GatherND) {
	data, indices := b.node.Inputs[0], b.node.Inputs[1].Shape
	last := len(indices) - 1
	b.emitGather(&gatherer{
		data: b.prepared(data, form{dtype: data.DType}), out: b.result(b.node.Outputs[0], plain),
		table:    data.Shape[op.BatchDims:][:indices[last]],
		perTable: indices[op.BatchDims:last].Len(), indexStride: indices[op.BatchDims:].Len(),
	}, data.Shape[op.BatchDims+indices[last]:].Len())
}

func (b *builder) emitGather(k *gatherer, inner int) {
	elements := k.out.elements()
	k.indices, k.slice, k.slices = b.prepared(b.node.Inputs[1], form{dtype: ir.Int64}), inner*k.out.dtype.Size(), elements/inner
	k.units = min(k.slices, ceilDiv(elements, unitElements))
	b.emit(job{k, k.units, 4*k.slices + 2*elements/b.Lanes})
}

func (k *gatherer) do(w *worker, unit int) {
	first, end := part(unit, k.units, k.slices)
	table, taken, indices := first/k.perTable, first%k.perTable, ir.Elements[int64](k.indices.data)
	for out := k.out.data[first*k.slice : end*k.slice]; len(out) > 0; out = out[k.slice:] {
		position, coordinates := table, indices[table*k.indexStride+taken*len(k.table):]
		for axis, size := range k.table {
			index := coordinates[axis]
			if index < -int64(size) || index >= int64(size) {
				w.err = fmt.Errorf("%w: %d on an axis of size %d", core.ErrIndex, index, size)
				return
			}
			if position = position*size + int(index); index < 0 {
				position += size
			}
		}
		if from := k.data.data[position*k.slice:]; k.slice == floatSize {
			*(*[floatSize]byte)(out) = [floatSize]byte(from)
		} else {
			copy(out[:k.slice], from)
		}
		if taken++; taken == k.perTable {
			table, taken = table+1, 0
		}
	}
}
