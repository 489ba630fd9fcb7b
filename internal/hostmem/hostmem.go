// Package hostmem allocates host memory whose size comes from a user's model.
package hostmem

import (
	"fmt"
	"unsafe"

	"github.com/dustin/go-humanize"
)

// Alignment is a cache line, which is also the widest vector.
const Alignment = 64

// Sizes below this are taken on trust, since asking the system costs more than they do.
const trusted = 1 << 28

// Alloc returns zeroed memory that is aligned for any datum type, and to a cache line unless it is small.
// It refuses more than the machine has, because the Go runtime would end the process instead.
func Alloc(size int) ([]byte, error) {
	if size < 0 || size > trusted && uint64(size) > physical() {
		return nil, fmt.Errorf("%s do not fit in this machine's memory", humanize.IBytes(uint64(size)))
	}
	if size <= 4*Alignment {
		words := make([]uint64, (size+7)/8)
		return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), size), nil
	}
	block := make([]byte, size+Alignment-1)
	skip := int(-uintptr(unsafe.Pointer(&block[0])) % Alignment)
	return block[skip : skip+size : skip+size], nil
}
