package core

import (
	"fmt"
	"slices"

	"github.com/berth/berth/ir"
)

// Access says how an op reads an input while it walks some shape: index (i, j, ...) of that shape
// reads element Offset + i×Strides[0] + j×Strides[1] + ... of the input, whatever the input's own
// shape. A stride of zero broadcasts, and a negative one reverses.
type Access struct {
	Strides []int
	Offset  int
}

// Dense returns the access that reads a tensor of this shape in order.
func Dense(shape ir.Shape) Access { return Access{Strides: shape.Strides()} }

// Broadcast returns the access that stretches a tensor of shape from over shape to, aligned at the last axis.
func Broadcast(from, to ir.Shape) Access {
	strides := make([]int, len(to))
	step := 1
	for back := 1; back <= len(from); back++ {
		if size := from[len(from)-back]; size != 1 {
			strides[len(to)-back] = step
			step *= size
		}
	}
	return Access{Strides: strides}
}

// BroadcastShapes returns the shape that all of shapes stretch to, by NumPy's rule.
func BroadcastShapes(shapes ...ir.Shape) (ir.Shape, error) {
	rank := 0
	for _, shape := range shapes {
		rank = max(rank, len(shape))
	}
	out := slices.Repeat(ir.Shape{1}, rank)
	for _, shape := range shapes {
		for i, size := range shape {
			axis := rank - len(shape) + i
			if out[axis] == 1 {
				out[axis] = size
			} else if size != 1 && size != out[axis] {
				return nil, fmt.Errorf("shapes %v do not broadcast", shapes)
			}
		}
	}
	return out, nil
}

// IsDense reports whether walking shape reads consecutive elements, starting at Offset.
func (a Access) IsDense(shape ir.Shape) bool {
	step := 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		if shape[axis] != 1 && a.Strides[axis] != step {
			return false
		}
		step *= shape[axis]
	}
	return true
}

// Len returns how many of the input's elements a walk over shape reads, not counting broadcast repeats.
func (a Access) Len(shape ir.Shape) int {
	n := 1
	for axis, size := range shape {
		if a.Strides[axis] != 0 || size == 0 {
			n *= size
		}
	}
	return n
}

// Reshape returns the access that reads, walking shape to, what a reads walking shape from.
// There is none when an axis of to spans axes of from that do not continue each other in memory.
func (a Access) Reshape(from, to ir.Shape) (Access, bool) {
	strides := make([]int, len(to))
	if from.Len() == 0 {
		return Access{Strides: strides}, true
	}
	// The unused part of the current run of elements has this many left, this far apart.
	left, step := 1, 0
	next := len(from) - 1
	for axis := len(to) - 1; axis >= 0; axis-- {
		for ; left%to[axis] != 0; next-- {
			switch {
			case from[next] == 1:
			case left == 1:
				left, step = from[next], a.Strides[next]
			case a.Strides[next] == left*step:
				left *= from[next]
			default:
				return Access{}, false
			}
		}
		if to[axis] != 1 {
			strides[axis] = step
			left, step = left/to[axis], step*to[axis]
		}
	}
	return Access{strides, a.Offset}, true
}

// check reports an access that leaves its input.
func (a Access) check(shape ir.Shape, input ir.Type) error {
	if err := shape.Check(); err != nil {
		return err
	}
	if len(a.Strides) != len(shape) {
		return fmt.Errorf("has %d strides for shape %v", len(a.Strides), shape)
	}
	if shape.Len() == 0 {
		return nil
	}
	length := input.Shape.Len()
	low, high := a.Offset, a.Offset
	inside := a.Offset >= 0 && a.Offset < length
	for axis, stride := range a.Strides {
		if steps := shape[axis] - 1; steps > 0 {
			inside = inside && stride <= length/steps && stride >= -length/steps
			low, high = low+min(stride*steps, 0), high+max(stride*steps, 0)
		}
	}
	if !inside || low < 0 || high >= length {
		return fmt.Errorf("strides %v from offset %d over %v reach outside %v", a.Strides, a.Offset, shape, input)
	}
	return nil
}
