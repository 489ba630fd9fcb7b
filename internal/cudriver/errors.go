package cudriver

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/berth/berth/internal/dynlib"
)

// Code is a CUresult. An [*Error] matches its code under errors.Is.
type Code int32

// The codes that callers tell apart.
const (
	ErrInvalidValue       Code = 1
	ErrOutOfMemory        Code = 2
	ErrNoDevice           Code = 100
	ErrInvalidContext     Code = 201
	ErrNotFound           Code = 500
	ErrIllegalAddress     Code = 700
	ErrOutOfResources     Code = 701
	ErrMisalignedAddress  Code = 716
	ErrLaunchFailed       Code = 719
	ErrCaptureUnsupported Code = 900
	ErrCaptureInvalidated Code = 901
	ErrUpdateRefused      Code = 910
	ErrUnknown            Code = 999
)

func (c Code) Error() string { return fmt.Sprintf("CUDA error %d", int32(c)) }

func (c Code) sticky() bool {
	switch c {
	case 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911:
		return true
	}
	return false
}

// Error is a failed driver call.
type Error struct {
	Call        string // cuMemAlloc_v2
	Code        Code
	Name        string // CUDA_ERROR_OUT_OF_MEMORY
	Description string // out of memory
}

func (e *Error) Error() string {
	if e.Name == "" {
		return fmt.Sprintf("%s: %v", e.Call, e.Code)
	}
	return fmt.Sprintf("%s: %s (%s, %d)", e.Call, e.Description, e.Name, int32(e.Code))
}

// Is matches the error's code, and ErrDeviceLost if that code is sticky.
func (e *Error) Is(target error) bool {
	return target == e.Code || target == ErrDeviceLost && e.Code.sticky()
}

// ErrDeviceLost matches the sticky errors. After one, the context's results are void and it fails every call until
// the process ends. The call that reports it is seldom the one that caused it.
var ErrDeviceLost = errors.New("the device is unusable until the process restarts")

func (d *Driver) newError(call string, code Code) *Error {
	var name, description *byte // Both stay nil for a code that the driver does not know.
	d.cuGetErrorName.Call(uintptr(code), uintptr(unsafe.Pointer(&name)))
	d.cuGetErrorString.Call(uintptr(code), uintptr(unsafe.Pointer(&description)))
	return &Error{Call: call, Code: code, Name: dynlib.GoString(name), Description: dynlib.GoString(description)}
}
