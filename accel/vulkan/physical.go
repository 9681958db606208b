package vulkan

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

const (
	floatControlsExtension = "VK_KHR_shader_float_controls"
	dotProductExtension    = "VK_KHR_shader_integer_dot_product"
	portabilityExtension   = "VK_KHR_portability_subset"
)

// physical is what a device says about itself before it is opened.
type physical struct {
	handle      vk.PhysicalDevice
	info        driver.Info
	properties  vk.PhysicalDeviceProperties
	memoryTypes []vk.MemoryType
	heaps       []vk.MemoryHeap
	extensions  map[string]bool
	layered     bool // on Direct3D, as Windows offers beside the vendor's driver
}

// usableDevices lists the devices that can run our kernels, the layered ones last.
func (in *instance) usableDevices() []vk.PhysicalDevice {
	var native, layered []vk.PhysicalDevice
	for _, device := range enumerate(func(count *uint32, devices *vk.PhysicalDevice) vk.Result {
		return in.vk.EnumeratePhysicalDevices(in.handle, count, devices)
	}) {
		switch {
		case !in.usable(device):
		case in.describe(device).layered:
			layered = append(layered, device)
		default:
			native = append(native, device)
		}
	}
	return append(native, layered...)
}

func (in *instance) usable(device vk.PhysicalDevice) bool {
	var properties vk.PhysicalDeviceProperties
	in.vk.GetPhysicalDeviceProperties(device, &properties)
	family, _ := in.computeFamily(device)
	return properties.ApiVersion >= version11 && family >= 0
}

// computeFamily chooses a family of queues, or returns -1. One that cannot
// draw is best: the desktop then stays responsive.
func (in *instance) computeFamily(device vk.PhysicalDevice) (index int, chosen vk.QueueFamilyProperties) {
	index = -1
	for i, family := range enumerate(func(count *uint32, items *vk.QueueFamilyProperties) vk.Result {
		in.vk.GetPhysicalDeviceQueueFamilyProperties(device, count, items)
		return vk.Success
	}) {
		better := index < 0 || chosen.QueueFlags&^family.QueueFlags&vk.QueueGraphicsBit != 0
		if family.QueueFlags&vk.QueueComputeBit != 0 && better {
			index, chosen = i, family
		}
	}
	return index, chosen
}

func (in *instance) describe(handle vk.PhysicalDevice) physical {
	p := physical{handle: handle, extensions: extensionSet(func(count *uint32, items *vk.ExtensionProperties) vk.Result {
		return in.vk.EnumerateDeviceExtensionProperties(handle, nil, count, items)
	})}
	var (
		allocation = vk.PhysicalDeviceMaintenance3Properties{SType: vk.StructureTypePhysicalDeviceMaintenance3Properties}
		buffers    = vk.PhysicalDeviceMaintenance4Properties{SType: vk.StructureTypePhysicalDeviceMaintenance4Properties}
		ids        = vk.PhysicalDeviceIDProperties{SType: vk.StructureTypePhysicalDeviceIDProperties}
		floats     = vk.PhysicalDeviceFloatControlsProperties{SType: vk.StructureTypePhysicalDeviceFloatControlsProperties}
		names      = vk.PhysicalDeviceDriverProperties{SType: vk.StructureTypePhysicalDeviceDriverProperties}
		dot        = vk.PhysicalDeviceShaderIntegerDotProductProperties{SType: vk.StructureTypePhysicalDeviceShaderIntegerDotProductProperties}
	)
	var pins dynlib.Pins
	defer pins.Unpin()
	query := func(offered bool, extra unsafe.Pointer) {
		if offered {
			pins.Pin(extra)
			properties := vk.PhysicalDeviceProperties2{SType: vk.StructureTypePhysicalDeviceProperties2, PNext: extra}
			in.vk.GetPhysicalDeviceProperties2(handle, &properties)
			p.properties = properties.Properties
		}
	}
	query(true, unsafe.Pointer(&allocation))
	query(true, unsafe.Pointer(&ids))
	query(p.extensions["VK_KHR_maintenance4"], unsafe.Pointer(&buffers))
	query(p.extensions["VK_KHR_driver_properties"], unsafe.Pointer(&names))
	query(p.extensions[floatControlsExtension], unsafe.Pointer(&floats))
	query(p.extensions[dotProductExtension], unsafe.Pointer(&dot))

	version := strings.TrimSpace(dynlib.Text(names.DriverName[:]) + " " + dynlib.Text(names.DriverInfo[:]))
	p.info = driver.Info{
		API:             driver.Vulkan,
		Name:            dynlib.Text(p.properties.DeviceName[:]),
		Vendor:          cmp.Or(vendors[p.properties.VendorID], fmt.Sprintf("vendor %#x", p.properties.VendorID)),
		DriverVersion:   cmp.Or(strings.Join(strings.Fields(version), " "), fmt.Sprintf("%#x", p.properties.DriverVersion)),
		Kind:            kind(p.properties.DeviceType),
		Limits:          limits(&p.properties.Limits),
		Hardware:        driver.HardwareOf(ids.DeviceUUID, ids.DeviceLUID, ids.DeviceLUIDValid == vk.True),
		RoundsToNearest: floats.ShaderRoundingModeRTEFloat32 == vk.True,
		Metal:           names.DriverID == vk.DriverIDMoltenvk,
	}
	p.layered = names.DriverID == vk.DriverIDMesaDozen
	l := &p.info.Limits
	l.Memory = in.findMemory(&p)
	l.MaxAlloc = int64(min(allocation.MaxMemoryAllocationSize, cmp.Or(buffers.MaxBufferSize, math.MaxInt64), uint64(l.Memory)))
	l.MaxAlloc &^= allocationPadding - 1
	l.MaxBinding = min(l.MaxBinding, l.MaxAlloc)
	// An emulated dot product is no gain on a GPU, but lets a software driver test that path.
	l.Dot = p.extensions[dotProductExtension] &&
		(dot.IntegerDotProduct4x8BitPackedSignedAccelerated == vk.True || p.info.Kind == driver.Software)
	l.Matrix = l.Dot && p.info.RoundsToNearest && !p.info.Metal && in.hasMatrixUnit(&p)
	return p
}

