//go:build !linux

package hostmem

// physical is a fixed ceiling where the standard library cannot ask the system.
func physical() uint64 { return 256 << 30 }
