//go:build unix

package mapped

import "golang.org/x/sys/unix"

// evict is only advice, so a refusal changes nothing.
func evict(pages []byte) { _ = unix.Madvise(pages, unix.MADV_DONTNEED) }
