package kernel

import (
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// lines are the sets of a tensor's elements that differ only on some adjacent axes.
type lines struct{ count, length, stride int }

func linesOf(shape ir.Shape, from, to int) lines {
	stride := shape[to:].Len()
	return lines{shape[:from].Len() * stride, shape[from:to].Len(), stride}
}

const (
	lineThreads, maxLineThreads = 128, 1024
	elementsPerThread           = 4
	// With this many lines side by side in memory, a thread for each reads in long runs and fills the device.
	manyLines = 16 << 10
)

// threads returns how many threads share a line.
func (s lines) threads() int {
	if s.stride >= warp && s.count >= manyLines {
		return 1
	}
	return min(ceilPower(ceilDiv(s.length, elementsPerThread)), maxLineThreads)
}

// launch gives each line the stated number of threads.
func (s lines) launch(kernel string, threads int) *Launch {
	together := 1
	if threads <= warp {
		together = lineThreads / threads
	}
	l := launch(kernel, ceilDiv(s.count, together), threads)
	l.Geometry.Block.Y = uint32(together)
	return l
}

func (l *Launch) lines(s lines) *Launch { return l.ints(s.count, s.length).divisors(s.stride) }

// alongLines returns the plan of launches in which no line is shared between blocks.
func (o operands) alongLines(file, definitions string, launches ...Launch) Plan {
	return Plan{
		Family:      FamilyReduce,
		Utilization: min(float64(launches[0].Geometry.Grid.X)/multiprocessors, 1),
		Module:      Module{"reducers lines " + file, defineElement(o.in[0].DType) + definitions},
		Launches:    launches,
	}
}

func defineReducer(kind core.ReduceKind) string {
	return "#define Reducer Reduce" + kind.String() + "\n"
}

func (o operands) reduce(op core.Reduce) Plan {
	s := linesOf(o.in[0].Shape, op.From, op.To)
	return o.alongLines("reduce", defineReducer(op.Kind), *s.launch("reduce", s.threads()).buffers(o.output(0), 0).lines(s))
}

func (o operands) softmax(op core.Softmax) Plan {
	s := linesOf(o.in[0].Shape, op.Axis, op.Axis+1)
	return o.alongLines("softmax", "", *s.launch("softmax", s.threads()).buffers(o.output(0), 0).lines(s).flag(op.Log))
}

func (o operands) norm(op core.Norm) Plan {
	f, s := o.epilogue(op.Epilogue), linesOf(o.in[0].Shape, op.Axis, len(o.in[0].Shape))
	return o.alongLines("output norm", f.definitions(),
		*s.launch("normalize", s.threads()).output(f).buffers(0).lines(s).float(op.Epsilon).flag(op.Center))
}

func (o operands) cumSum(op core.CumSum) Plan {
	s := linesOf(o.in[0].Shape, op.Axis, op.Axis+1)
	return o.alongLines("cumsum", "",
		*s.launch("cumsum", s.threads()).buffers(o.output(0), 0).lines(s).flag(op.Exclusive).flag(op.Reverse))
}

func (o operands) topK(op core.TopK) Plan {
	s := linesOf(o.in[0].Shape, op.Axis, op.Axis+1)
	if op.K == 0 {
		s.count = 0
	}
	results := lines{count: s.count * op.K, length: op.K}
	plan := o.alongLines("topk", "",
		*s.launch("topk_select", s.threads()).buffers(Scratch, 0).lines(s).ints(op.K).flag(op.Smallest),
		*results.launch("topk_order", min(results.threads(), warp)).buffers(o.output(0), o.output(1), Scratch, 0).
			lines(s).divisors(op.K).flag(op.Smallest))
	plan.Scratch = 4 * results.count
	plan.Utilization /= selectionPasses
	return plan
}

// Selection passes over a line about this often, until the bits that it has settled tell the best k from the rest.
const selectionPasses = 24
