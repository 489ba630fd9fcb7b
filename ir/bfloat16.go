package ir

import "math"

// BF16 holds one element of type [BFloat16]: the upper half of a float32.
type BF16 uint16

// ToBF16 rounds f to the nearest bfloat16, and a tie to the even one.
func ToBF16(f float32) BF16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BF16(bits>>16 | 0x40) // rounding could turn it into an infinity
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns b's exact value.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
