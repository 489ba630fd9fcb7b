package cpu

import (
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// layout is the order of a tensor's elements in memory. The zero value is plain, row-major order. In any other,
// elements whose plain order is [images, channels, pixels] are stored as [images, pixels, channels].
//
// A layout is defined on the flat index, so it is unaffected by reshaping.
type layout struct{ channels, pixels int }

var plain layout

func channelsLast(channels, pixels int) layout {
	if channels <= 1 || pixels <= 1 {
		return plain
	}
	return layout{channels, pixels}
}

// imageLayout returns channels-last for a shape [batch, channels, spatial...].
func imageLayout(shape ir.Shape) layout { return channelsLast(shape[1], shape[2:].Len()) }

// digit is one of the three parts of a flat index.
type digit int

const (
	imageDigit digit = iota
	channelDigit
	pixelDigit
)

// digitOf returns the part of the flat index that a stride moves, and by how much it moves it.
func (l layout) digitOf(stride int) (d digit, step int, exact bool) {
	switch size, image := max(stride, -stride), l.channels*l.pixels; {
	case size >= image:
		return imageDigit, stride / image, stride%image == 0
	case size >= l.pixels:
		return channelDigit, stride / l.pixels, stride%l.pixels == 0
	}
	return pixelDigit, stride, true
}

// translate returns the access that finds in this layout what a finds in the plain one.
// There is none if walking an axis carries from one digit into the next.
func (l layout) translate(a core.Access, shape ir.Shape) (core.Access, bool) {
	if l == plain {
		return a, true
	}
	places := [...]int{imageDigit: l.channels * l.pixels, channelDigit: 1, pixelDigit: l.channels}
	start := [...]int{a.Offset / places[imageDigit], a.Offset / l.pixels % l.channels, a.Offset % l.pixels}
	low, high := start, start
	moved := core.Access{Strides: make([]int, len(shape))}
	for axis, stride := range a.Strides {
		if shape[axis] == 1 {
			continue
		}
		d, step, exact := l.digitOf(stride)
		if !exact {
			return core.Access{}, false
		}
		reach := step * (shape[axis] - 1)
		low[d], high[d] = low[d]+min(reach, 0), high[d]+max(reach, 0)
		moved.Strides[axis] = step * places[d]
	}
	for d, position := range start {
		moved.Offset += position * places[d]
	}
	return moved, slices.Min(low[:]) >= 0 && high[channelDigit] < l.channels && high[pixelDigit] < l.pixels
}

// cut finds an axis along which a crosses from one digit into the next, and the size of its part in the lower one.
func (l layout) cut(a core.Access, shape ir.Shape) (axis, inner int, found bool) {
	if l == plain {
		return 0, 0, false
	}
	for axis, stride := range a.Strides {
		for _, border := range [...]int{l.pixels, l.channels * l.pixels} {
			if stride <= 0 || border%stride != 0 {
				continue
			}
			if inner := border / stride; inner > 1 && inner < shape[axis] && shape[axis]%inner == 0 {
				return axis, inner, true
			}
		}
	}
	return 0, 0, false
}

// following returns the layout in which a result of this shape keeps the channels of its operand adjacent,
// when it reads that operand through a. It is plain if the result's axes are not in the order of an image's.
func (l layout) following(a core.Access, shape ir.Shape) layout {
	if l == plain {
		return plain
	}
	sizes, current := [...]int{1, 1, 1}, imageDigit
	for axis, size := range shape {
		if stride := a.Strides[axis]; size > 1 && stride != 0 {
			d, _, _ := l.digitOf(stride)
			if d < current {
				return plain
			}
			current = d
		} else if current == channelDigit && size > 1 {
			current = pixelDigit // as when an image is enlarged
		}
		sizes[current] *= size
	}
	return channelsLast(sizes[channelDigit], sizes[pixelDigit])
}

// channelsToEnd returns values for the axes [batch, channels, spatial...] in the order of their memory.
func channelsToEnd(values []int) []int { return slices.Concat(values[:1], values[2:], values[1:2]) }

// isImage reports whether l keeps v's channels last.
func isImage(v *ir.Value, l layout) bool {
	return l != plain && len(v.Shape) > 2 && l == imageLayout(v.Shape)
}
