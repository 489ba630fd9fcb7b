package cpu

import (
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// A unit of work that only moves data has about this many elements.
const unitElements = 4 * blockElements

// elementwise runs a formula over an arranged walk. Without steps it is a copy of any strides and type.
type elementwise struct {
	walk
	formula
	block         extent
	down, across  int // blocks in one matrix of the walk's last two axes
	blocks, units int
}

func (b *builder) mapNode(m core.Map) {
	in := b.inputs(b.node.Inputs)
	b.mapTo(b.result(b.node.Outputs[0], b.mapLayout(m, in)), core.Dense(m.Shape), m, in)
}

// mapLayout gives a result the layout that a reader wants, or else the one that is cheapest to write.
func (b *builder) mapLayout(m core.Map, in []*tensor) layout {
	if wanted := b.wanted[b.node.Outputs[0].ID]; wanted != plain {
		return wanted
	}
	for i, t := range in {
		if l := t.layout.following(m.Reads[i], m.Shape); l != plain {
			return l
		}
	}
	return plain
}

// move copies a part of one tensor to a part of another, converting its type if need be.
func (b *builder) move(shape ir.Shape, to, from view) {
	m := core.Map{Shape: shape, Reads: []core.Access{from.Access}}
	if to.dtype != from.dtype {
		m.Steps = []core.Step{{Fn: core.Convert, Args: []int{0}, To: to.dtype}}
	}
	b.mapTo(to.tensor, to.Access, m, []*tensor{from.tensor})
}

// mapTo stores the result of m in out. Write must be dense unless it suits out's layout and m has a formula.
func (b *builder) mapTo(out *tensor, write core.Access, m core.Map, in []*tensor) {
	if m.Shape.Len() == 0 {
		return
	}
	dtypes := registerTypes(m, in)
	w := walk{shape: m.Shape, views: append(make([]view, 0, 1+len(in)), view{out, write})}
	for i, t := range in {
		w.views = append(w.views, view{t, m.Reads[i]})
	}
	w.split()
	placed, ok := out.layout.translate(w.views[0].Access, w.shape)
	if computable := hasFormula(m.Steps, dtypes); out.layout != plain && (!ok || !computable) {
		inOrder := b.temporary(out.dtype, out.elements(), plain)
		b.mapTo(inOrder, write, m, in)
		b.adapt(out, inOrder)
		return
	} else if !computable {
		b.referenceMap(out, m, in)
		return
	}
	w.views[0].Access = placed
	for i := 1; i < len(w.views); i++ {
		w.views[i] = b.place(w.views[i], w.shape)
	}
	w.arrange()
	k := &elementwise{walk: w, formula: b.formula(m.Steps, dtypes, w.views[1:])}
	k.divide()
	b.emit(job{k, k.units, w.shape.Len() * (len(in) + 1 + 2*len(m.Steps)) / b.Lanes})
}

// place translates a view to its tensor's layout, or else to a plain copy.
func (b *builder) place(v view, shape ir.Shape) view {
	if placed, ok := v.layout.translate(v.Access, shape); ok {
		return view{v.tensor, placed}
	}
	return view{b.convert(v.tensor, v.dtype, plain), v.Access}
}

func (b *builder) formula(steps []core.Step, dtypes []ir.DType, inputs []view) formula {
	f := compileFormula(steps, dtypes, inputs)
	b.program.needs.registers = max(b.program.needs.registers, f.registers)
	b.program.needs.slots = max(b.program.needs.slots, f.slots+1)
	return f
}

func registerTypes(m core.Map, in []*tensor) []ir.DType {
	types := make([]ir.Type, len(in))
	for i, t := range in {
		types[i].DType = t.dtype
	}
	dtypes, _ := m.Registers(types) // inferring the node's types accepted them
	return dtypes
}

func (k *elementwise) divide() {
	last := len(k.shape) - 1
	rows, columns, widest := k.shape[last-1], k.shape[last], blockElements
	for _, v := range k.views {
		if v.Strides[last] > 1 && v.Strides[last-1] == 1 {
			widest = max(32, blockElements/rows) // a transpose uses whole cache lines only in both directions at once
		}
	}
	k.block.columns = min(columns, widest)
	k.block.rows = min(rows, blockElements/k.block.columns)
	k.down, k.across = ceilDiv(rows, k.block.rows), ceilDiv(columns, k.block.columns)
	k.blocks = k.shape[:last-1].Len() * k.down * k.across
	k.units = min(k.blocks, ceilDiv(k.shape.Len(), unitElements))
}

func (k *elementwise) do(w *worker, unit int) {
	last := len(k.shape) - 1
	for next, end := part(unit, k.units, k.blocks); next < end; next++ {
		block := next
		if k.short > 0 {
			block = next%k.short*(k.blocks/k.short) + next/k.short
		}
		outer, row, column := block, 0, 0
		if count := k.down * k.across; count > 1 {
			outer, row, column = block/count, block%count/k.across*k.block.rows, block%k.across*k.block.columns
		}
		for i := range k.views[1:] {
			w.registers[i] = k.views[i+1].matrix(offsetAt(outer, k.shape[:last-1], k.views[i+1].Strides), row, column)
		}
		out := k.views[0].matrix(offsetAt(outer, k.shape[:last-1], k.views[0].Strides), row, column)
		k.run(w, out, extent{min(k.block.rows, k.shape[last-1]-row), min(k.block.columns, k.shape[last]-column)})
	}
}

// matrix returns the part of a placed view's last two axes that starts at a row and a column.
func (v *view) matrix(offset, row, column int) matrix {
	last := len(v.Strides) - 1
	rowStride, columnStride := v.Strides[last-1], v.Strides[last]
	return matrix{v.data, v.Offset + offset + row*rowStride + column*columnStride, rowStride, columnStride}
}
