package opencl

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/cl"
)

// physical is a device before it is opened.
type physical struct {
	cl       *cl.Commands
	platform cl.PlatformID
	id       cl.DeviceID
}

// property returns a device's property, or zero if it has none such.
func property[T any](p physical, name uint32) (value T) {
	p.cl.GetDeviceInfo(p.id, name, unsafe.Sizeof(value), unsafe.Pointer(&value), nil)
	return value
}

func (p physical) text(name uint32) string {
	return queryText(func(capacity uintptr, text unsafe.Pointer, size *uintptr) cl.Result {
		return p.cl.GetDeviceInfo(p.id, name, capacity, text, size)
	})
}

func queryText(call func(capacity uintptr, text unsafe.Pointer, size *uintptr) cl.Result) string {
	return strings.TrimSpace(dynlib.Text(enumerate(func(capacity uintptr, text *byte, size *uintptr) cl.Result {
		return call(capacity, unsafe.Pointer(text), size)
	})))
}

// version returns 12 for OpenCL 1.2, and so on.
func (p physical) version() int {
	var major, minor int
	if _, err := fmt.Sscanf(p.text(cl.DeviceVersion), "OpenCL %d.%d", &major, &minor); err != nil {
		return 0
	}
	return 10*major + minor
}

func (p physical) usable() bool {
	has := func(name uint32) bool { return property[uint32](p, name) != cl.False }
	return p.version() >= 12 && has(cl.DeviceAvailable) && has(cl.DeviceCompilerAvailable) && has(cl.DeviceEndianLittle)
}

func (p physical) describe() driver.Info {
	return driver.Info{
		API:             driver.OpenCL,
		Name:            p.text(cl.DeviceName),
		Vendor:          p.text(cl.DeviceVendor),
		DriverVersion:   p.platformName() + " " + p.text(cl.DriverVersion),
		Kind:            p.kind(),
		Limits:          p.limits(),
		Hardware:        p.hardware(),
		RoundsToNearest: property[uint64](p, cl.DeviceSingleFPConfig)&cl.FPRoundToNearest != 0,
	}
}

func (p physical) extended(name string) bool {
	return slices.Contains(strings.Fields(p.text(cl.DeviceExtensions)), name)
}

func (p physical) hardware() string {
	if !p.extended("cl_khr_device_uuid") {
		return ""
	}
	const uuid, hasLUID, luid = 0x106a, 0x106c, 0x106d // from cl_ext.h
	return driver.HardwareOf(property[[16]byte](p, uuid), property[[8]byte](p, luid), property[uint32](p, hasLUID) != cl.False)
}

func (p physical) platformName() string {
	return queryText(func(capacity uintptr, text unsafe.Pointer, size *uintptr) cl.Result {
		return p.cl.GetPlatformInfo(p.platform, cl.PlatformName, capacity, text, size)
	})
}

func (p physical) kind() driver.Kind {
	switch {
	// An "accelerator" that has a compiler is an emulator, such as Intel's for its FPGAs.
	case property[uint64](p, cl.DeviceType)&(cl.DeviceTypeCPU|cl.DeviceTypeGPU) != cl.DeviceTypeGPU:
		return driver.Software
	case property[uint32](p, cl.DeviceHostUnifiedMemory) != cl.False:
		return driver.Integrated
	}
	return driver.Discrete
}

func (p physical) limits() driver.Limits {
	memory := max(driver.PresumedFree(property[int64](p, cl.DeviceGlobalMemSize))-driver.StagingSize, 0)
	allocation := min(property[int64](p, cl.DeviceMaxMemAllocSize), memory)
	groupSize := property[uintptr](p, cl.DeviceMaxWorkGroupSize)
	if sizes := property[[8]uintptr](p, cl.DeviceMaxWorkItemSizes); sizes[0] > 0 {
		groupSize = min(groupSize, sizes[0])
	}
	const pointerSize = 8
	return driver.Limits{
		Memory:     memory,
		MaxAlloc:   allocation,
		MaxBinding: min(allocation, math.MaxUint32), // as in Vulkan, so that kernels can index with 32 bits
		Alignment:  max(int64(property[uint32](p, cl.DeviceMemBaseAddrAlign)/8), 4),
		// OpenCL states no limit on the grid. These keep ids within 32 bits, and within CUDA's grid.
		MaxGroups:   [3]int{math.MaxInt32 / max(int(groupSize), 1), math.MaxUint16, math.MaxUint16},
		GroupSize:   int(groupSize),
		LocalMemory: int(property[int64](p, cl.DeviceLocalMemSize)),
		Buffers:     (int(property[uintptr](p, cl.DeviceMaxParameterSize)) - 4*driver.MaxParams) / pointerSize,
		Dot:         p.ptxVersion() >= 61 || p.version() >= 30 && p.extended("cl_khr_integer_dot_product"),
		Matrix:      p.ptxVersion() >= 80,
	}
}

// ptxVersion returns 86 for an NVIDIA GPU of compute capability 8.6, and so on,
// or zero for another device. Its compiler takes PTX as inline assembly.
func (p physical) ptxVersion() int {
	if !p.extended("cl_nv_device_attribute_query") {
		return 0
	}
	const major, minor = 0x4000, 0x4001 // from cl_ext.h
	return int(10*property[uint32](p, major) + property[uint32](p, minor))
}
