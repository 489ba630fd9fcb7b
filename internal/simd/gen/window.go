package main

import (
	"math"
	"slices"
)

// windowKind is what becomes of the taps of a window.
type windowKind int

const (
	weighted windowKind = iota
	summed
	maximum
)

func (e *emitter) windows() {
	emit := func(name string, kind windowKind, pixelCounts ...int) {
		e.function(name, "Window", name, func(e *emitter) {
			pixel := e.zeroInteger()
			for _, pixels := range pixelCounts {
				e.strides("pixels", pixel, pixels, e.field("Pixels"), func() { e.windowChannels(kind, pixel, pixels) })
			}
		})
	}
	emit("Depthwise", weighted, 4, 3, 2, 1)
	emit("WindowSum", summed, 2, 1)
	emit("WindowMax", maximum, 2, 1)
}

// windowChannels covers the channels of some pixels with ever narrower tiles.
func (e *emitter) windowChannels(kind windowKind, pixel integer, pixels int) {
	channel := e.zeroInteger()
	widest := e.tileVectors
	if kind == weighted && pixels <= 2 { // as at an image's edges, where narrow tiles would wait for their few sums
		widest = 8 / pixels
	}
	for vectors := widest; vectors > 0; vectors /= 2 {
		e.strides("channels", channel, vectors*e.lanes, e.field("Channels"), func() {
			e.windowTile(kind, pixel, channel, pixels, vectors, false)
		})
	}
	e.CMPQ(channel, e.field("Channels"))
	e.unless(e.JGE, func() {
		e.setTail(e.field("Channels"))
		e.windowTile(kind, pixel, channel, pixels, 1, true)
	})
}

func (e *emitter) windowTile(kind windowKind, pixel, channel integer, pixels, vectors int, partial bool) {
	start := e.zero
	if kind == maximum {
		start = func() vector { return e.copy(e.constant(math.Inf(-1))) }
	}
	sums := e.newSums(pixels, vectors, start)
	e.overTaps(kind, pixel, channel, pixels, func(taps []memory, weights memory) {
		for j := range vectors {
			var weight vector
			if kind == weighted {
				weight = e.load(weights.Offset(j*e.bytes()), partial)
			}
			for i, tap := range taps {
				switch sum, tap := sums[i][j], tap.Offset(j*e.bytes()); kind {
				case weighted:
					e.VFMADD231PS(e.source(tap, partial), weight, sum)
				case summed:
					e.VADDPS(e.source(tap, partial), sum, sum)
				case maximum:
					e.VMOVAPS(e.max(sum, e.load(tap, partial)), sum)
				}
			}
		}
	})
	t := tile{sums, pixel, e.inBytes(channel), partial}
	switch kind {
	case weighted:
		e.addBias(t)
		e.clampTile(t)
	case summed:
		scale := e.broadcast(e.field("Scale"))
		for _, sum := range slices.Concat(sums...) {
			e.VMULPS(scale, sum, sum)
		}
	}
	e.storeTile(t)
}

// overTaps emits the loops over a window. Body gets the address of each pixel's tap, and of its weights.
func (e *emitter) overTaps(kind windowKind, pixel, channel integer, pixels int, body func([]memory, memory)) {
	advance := func(pointer integer, floats integer) {
		e.LEAQ(memory{Base: pointer, Index: floats, Scale: floatSize}, pointer)
	}
	row, weightRow := e.address(e.field("In"), pixel, e.field("PixelStride")), e.integer(e.field("Weights"))
	advance(row, channel)
	advance(weightRow, channel)
	step, threeSteps := e.inBytes(e.field("PixelStride")), e.GP64()
	if pixels > 3 {
		e.LEAQ(memory{Base: step, Index: step, Scale: 2}, threeSteps)
	}
	e.times("tapRow", e.field("TapRows"), func() {
		tap, weights := e.integer(row), e.integer(weightRow)
		taps := []memory{at(tap), indexed(tap, step), {Base: tap, Index: step, Scale: 2}, indexed(tap, threeSteps)}
		e.times("tap", e.field("TapColumns"), func() {
			body(taps[:pixels], at(weights))
			advance(tap, e.integer(e.field("ColumnStride")))
			if kind == weighted {
				advance(weights, e.integer(e.field("Channels")))
			}
		})
		advance(row, e.integer(e.field("RowStride")))
		if kind == weighted {
			advance(weightRow, e.integer(e.field("WeightRowStride")))
		}
	})
}
