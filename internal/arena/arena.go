// Package arena packs blocks of memory with known lifetimes into one allocation.
package arena

import (
	"cmp"
	"slices"
)

// Block needs Size bytes from step First to step Last, both included.
type Block struct{ Size, First, Last int }

// Blocks are filed under the spans of this many steps that they touch, so finding a block's
// contemporaries does not mean looking at every other block.
const spanSteps = 32

// Pack returns an offset for each block, a multiple of alignment, and the bytes that all need together.
// It places the largest blocks first, each in the lowest gap that holds it.
func Pack(blocks []Block, alignment int) (offsets []int, total int) {
	order, steps := make([]int, len(blocks)), 0
	for i, block := range blocks {
		order[i], steps = i, max(steps, block.Last+1)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(blocks[b].Size-blocks[a].Size, a-b) })

	offsets = make([]int, len(blocks))
	spans := make([][]int, steps/spanSteps+1)
	var neighbours []int
	for _, i := range order {
		block := blocks[i]
		if block.Size == 0 {
			break
		}
		neighbours = neighbours[:0]
		for span := block.First / spanSteps; span <= block.Last/spanSteps; span++ {
			for _, j := range spans[span] {
				// A pair is met in every span that it shares; count it where the overlap starts.
				start := max(block.First, blocks[j].First)
				if start <= min(block.Last, blocks[j].Last) && start/spanSteps == span {
					neighbours = append(neighbours, j)
				}
			}
			spans[span] = append(spans[span], i)
		}
		slices.SortFunc(neighbours, func(a, b int) int { return offsets[a] - offsets[b] })
		for _, j := range neighbours {
			if offsets[i]+block.Size <= offsets[j] {
				break
			}
			offsets[i] = max(offsets[i], Align(offsets[j]+blocks[j].Size, alignment))
		}
		total = max(total, Align(offsets[i]+block.Size, alignment))
	}
	return offsets, total
}

// Align rounds size up to a multiple of alignment.
func Align(size, alignment int) int { return (size + alignment - 1) / alignment * alignment }
