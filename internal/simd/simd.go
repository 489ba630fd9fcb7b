// Package simd has the innermost float32 loops, once for each instruction set.
package simd

// The instruction sets.
const (
	AVX512   = "avx512"
	AVX2     = "avx2"
	Portable = "portable"
)

// Kernels is the loops of one instruction set.
type Kernels struct{ Name string }

// Choose returns the best kernels that this processor runs.
func Choose(string) (*Kernels, error) { return &Kernels{Name: Portable}, nil }
