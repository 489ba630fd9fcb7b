package kernel

import (
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

const (
	moveThreads = 256
	widestUnit  = 16
	maxParts    = 16
)

// MaxTransfers is the most copies that one [Transfer] makes.
const MaxTransfers = 32

func moves(launches ...Launch) Plan {
	return Plan{Family: FamilyCopy, Module: Module{files: "move"}, Launches: launches}
}

func move(kernel string, units, threads int) *Launch {
	return launch(kernel, ceilDiv(units, threads), threads)
}

// Idle returns the plan of a kernel that does nothing.
func Idle() Plan { return moves(*launch("idle", 1, warp)) }

// unitOf returns the widest unit that divides every one of some sizes in bytes.
func unitOf(sizes ...int) int {
	all := widestUnit
	for _, size := range sizes {
		all |= size
	}
	return all & -all
}

// Transfer returns the plan of copies of these sizes in bytes, none of them zero.
// Copy i goes from Buffer i to Buffer len(sizes)+i.
func Transfer(sizes []int) Plan {
	l := move("transfer", ceilDiv(slices.Max(sizes), widestUnit), moveThreads)
	l.Geometry.Grid.Y = uint32(len(sizes))
	for i, size := range sizes {
		l.buffers(Buffer(len(sizes)+i), Buffer(i))
		l.args = l.args.Int64(int64(size))
	}
	return moves(*l.zeros(6 * (MaxTransfers - len(sizes))))
}

func (o operands) concat(op core.Concat) []variant {
	return byThreads("concat", moveThreads, func(threads int) Plan { return o.concatBy(op, threads) })
}

func (o operands) concatBy(op core.Concat, threads int) Plan {
	widths := make([]int, len(o.in))
	for i, t := range o.in {
		widths[i] = t.Shape[op.Axis:].Len() * t.DType.Size()
	}
	out, unit, plan := o.out[0], unitOf(widths...), moves()
	rows, pitch := out.Shape[:op.Axis].Len(), out.Shape[op.Axis:].Len()*out.DType.Size()/unit
	for first, done := 0, 0; first < len(widths); first += maxParts {
		parts, joined := widths[first:min(first+maxParts, len(widths))], 0
		l := move("concat", 0, threads).pointer(o.output(0), done*unit)
		for i, width := range parts {
			l.buffers(Buffer(first+i)).ints(joined, width/unit)
			joined += width / unit
		}
		l.zeros(4*(maxParts-len(parts))).divisors(joined).ints(pitch, rows*joined, unit)
		l.Geometry.Grid.X = uint32(ceilDiv(rows*joined, threads))
		plan.Launches, done = append(plan.Launches, *l), done+joined
	}
	return plan
}

func (o operands) pad(op core.Pad) []variant {
	out := o.out[0]
	return byThreads("pad", moveThreads, func(threads int) Plan {
		l := move("pad", out.Shape.Len(), threads).buffers(o.output(0), 0, 1).ints(len(out.Shape))
		for axis, size := range slices.Backward(out.Shape) {
			l.divisors(size).ints(op.Before[axis], o.in[0].Shape[axis])
		}
		return moves(*l.zeros((divisorInts+2)*(maxRank-len(out.Shape))).ints(out.Shape.Len(), out.DType.Size()))
	})
}

// gathering is any of the gathers, counted in units. It walks a shape over the data and the indices, and the
// indices there choose along some more axes of the data.
type gathering struct {
	shape          ir.Shape
	data, indices  []int
	sizes, strides []int // of the chosen axes
	unit           int
}

func (o operands) gathers(g gathering) []variant {
	return byThreads("gather", moveThreads, func(threads int) Plan {
		l := move("gather", g.shape.Len(), threads).buffers(o.output(0), 0, 1, Fault)
		l.walk(newWalk(g.shape, g.data, g.indices)).ints(len(g.sizes))
		for axis, size := range g.sizes {
			l.ints(size, g.strides[axis])
		}
		plan := moves(*l.zeros(2*(maxRank-len(g.sizes))).ints(g.shape.Len(), g.unit, o.in[1].DType.Size()))
		plan.Faults = true
		return plan
	})
}

// slice returns the units in a slice of the data from an axis on, and their size.
func (o operands) slice(axis int) (units, unit int) {
	bytes := o.in[0].Shape[axis:].Len() * o.in[0].DType.Size()
	return bytes / unitOf(bytes), unitOf(bytes)
}

func (o operands) gather(op core.Gather) []variant {
	data := o.in[0].Shape
	slice, unit := o.slice(op.Axis + 1)
	return o.gathers(gathering{
		shape: ir.Shape{data[:op.Axis].Len(), o.in[1].Shape.Len(), slice},
		data:  []int{data[op.Axis] * slice, 0, 1}, indices: []int{0, 1, 0},
		sizes: data[op.Axis : op.Axis+1], strides: []int{slice}, unit: unit,
	})
}

func (o operands) gatherElements(op core.GatherElements) []variant {
	data, indices := o.in[0].Shape, o.in[1].Shape
	return o.gathers(gathering{
		shape: indices, data: ir.Shape(data.Strides()).With(op.Axis, 0), indices: indices.Strides(),
		sizes: data[op.Axis : op.Axis+1], strides: data.Strides()[op.Axis:], unit: o.in[0].DType.Size(),
	})
}

func (o operands) gatherND(op core.GatherND) []variant {
	data, indices := o.in[0].Shape, o.in[1].Shape
	last := len(indices) - 1
	chosen, perBatch := data[op.BatchDims:][:indices[last]], indices[op.BatchDims:last].Len()
	slice, unit := o.slice(op.BatchDims + len(chosen))
	return o.gathers(gathering{
		shape: ir.Shape{data[:op.BatchDims].Len(), perBatch, slice},
		data:  []int{chosen.Len() * slice, 0, 1}, indices: []int{perBatch * len(chosen), len(chosen), 0},
		sizes: chosen, strides: slices.Concat(chosen, ir.Shape{slice}).Strides(), unit: unit,
	})
}
