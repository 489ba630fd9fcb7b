package kernel

import (
	"math/bits"

	"github.com/berth/berth/internal/cudriver"
	"github.com/berth/berth/ir"
)

const (
	warp         = 32
	pointerBytes = 8
)

// The methods here append arguments in the order of a kernel's parameters and of their structs' fields.

func launch(kernel string, blocks, threads int) *Launch {
	return &Launch{Kernel: kernel, args: make(cudriver.Args, 0, 512), Geometry: cudriver.Geometry{
		Grid:  cudriver.Dim{X: uint32(blocks)},
		Block: cudriver.Dim{X: uint32(threads)},
	}}
}

func (l *Launch) alone() []Launch { return []Launch{*l} }

func (l *Launch) buffers(buffers ...Buffer) *Launch {
	for _, buffer := range buffers {
		l.pointer(buffer, 0)
	}
	return l
}

func (l *Launch) pointer(buffer Buffer, offset int) *Launch {
	l.args = l.args.Int64(int64(offset))
	l.pointers = append(l.pointers, pointer{len(l.args) - pointerBytes, buffer})
	return l
}

// pointerIf appends a pointer, or else null.
func (l *Launch) pointerIf(present bool, buffer Buffer) *Launch {
	if present {
		return l.buffers(buffer)
	}
	l.args = l.args.Int64(0)
	return l
}

func (l *Launch) ints(values ...int) *Launch {
	for _, value := range values {
		l.args = l.args.Int32(int32(value))
	}
	return l
}

func (l *Launch) zeros(ints int) *Launch {
	l.args = append(l.args, make([]byte, 4*ints)...)
	return l
}

func (l *Launch) flag(value bool) *Launch {
	if value {
		return l.ints(1)
	}
	return l.ints(0)
}

func (l *Launch) float(value float64) *Launch {
	l.args = l.args.Float32(float32(value))
	return l
}

// endStruct pads a struct that holds a pointer.
func (l *Launch) endStruct() *Launch {
	l.args = l.args.Bytes(nil, pointerBytes)
	return l
}

const divisorInts = 3

// divisors appends a Divisor for each size. Nothing is divided by a size of zero, which stands as one.
func (l *Launch) divisors(sizes ...int) *Launch {
	for _, size := range sizes {
		size = max(size, 1)
		shift := bits.Len(uint(size - 1))
		l.ints(size, (1<<shift-size)<<32/size+1, shift)
	}
	return l
}

// walk is a shape with the strides of some operands along each of its axes, from the innermost out.
type walk struct {
	operands int
	sizes    []int
	strides  [][]int // by operand
}

// newWalk drops axes of size one, and merges those that continue each other in every operand.
func newWalk(shape ir.Shape, strides ...[]int) walk {
	w := walk{operands: max(len(strides), 1), strides: make([][]int, len(strides))}
	for axis := len(shape) - 1; axis >= 0 && len(strides) > 0; axis-- {
		switch {
		case shape[axis] == 1:
		case w.continuedBy(axis, strides):
			w.sizes[len(w.sizes)-1] *= shape[axis]
		default:
			w.sizes = append(w.sizes, shape[axis])
			for operand := range strides {
				w.strides[operand] = append(w.strides[operand], strides[operand][axis])
			}
		}
	}
	return w
}

func (w walk) continuedBy(axis int, strides [][]int) bool {
	last := len(w.sizes) - 1
	for operand := range strides {
		if last < 0 || strides[operand][axis] != w.strides[operand][last]*w.sizes[last] {
			return false
		}
	}
	return true
}

func (l *Launch) walk(w walk) *Launch {
	l.ints(len(w.sizes))
	for axis, size := range w.sizes {
		l.divisors(size)
		for _, strides := range w.strides {
			l.ints(strides[axis])
		}
	}
	return l.zeros((maxRank - len(w.sizes)) * (divisorInts + w.operands))
}

func ceilDiv(n, divisor int) int { return (n + divisor - 1) / divisor }

// ceilPower returns the least power of two that is at least n.
func ceilPower(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
