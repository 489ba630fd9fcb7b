package cudriver

import "github.com/berth/berth/internal/dynlib"

// api holds the driver's entry points under the names that cuda.h gives them.
type api struct {
	cuInit, cuDriverGetVersion, cuGetErrorName, cuGetErrorString                         function
	cuDeviceGetCount, cuDeviceGet, cuDeviceGetName, cuDeviceGetAttribute                 function
	cuDeviceTotalMem, cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRelease                function
	cuCtxPushCurrent, cuCtxPopCurrent                                                    function
	cuMemAlloc, cuMemFree, cuMemGetInfo, cuMemHostAlloc, cuMemFreeHost                   function
	cuMemcpyHtoDAsync, cuMemcpyDtoHAsync, cuMemcpyDtoDAsync, cuMemsetD8Async             function
	cuStreamCreate, cuStreamSynchronize, cuStreamDestroy, cuStreamWaitEvent              function
	cuEventCreate, cuEventRecord, cuEventSynchronize, cuEventDestroy, cuEventElapsedTime function
	cuModuleLoadData, cuModuleGetFunction, cuModuleUnload                                function
	cuFuncGetAttribute, cuFuncSetAttribute, cuLaunchKernel, cuEventRecordWithFlags       function
	cuStreamBeginCapture, cuStreamEndCapture, cuStreamGetCaptureInfo                     function
	cuGraphInstantiateWithFlags, cuGraphUpload, cuGraphLaunch, cuGraphExecUpdate         function
	cuGraphGetNodes, cuGraphNodeGetType, cuGraphDestroy, cuGraphExecDestroy              function
}

// bind names each symbol with its version: the plain names often remain, with older signatures.
func (d *Driver) bind(library *dynlib.Library) error {
	bind := func(names ...string) function { return function{library.Bind(names...), d} }
	d.api = api{
		cuInit:                      bind("cuInit"),
		cuDriverGetVersion:          bind("cuDriverGetVersion"),
		cuGetErrorName:              bind("cuGetErrorName"),
		cuGetErrorString:            bind("cuGetErrorString"),
		cuDeviceGetCount:            bind("cuDeviceGetCount"),
		cuDeviceGet:                 bind("cuDeviceGet"),
		cuDeviceGetName:             bind("cuDeviceGetName"),
		cuDeviceGetAttribute:        bind("cuDeviceGetAttribute"),
		cuDeviceTotalMem:            bind("cuDeviceTotalMem_v2"),
		cuDevicePrimaryCtxRetain:    bind("cuDevicePrimaryCtxRetain"),
		cuDevicePrimaryCtxRelease:   bind("cuDevicePrimaryCtxRelease_v2"),
		cuCtxPushCurrent:            bind("cuCtxPushCurrent_v2"),
		cuCtxPopCurrent:             bind("cuCtxPopCurrent_v2"),
		cuMemAlloc:                  bind("cuMemAlloc_v2"),
		cuMemFree:                   bind("cuMemFree_v2"),
		cuMemGetInfo:                bind("cuMemGetInfo_v2"),
		cuMemHostAlloc:              bind("cuMemHostAlloc"),
		cuMemFreeHost:               bind("cuMemFreeHost"),
		cuMemcpyHtoDAsync:           bind("cuMemcpyHtoDAsync_v2"),
		cuMemcpyDtoHAsync:           bind("cuMemcpyDtoHAsync_v2"),
		cuMemcpyDtoDAsync:           bind("cuMemcpyDtoDAsync_v2"),
		cuMemsetD8Async:             bind("cuMemsetD8Async"),
		cuStreamCreate:              bind("cuStreamCreate"),
		cuStreamSynchronize:         bind("cuStreamSynchronize"),
		cuStreamDestroy:             bind("cuStreamDestroy_v2"),
		cuStreamWaitEvent:           bind("cuStreamWaitEvent"),
		cuEventCreate:               bind("cuEventCreate"),
		cuEventRecord:               bind("cuEventRecord"),
		cuEventRecordWithFlags:      bind("cuEventRecordWithFlags"),
		cuEventSynchronize:          bind("cuEventSynchronize"),
		cuEventDestroy:              bind("cuEventDestroy_v2"),
		cuEventElapsedTime:          bind("cuEventElapsedTime_v2", "cuEventElapsedTime"),
		cuModuleLoadData:            bind("cuModuleLoadData"),
		cuModuleGetFunction:         bind("cuModuleGetFunction"),
		cuModuleUnload:              bind("cuModuleUnload"),
		cuFuncGetAttribute:          bind("cuFuncGetAttribute"),
		cuFuncSetAttribute:          bind("cuFuncSetAttribute"),
		cuLaunchKernel:              bind("cuLaunchKernel"),
		cuStreamBeginCapture:        bind("cuStreamBeginCapture_v2"),
		cuStreamEndCapture:          bind("cuStreamEndCapture"),
		cuStreamGetCaptureInfo:      bind("cuStreamGetCaptureInfo_v2"), // _v3 needs 12.3
		cuGraphInstantiateWithFlags: bind("cuGraphInstantiateWithFlags"),
		cuGraphUpload:               bind("cuGraphUpload"),
		cuGraphLaunch:               bind("cuGraphLaunch"),
		cuGraphExecUpdate:           bind("cuGraphExecUpdate_v2"),
		cuGraphGetNodes:             bind("cuGraphGetNodes"),
		cuGraphNodeGetType:          bind("cuGraphNodeGetType"),
		cuGraphDestroy:              bind("cuGraphDestroy"),
		cuGraphExecDestroy:          bind("cuGraphExecDestroy"),
	}
	return library.Err()
}

// function is an entry point whose status becomes an [*Error].
type function struct {
	dynlib.Func
	driver *Driver
}

//go:uintptrescapes
func (f function) call(args ...uintptr) error { return f.check(f.Call(args...)) }

func (f function) callNoAlloc(args ...uintptr) error { return f.check(f.CallNoAlloc(args...)) }

func (f function) check(status int32) error {
	if status == 0 {
		return nil
	}
	return f.driver.newError(f.Name, Code(status))
}
