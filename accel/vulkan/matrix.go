package vulkan

import (
	"slices"
	"structs"
	"unsafe"

	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

var matrixExtensions = []string{"VK_KHR_cooperative_matrix", "VK_KHR_vulkan_memory_model", "VK_KHR_shader_float16_int8", "VK_EXT_subgroup_size_control"}

// VK_KHR_cooperative_matrix is newer than the registry that the bindings come from.
const (
	matrixFeaturesType, matrixShapeType = 1000506000, 1000506001
	signed8, signed32, subgroupScope    = 3, 5, 3
)

// matrixShape is VkCooperativeMatrixPropertiesKHR.
type matrixShape struct {
	_                 structs.HostLayout
	sType             uint32
	next              unsafe.Pointer
	m, n, k           uint32
	a, b, c, result   uint32
	saturating, scope uint32
}

var neededShape = matrixShape{sType: matrixShapeType, m: 16, n: 8, k: 32, a: signed8, b: signed8, c: signed32, result: signed32, scope: subgroupScope}

// matrixFeatures is a chain that starts with VkPhysicalDeviceCooperativeMatrixFeaturesKHR.
type matrixFeatures struct {
	_              structs.HostLayout
	sType          uint32
	next           unsafe.Pointer
	matrix, robust uint32

	model     vk.PhysicalDeviceVulkanMemoryModelFeatures
	bytes     vk.PhysicalDeviceShaderFloat16Int8Features
	subgroups vk.PhysicalDeviceSubgroupSizeControlFeatures
}

func newMatrixFeatures(pins *dynlib.Pins) *matrixFeatures {
	f := dynlib.Pin(pins, &matrixFeatures{sType: matrixFeaturesType})
	f.next = unsafe.Pointer(&f.model)
	f.model.SType, f.model.PNext = vk.StructureTypePhysicalDeviceVulkanMemoryModelFeatures, unsafe.Pointer(&f.bytes)
	f.bytes.SType, f.bytes.PNext = vk.StructureTypePhysicalDeviceShaderFloat16Int8Features, unsafe.Pointer(&f.subgroups)
	f.subgroups.SType = vk.StructureTypePhysicalDeviceSubgroupSizeControlFeatures
	return f
}

func (f *matrixFeatures) enabled() *matrixFeatures {
	f.matrix, f.model.VulkanMemoryModel, f.bytes.ShaderInt8, f.subgroups.ComputeFullSubgroups = vk.True, vk.True, vk.True, vk.True
	return f
}

// hasMatrixUnit reports whether a device offers what driver.Limits.Matrix promises.
func (in *instance) hasMatrixUnit(p *physical) bool {
	listShapes := in.address("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
	if listShapes == 0 || slices.ContainsFunc(matrixExtensions, func(name string) bool { return !p.extensions[name] }) {
		return false
	}
	var pins dynlib.Pins
	defer pins.Unpin()
	f := newMatrixFeatures(&pins)
	in.vk.GetPhysicalDeviceFeatures2(p.handle, &vk.PhysicalDeviceFeatures2{SType: vk.StructureTypePhysicalDeviceFeatures2, PNext: unsafe.Pointer(f)})
	subgroups := dynlib.Pin(&pins, &vk.PhysicalDeviceSubgroupProperties{SType: vk.StructureTypePhysicalDeviceSubgroupProperties})
	in.vk.GetPhysicalDeviceProperties2(p.handle, &vk.PhysicalDeviceProperties2{SType: vk.StructureTypePhysicalDeviceProperties2, PNext: unsafe.Pointer(subgroups)})
	if f.matrix&f.model.VulkanMemoryModel&f.bytes.ShaderInt8&f.subgroups.ComputeFullSubgroups != vk.True || subgroups.SubgroupSize != 32 {
		return false
	}
	return slices.Contains(enumerate(func(count *uint32, shapes *matrixShape) vk.Result {
		for i := range unsafe.Slice(shapes, *count) {
			unsafe.Slice(shapes, *count)[i].sType = matrixShapeType
		}
		return vk.Result(dynlib.Call(listShapes, uintptr(p.handle), uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(shapes))))
	}), neededShape)
}
