//go:build !linux || !(amd64 || arm64) || nocuda

package dynlib

import (
	"fmt"
	"runtime"
)

func open(string) (uintptr, error) {
	if runtime.GOOS == "linux" && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64") {
		return 0, fmt.Errorf("%w: it was made with the nocuda tag", ErrUnsupported)
	}
	return 0, fmt.Errorf("%w: CUDA needs 64-bit Linux, not %s/%s", ErrUnsupported, runtime.GOOS, runtime.GOARCH)
}

// Nothing opens, so nothing reaches these.

func lookup(uintptr, string) uintptr { return 0 }

func call(uintptr, []uintptr) uintptr { return 0 }
