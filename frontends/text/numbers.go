package text

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"github.com/berth/berth/ir"
)

// An element is handled as its bits, in the low bytes of a uint64.

func bitsAt(data []byte, i, size int) uint64 {
	var bytes [8]byte
	copy(bytes[:size], data[i*size:])
	return binary.LittleEndian.Uint64(bytes[:])
}

func appendBits(data []byte, bits uint64, size int) []byte {
	return binary.LittleEndian.AppendUint64(data, bits)[:len(data)+size]
}

func isSigned(dtype ir.DType) bool { return dtype >= ir.Int8 && dtype <= ir.Int64 }

func floatBits(dtype ir.DType, x float64) uint64 {
	single := float32(x)
	if math.IsNaN(x) {
		single = math.Float32frombits(0x7fc00000) // the same on every platform
	}
	switch dtype {
	case ir.Float32:
		return uint64(math.Float32bits(single))
	case ir.Float16:
		return uint64(float16.Fromfloat32(single))
	case ir.BFloat16:
		return uint64(ir.ToBF16(single))
	}
	return math.Float64bits(x)
}

func floatValue(dtype ir.DType, bits uint64) float64 {
	switch dtype {
	case ir.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case ir.Float16:
		return float64(float16.Float16(bits).Float32())
	case ir.BFloat16:
		return float64(ir.BF16(bits).Float32())
	}
	return math.Float64frombits(bits)
}

// formatElement gives the shortest text that parses to the same bits.
func formatElement(dtype ir.DType, bits uint64) string {
	switch unused := 64 - 8*dtype.Size(); {
	case dtype == ir.Bool:
		return strconv.FormatBool(bits != 0)
	case isSigned(dtype):
		return strconv.FormatInt(int64(bits<<unused)>>unused, 10)
	case dtype.IsInteger():
		return strconv.FormatUint(bits, 10)
	}
	x := floatValue(dtype, bits)
	switch {
	case math.IsNaN(x) && bits != floatBits(dtype, math.NaN()):
		return fmt.Sprintf("%#x", bits)
	case math.IsNaN(x) || math.IsInf(x, 0):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(x), "+"))
	case dtype.Size() > 2:
		return strconv.FormatFloat(x, 'g', -1, 8*dtype.Size())
	}
	for digits := 0; ; digits++ {
		if near, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', digits, 32), 32); floatBits(dtype, near) == bits {
			return strconv.FormatFloat(near, 'g', -1, 32)
		}
	}
}

func parseElement(dtype ir.DType, text string) (uint64, error) {
	switch width := 8 * dtype.Size(); {
	case dtype == ir.Bool:
		if truth, err := strconv.ParseBool(strings.ToLower(text)); !truth {
			return 0, err
		}
		return 1, nil
	case isSigned(dtype):
		n, err := strconv.ParseInt(text, 10, width)
		return uint64(n), err
	case dtype.IsInteger():
		return strconv.ParseUint(text, 10, width)
	case strings.HasPrefix(text, "0x"):
		return strconv.ParseUint(text[2:], 16, width)
	default:
		x, err := strconv.ParseFloat(text, max(width, 32))
		bits := floatBits(dtype, x)
		if !math.IsInf(x, 0) && math.IsInf(floatValue(dtype, bits), 0) {
			err = strconv.ErrRange
		}
		return bits, err
	}
}

// element takes one element and returns its bits.
func (p *parser) element(dtype ir.DType) uint64 {
	bits, err := parseElement(dtype, p.token.text)
	if errors.Is(err, strconv.ErrRange) {
		p.failAt(p.token, "%v is out of range for %v", p.token, dtype)
	}
	if err != nil || p.token.kind != word {
		p.expected("a value of type " + dtype.String())
	}
	p.take()
	return bits
}

func (p *parser) float() float64 { return math.Float64frombits(p.element(ir.Float64)) }

func formatFloat(x float64) string { return formatElement(ir.Float64, math.Float64bits(x)) }
