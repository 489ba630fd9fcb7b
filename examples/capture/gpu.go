//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
)

// gpu stands for the CUDA bindings that a program already has, whether through cgo or not.
type gpu struct {
	driver                          library
	context, stream, module, kernel uintptr
	counts                          *[6]int32 // pinned, so that both the host and the kernel reach it
}

// library keeps the first error, after which calls do nothing.
type library struct {
	handle uintptr
	err    error
}

func open(name string) library {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW)
	return library{handle, err}
}

//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) {
	var function uintptr
	if l.err == nil {
		function, l.err = purego.Dlsym(l.handle, name)
	}
	if l.err == nil {
		if status, _, _ := purego.SyscallN(function, args...); int32(status) != 0 {
			l.err = fmt.Errorf("%s returned %d", name, int32(status))
		}
	}
}

func cString(text string) unsafe.Pointer { return unsafe.Pointer(unsafe.StringData(text + "\x00")) }

func openGPU(source, kernel string) (*gpu, error) {
	const capabilityMajor, capabilityMinor, nonBlocking, mapped = 75, 76, 1, 2
	g := &gpu{driver: open("libcuda.so.1")}
	d := &g.driver
	var version, major, minor int32
	d.call("cuInit", 0)
	d.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version)))
	d.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&major)), capabilityMajor, 0)
	d.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&minor)), capabilityMinor, 0)
	if d.err != nil {
		return nil, d.err
	}
	cubin, err := compile(source, version/1000, 10*major+minor)
	if err != nil {
		return nil, err
	}

	runtime.LockOSThread() // The current context belongs to a thread.
	defer runtime.UnlockOSThread()
	d.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&g.context)), 0)
	d.call("cuCtxPushCurrent_v2", g.context)
	d.call("cuStreamCreate", uintptr(unsafe.Pointer(&g.stream)), nonBlocking)
	d.call("cuModuleLoadData", uintptr(unsafe.Pointer(&g.module)), uintptr(unsafe.Pointer(&cubin[0])))
	d.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&g.kernel)), g.module, uintptr(cString(kernel)))
	d.call("cuMemHostAlloc", uintptr(unsafe.Pointer(&g.counts)), unsafe.Sizeof(*g.counts), mapped)
	d.call("cuCtxPopCurrent_v2", 0)
	if d.err != nil {
		return nil, d.err
	}
	clear(g.counts[:])
	return g, nil
}

func compile(source string, driverMajor, architecture int32) ([]byte, error) {
	nvrtc := open(fmt.Sprint("libnvrtc.so.", driverMajor))
	if nvrtc.err != nil {
		nvrtc = open("libnvrtc.so.12") // Every later driver runs its output too.
	}
	var program, size uintptr
	option := cString(fmt.Sprint("--gpu-architecture=sm_", architecture))
	nvrtc.call("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)), uintptr(cString(source)), 0, 0, 0, 0)
	nvrtc.call("nvrtcCompileProgram", program, 1, uintptr(unsafe.Pointer(&option)))
	nvrtc.call("nvrtcGetCUBINSize", program, uintptr(unsafe.Pointer(&size)))
	cubin := make([]byte, size+1)
	nvrtc.call("nvrtcGetCUBIN", program, uintptr(unsafe.Pointer(&cubin[0])))
	nvrtc.call("nvrtcDestroyProgram", uintptr(unsafe.Pointer(&program)))
	return cubin, nvrtc.err
}

// launch needs the context to be current, as it is in a recording function.
func (g *gpu) launch(stream uintptr, length int) error {
	d, count := g.driver, int32(length)
	args := [...]unsafe.Pointer{unsafe.Pointer(&g.counts), unsafe.Pointer(&count)}
	d.call("cuLaunchKernel", g.kernel, 1, 1, 1, uintptr(len(g.counts)), 1, 1, 0, stream, uintptr(unsafe.Pointer(&args)), 0)
	return d.err
}

func (g *gpu) close() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d := &g.driver
	d.call("cuCtxPushCurrent_v2", g.context)
	d.call("cuMemFreeHost", uintptr(unsafe.Pointer(g.counts)))
	d.call("cuModuleUnload", g.module)
	d.call("cuStreamDestroy_v2", g.stream)
	d.call("cuCtxPopCurrent_v2", 0)
	d.call("cuDevicePrimaryCtxRelease_v2", 0)
	return d.err
}
