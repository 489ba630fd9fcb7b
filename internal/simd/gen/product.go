package main

import (
	"fmt"
)

func (e *emitter) products() {
	for rows := 1; rows <= tileRows; rows++ {
		for vectors := 1; vectors <= e.tileVectors; vectors++ {
			name, slot := fmt.Sprintf("Tiles%dx%d", rows, vectors), fmt.Sprintf("tiles[%d][%d]", rows-1, vectors-1)
			e.function(name, "Product", slot, func(e *emitter) { e.multiplyTiles(rows, vectors) })
		}
	}
}

// multiplyTiles computes Product.tiles tiles of rows by vectors, and advances Product.row and Product.Ahead.
func (e *emitter) multiplyTiles(rows, vectors int) {
	top := e.here("tile")
	e.prefetchRows("Out", rows, vectors)
	e.ifSet(e.finishField("Residual"), func() { e.prefetchRows("Residual", rows, vectors) })
	sums := e.newSums(rows, vectors, e.zero)
	e.accumulate(sums, e.rowAddresses(rows))

	t := tile{sums: sums, row: e.integer(e.field("row")), partial: true}
	e.setTail(e.field("tail"))
	e.ifTrue(e.field("Accumulate"), func() { e.overTile(t, "Out", e.addFrom) })
	e.addBias(t)
	e.ifSet(e.finishField("Residual"), func() { e.overTile(t, "Residual", e.addFrom) })
	e.clampTile(t)
	if e.wide() {
		e.storeTile(t)
	} else {
		// AVX2's masked store is slow on AMD's processors.
		e.CMPQ(e.field("tail"), immediate(e.lanes))
		e.unless(e.JEQ, func() { e.storeTile(t) })
		t.partial = false
		e.CMPQ(e.field("tail"), immediate(e.lanes))
		e.unless(e.JNE, func() { e.storeTile(t) })
	}
	e.ADDQ(immediate(rows), e.field("row"))
	e.DECQ(e.field("tiles"))
	e.JNE(top)
}

// prefetchRows asks for the tile's part of a matrix, which is then in the cache when the sums are done.
func (e *emitter) prefetchRows(matrix string, rows, vectors int) {
	stride := e.finishField(matrix + "Stride")
	row, step := e.address(e.finishField(matrix), e.integer(e.field("row")), stride), e.inBytes(stride)
	e.times("prefetch", immediate(rows), func() {
		for offset := 0; offset < vectors*e.bytes(); offset += cacheLine {
			e.PREFETCHT0(at(row).Offset(offset))
		}
		e.ADDQ(step, row)
	})
}

// rowAddresses returns where each of the tile's rows of A starts.
func (e *emitter) rowAddresses(rows int) []integer {
	first, stride := e.integer(e.field("row")), e.integer(e.field("AStride"))
	offsets := []integer{e.integer(first)}
	e.IMULQ(stride, offsets[0])
	for i := 1; i < rows; i++ {
		offsets = append(offsets, e.GP64())
		e.LEAQ(indexed(offsets[i-1], stride), offsets[i])
	}
	e.ifSet(e.field("RowOffsets"), func() {
		table := e.integer(e.field("RowOffsets"))
		for i, offset := range offsets {
			e.MOVQ(memory{Base: table, Index: first, Scale: 8, Disp: 8 * i}, offset)
		}
	})
	base := e.integer(e.field("A"))
	for _, offset := range offsets {
		e.LEAQ(memory{Base: base, Index: offset, Scale: floatSize}, offset)
	}
	return offsets
}

// accumulate adds to sums the products over all segments, two steps of the depth at a time.
func (e *emitter) accumulate(sums [][]vector, rows []integer) {
	b, ahead, aheadStep := e.integer(e.field("B")), e.integer(e.field("Ahead")), e.integer(e.field("aheadStep"))
	steps := func(k integer, count int) {
		width := len(sums[0]) * e.bytes()
		for step := range count {
			if step == 0 || e.wide() {
				e.PREFETCHT1(at(ahead))
			}
			e.ADDQ(aheadStep, ahead)
			var weights []vector
			for j := range sums[0] {
				weights = append(weights, e.load(at(b).Offset(step*width+j*e.bytes()), false))
			}
			for i, row := range rows {
				a := e.broadcast(memory{Base: row, Index: k, Scale: floatSize, Disp: step * floatSize})
				for j, weight := range weights {
					e.VFMADD231PS(weight, a, sums[i][j])
				}
			}
		}
		e.ADDQ(immediate(count*width), b)
	}
	e.each("segment", e.field("Segments"), func(segment integer) {
		k, last := e.integer(e.field("SegmentOffsets")), e.integer(e.field("Depth"))
		e.MOVQ(memory{Base: k, Index: segment, Scale: 8}, k)
		e.LEAQ(indexed(k, last).Offset(-1), last)
		e.CMPQ(k, last)
		e.unless(e.JGE, func() {
			top := e.here("depth")
			steps(k, 2)
			e.ADDQ(immediate(2), k)
			e.CMPQ(k, last)
			e.JLT(top)
		})
		e.unless(e.JGT, func() { steps(k, 1) })
	})
	e.MOVQ(ahead, e.field("Ahead"))
}
