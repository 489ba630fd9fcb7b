//go:build linux && (amd64 || arm64) && !nocuda

package dynlib

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func open(name string) (uintptr, error) {
	// The reason for a failure is kept by the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func lookup(library uintptr, name string) uintptr {
	address, _ := purego.Dlsym(library, name) // The only failure is absence, and the address is then zero.
	return address
}

func call(function uintptr, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
