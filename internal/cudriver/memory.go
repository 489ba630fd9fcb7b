package cudriver

import (
	"fmt"
	"unsafe"
)

// DevicePtr is an address that kernels can use. Offsets are in bytes.
type DevicePtr uint64

const (
	hostAllocPortable  = 1
	hostAllocDeviceMap = 2
)

// Alloc returns uninitialised device memory aligned to 256 bytes. Zero bytes give the null address.
func (c *Context) Alloc(bytes int64) (DevicePtr, error) {
	var address DevicePtr
	if bytes == 0 {
		return 0, nil
	}
	if err := c.driver.cuMemAlloc.call(uintptr(unsafe.Pointer(&address)), uintptr(bytes)); err != nil {
		return 0, fmt.Errorf("allocating %d bytes on the device: %w", bytes, err)
	}
	return address, nil
}

// Free releases what Alloc returned.
func (c *Context) Free(address DevicePtr) error {
	if address == 0 {
		return nil
	}
	return c.driver.cuMemFree.call(uintptr(address))
}

// MemoryInfo returns the device's free and total bytes.
func (c *Context) MemoryInfo() (free, total int64, err error) {
	err = c.driver.cuMemGetInfo.call(uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

// AllocHost returns uninitialised pinned memory, which every device can copy from and to. Zero bytes give nil.
func (c *Context) AllocHost(bytes int64) ([]byte, error) {
	var first *byte
	if bytes == 0 {
		return nil, nil
	}
	err := c.driver.cuMemHostAlloc.call(
		uintptr(unsafe.Pointer(&first)), uintptr(bytes), hostAllocPortable|hostAllocDeviceMap)
	if err != nil {
		return nil, fmt.Errorf("pinning %d bytes on the host: %w", bytes, err)
	}
	return unsafe.Slice(first, bytes), nil
}

// FreeHost releases what AllocHost returned.
func (c *Context) FreeHost(pinned []byte) error {
	if cap(pinned) == 0 {
		return nil
	}
	return c.driver.cuMemFreeHost.call(uintptr(Mapped(pinned)))
}

// Mapped returns the address at which kernels reach a slice of pinned memory, across the bus.
func Mapped(pinned []byte) DevicePtr {
	return DevicePtr(uintptr(unsafe.Pointer(unsafe.SliceData(pinned))))
}