// allocationPadding is more than drivers round a buffer's size up by.
const allocationPadding = 64 << 10

var vendors = map[uint32]string{
	0x1002: "AMD", 0x1010: "Imagination", 0x106b: "Apple", 0x10de: "NVIDIA", 0x13b5: "Arm", 0x144d: "Samsung",
	0x14e4: "Broadcom", 0x5143: "Qualcomm", 0x8086: "Intel", vk.VendorIDMesa: "Mesa",
}

func kind(deviceType uint32) driver.Kind {
	switch deviceType {
	case vk.PhysicalDeviceTypeCPU:
		return driver.Software
	case vk.PhysicalDeviceTypeDiscreteGPU, vk.PhysicalDeviceTypeVirtualGPU:
		return driver.Discrete
	}
	return driver.Integrated
}

func limits(l *vk.PhysicalDeviceLimits) driver.Limits {
	count := func(n uint32) int { return int(min(n, math.MaxInt32)) }
	groups := l.MaxComputeWorkGroupCount
	return driver.Limits{
		MaxBinding:  int64(l.MaxStorageBufferRange),
		Alignment:   int64(max(l.MinStorageBufferOffsetAlignment, 4)),
		MaxGroups:   [3]int{count(groups[0]), count(groups[1]), count(groups[2])},
		GroupSize:   count(min(l.MaxComputeWorkGroupInvocations, l.MaxComputeWorkGroupSize[0])),
		LocalMemory: count(l.MaxComputeSharedMemorySize),
		Buffers:     count(min(l.MaxPerStageDescriptorStorageBuffers, l.MaxDescriptorSetStorageBuffers)),
	}
}

// findMemory fills in the memory types and heaps, and returns how many bytes are free for Local buffers.
func (in *instance) findMemory(p *physical) int64 {
	var pins dynlib.Pins
	defer pins.Unpin()
	budget := vk.PhysicalDeviceMemoryBudgetPropertiesEXT{SType: vk.StructureTypePhysicalDeviceMemoryBudgetPropertiesEXT}
	query := vk.PhysicalDeviceMemoryProperties2{SType: vk.StructureTypePhysicalDeviceMemoryProperties2}
	if p.extensions["VK_EXT_memory_budget"] {
		query.PNext = unsafe.Pointer(dynlib.Pin(&pins, &budget))
	}
	in.vk.GetPhysicalDeviceMemoryProperties2(p.handle, &query)
	memory := &query.MemoryProperties
	p.memoryTypes, p.heaps = memory.MemoryTypes[:memory.MemoryTypeCount], memory.MemoryHeaps[:memory.MemoryHeapCount]
	return p.freeMemory(&budget)
}

// freeMemory takes a budget that is all zeros if the driver gives none.
func (p *physical) freeMemory(budget *vk.PhysicalDeviceMemoryBudgetPropertiesEXT) int64 {
	free := map[uint32]int64{}
	for _, index := range rankTypes(p.memoryTypes, driver.Local, p.info.Kind) {
		heap := p.memoryTypes[index].HeapIndex
		allowed := cmp.Or(int64(budget.HeapBudget[heap]), driver.PresumedFree(int64(p.heaps[heap].Size)))
		free[heap] = max(allowed-int64(budget.HeapUsage[heap]), 0)
	}
	var total int64
	for _, bytes := range free {
		if p.info.Kind == driver.Discrete {
			// A second heap is the host's small window onto the card. It may be part
			// of the first, and holds no large buffer in any case.
			total = max(total, bytes)
		} else {
			total += bytes
		}
	}
	return max(total-overhead, 0)
}
