package arena_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/arena"
)

func TestContemporariesNeverShareMemory(t *testing.T) {
	block := rapid.Custom(func(t *rapid.T) arena.Block {
		first, life := rapid.IntRange(0, 150).Draw(t, "first"), rapid.IntRange(0, 100).Draw(t, "life")
		return arena.Block{Size: rapid.IntRange(0, 500).Draw(t, "size"), First: first, Last: first + life}
	})
	rapid.Check(t, func(t *rapid.T) {
		blocks := rapid.SliceOfN(block, 0, 60).Draw(t, "blocks")
		alignment := rapid.SampledFrom([]int{1, 8, 64}).Draw(t, "alignment")
		offsets, total := arena.Pack(blocks, alignment)
		sum := 0
		for i, a := range blocks {
			sum += arena.Align(a.Size, alignment)
			require.Zero(t, offsets[i]%alignment)
			require.LessOrEqual(t, offsets[i]+a.Size, total)
			for j, b := range blocks[:i] {
				together := max(a.First, b.First) <= min(a.Last, b.Last)
				overlap := max(offsets[i], offsets[j]) < min(offsets[i]+a.Size, offsets[j]+b.Size)
				require.False(t, together && overlap, "blocks %d and %d", j, i)
			}
		}
		require.LessOrEqual(t, total, sum)
	})
}

func TestAChainNeedsTwoBuffers(t *testing.T) {
	var chain []arena.Block
	for step := range 1000 {
		chain = append(chain, arena.Block{Size: 100, First: step, Last: step + 1})
	}
	_, total := arena.Pack(chain, 64)
	assert.Equal(t, 2*128, total)
}

func TestASmallBlockFillsAGap(t *testing.T) {
	offsets, total := arena.Pack([]arena.Block{{Size: 30, Last: 0}, {Size: 20, Last: 1}, {Size: 10, First: 1, Last: 1}}, 1)
	assert.Equal(t, []int{0, 30, 0}, offsets)
	assert.Equal(t, 50, total)
}
