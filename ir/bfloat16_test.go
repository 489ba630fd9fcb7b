package ir_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/ir"
)

func TestBF16RoundsToNearestEven(t *testing.T) {
	for bits, want := range map[uint32]ir.BF16{
		0x3f807fff: 0x3f80, 0x3f808001: 0x3f81, // either side of a tie
		0x3f808000: 0x3f80, 0xbf818000: 0xbf82, // ties
		0x7f7fffff: 0x7f80, 0x7f800001: 0x7fc0, 0xffffffff: 0xffff, // overflow, and NaNs
	} {
		assert.Equal(t, want, ir.ToBF16(math.Float32frombits(bits)), "%#x", bits)
	}
	assert.Equal(t, float32(-1.5), ir.BF16(0xbfc0).Float32())
}
