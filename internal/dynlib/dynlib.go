// Package dynlib opens shared libraries and calls their C functions without cgo.
//
// It is the only package that knows whether this build can do so: with the nocuda tag, and on systems other
// than 64-bit Linux, [Open] fails with [ErrUnsupported] and purego is not linked.
package dynlib

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"
)

// ErrUnsupported reports a build that cannot load libraries.
var ErrUnsupported = errors.New("this build has no CUDA support")

// frame holds the arguments of one call, as many as purego passes.
type frame [32]uintptr

// Library is an open shared library. It stays loaded until the process ends.
type Library struct {
	name    string
	handle  uintptr
	missing error
	frames  sync.Pool
}

// Open loads the library at a path, or finds a bare file name on the loader's path.
func Open(name string) (*Library, error) {
	handle, err := open(name)
	if err != nil {
		return nil, err
	}
	return &Library{name: name, handle: handle, frames: sync.Pool{New: func() any { return new(frame) }}}, nil
}

// Bind returns the first of the named functions that the library exports. If it has none, Err says so.
func (l *Library) Bind(names ...string) Func {
	for _, name := range names {
		if address := lookup(l.handle, name); address != 0 {
			return Func{Name: name, address: address, frames: &l.frames}
		}
	}
	if l.missing == nil {
		l.missing = fmt.Errorf("%s has no function %s", l.name, names[0])
	}
	return Func{}
}

// Err names the first function that Bind did not find.
func (l *Library) Err() error { return l.missing }

// Path returns the file that the loader chose, or failing that the name given to Open.
func (l *Library) Path() string {
	const linkMapRequest = 2 // RTLD_DI_LINKMAP
	var linkMap *struct {
		base uintptr
		name *byte
	}
	dlinfo := Func{address: lookup(0, "dlinfo")}
	if dlinfo.address == 0 || dlinfo.Call(l.handle, linkMapRequest, uintptr(unsafe.Pointer(&linkMap))) != 0 {
		return l.name
	}
	return GoString(linkMap.name)
}

// Func is a C function that takes integers and pointers and returns a 32-bit status.
type Func struct {
	Name    string
	address uintptr
	frames  *sync.Pool
}

// Call calls the function. A Go pointer must be converted to uintptr in the argument list itself.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) int32 { return int32(call(f.address, args)) }

// CallNoAlloc is Call without its allocation. It keeps nothing alive, so no argument may point to a Go stack.
func (f Func) CallNoAlloc(args ...uintptr) int32 {
	reused := f.frames.Get().(*frame)
	status := call(f.address, reused[:copy(reused[:], args)])
	f.frames.Put(reused)
	return int32(status)
}

// CString returns text with a terminating zero.
func CString(text string) *byte { return &append([]byte(text), 0)[0] }

// GoString copies zero-terminated text.
func GoString(text *byte) string {
	length := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(text, length))
}
