package driver

import (
	"encoding/hex"
	"fmt"
)

// API names a graphics API.
type API string

// The APIs that have a driver.
const (
	Vulkan API = "vulkan"
	OpenCL API = "opencl"
)

// Kind says what sort of hardware a device is.
type Kind string

// The kinds of device.
const (
	Discrete   Kind = "discrete"
	Integrated Kind = "integrated" // shares the host's memory
	Software   Kind = "software"   // runs on the CPU
)

// Info describes a device.
type Info struct {
	API           API
	Name          string
	Vendor        string
	DriverVersion string
	Kind          Kind
	Limits        Limits

	// Hardware is the same for a GPU under each of its drivers. It is empty if unknown.
	Hardware string

	// RoundsToNearest says that the driver promises float32 rounding to
	// nearest, ties to even. A Vulkan module may declare RoundingModeRTE only if it is set.
	RoundsToNearest bool

	// Metal says that the driver translates SPIR-V to Apple's Metal.
	Metal bool
}

// HardwareOf makes Info.Hardware from a device's identifiers. Only Windows has
// LUIDs, and there they are all that a driver layered on Direct3D shares with the vendor's.
func HardwareOf(uuid [16]byte, luid [8]byte, hasLUID bool) string {
	switch {
	case hasLUID:
		return hex.EncodeToString(luid[:])
	case uuid != [16]byte{}:
		return hex.EncodeToString(uuid[:])
	}
	return ""
}

// Limits are the bounds that a device's user must keep to. Sizes are in bytes.
type Limits struct {
	Memory     int64 // all buffers together: what was free when the device was found, or else PresumedFree
	MaxAlloc   int64 // one buffer; drivers pack small ones, so their number is not limited
	MaxBinding int64 // one range in a dispatch
	Alignment  int64 // of a range's offset in a dispatch; a power of two

	MaxGroups   [3]int // work-groups in a dispatch, each way
	GroupSize   int    // invocations in a work-group
	LocalMemory int    // shared by a work-group
	Buffers     int    // ranges in a dispatch

	// Dot says that kernels may use the packed 4×8-bit integer dot product of
	// SPV_KHR_integer_dot_product, cl_khr_integer_dot_product or NVIDIA's PTX.
	Dot bool
	// Matrix says that a subgroup of 32 threads may multiply 16×32 signed bytes by
	// 32×8, through SPV_KHR_cooperative_matrix or NVIDIA's PTX. It implies Dot.
	Matrix bool
}

// PresumedFree is how much of a GPU's memory to plan for when its driver cannot
// say what is free. The rest is for the desktop and the driver's own context.
func PresumedFree(size int64) int64 { return size - min(size/8, 1<<30) }

// CheckAlloc returns an error unless one buffer may have this size.
func (l Limits) CheckAlloc(size int64) error {
	if size < 1 || size > l.MaxAlloc {
		return fmt.Errorf("a buffer of %d bytes was asked for, and the device allows from 1 to %d", size, l.MaxAlloc)
	}
	return nil
}
