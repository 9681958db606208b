package vulkan

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

type kernel struct {
	device    *device
	access    []driver.Access
	setLayout vk.DescriptorSetLayout
	layout    vk.PipelineLayout
	pipeline  vk.Pipeline
}

func (d *device) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	defer dynlib.RestoreSignals()
	k := &kernel{device: d, access: source.Buffers}
	err := k.createLayouts(source)
	if err == nil {
		err = k.compile(source)
	}
	if err != nil {
		k.Free()
		return nil, fmt.Errorf("kernel %s: %w", source.Name, err)
	}
	return k, nil
}

func (k *kernel) createLayouts(source driver.KernelSource) error {
	d := k.device
	var pins dynlib.Pins
	defer pins.Unpin()
	bindings := make([]vk.DescriptorSetLayoutBinding, len(source.Buffers))
	for i := range bindings {
		bindings[i] = vk.DescriptorSetLayoutBinding{
			Binding:         uint32(i),
			DescriptorType:  vk.DescriptorTypeStorageBuffer,
			DescriptorCount: 1,
			StageFlags:      vk.ShaderStageComputeBit,
		}
	}
	set := vk.DescriptorSetLayoutCreateInfo{
		SType:        vk.StructureTypeDescriptorSetLayoutCreateInfo,
		BindingCount: uint32(len(bindings)),
		PBindings:    dynlib.PinSlice(&pins, bindings),
	}
	if err := created(d, "vkCreateDescriptorSetLayout", d.vk.CreateDescriptorSetLayout(d.handle, &set, nil, &k.setLayout), &k.setLayout); err != nil {
		return err
	}
	layout := vk.PipelineLayoutCreateInfo{
		SType:                  vk.StructureTypePipelineLayoutCreateInfo,
		SetLayoutCount:         1,
		PSetLayouts:            dynlib.Pin(&pins, &k.setLayout),
		PushConstantRangeCount: uint32(min(source.Params, 1)),
		PPushConstantRanges:    dynlib.Pin(&pins, &vk.PushConstantRange{StageFlags: vk.ShaderStageComputeBit, Size: uint32(4 * source.Params)}),
	}
	return created(d, "vkCreatePipelineLayout", d.vk.CreatePipelineLayout(d.handle, &layout, nil, &k.layout), &k.layout)
}

func (k *kernel) compile(source driver.KernelSource) error {
	d := k.device
	module, err := d.newModule(source.SPIRV)
	if err != nil {
		return err
	}
	defer d.vk.DestroyShaderModule(d.handle, module, nil)

	entry := driver.Cached(d.info, fmt.Sprintf("%x %x", d.properties.DriverVersion, d.properties.PipelineCacheUUID), source)
	stored := entry.Load()
	cache := d.newCache(stored)
	defer d.vk.DestroyPipelineCache(d.handle, cache, nil)

	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.ComputePipelineCreateInfo{
		SType: vk.StructureTypeComputePipelineCreateInfo,
		Stage: vk.PipelineShaderStageCreateInfo{
			SType:               vk.StructureTypePipelineShaderStageCreateInfo,
			Stage:               vk.ShaderStageComputeBit,
			Module:              module,
			PName:               dynlib.Pin(&pins, dynlib.CString("main")),
			PSpecializationInfo: specialization(&pins, source.Constants),
		},
		Layout: k.layout,
	}
	if source.Matrix {
		info.Stage.Flags = vk.PipelineShaderStageCreateRequireFullSubgroupsBit
	}
	if err := d.check("vkCreateComputePipelines", d.vk.CreateComputePipelines(d.handle, cache, 1, &info, nil, &k.pipeline)); err != nil {
		return err
	}
	if stored == nil && cache != 0 {
		entry.Store(d.cacheData(cache))
	}
	return nil
}

func (d *device) newModule(spirv []byte) (module vk.ShaderModule, err error) {
	const magic, headerSize = 0x07230203, 20
	if len(spirv) < headerSize || len(spirv)%4 != 0 || binary.LittleEndian.Uint32(spirv) != magic {
		return 0, errors.New("its code is not SPIR-V")
	}
	words := make([]uint32, len(spirv)/4) // embedded bytes need not be aligned
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(spirv[4*i:])
	}
	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.ShaderModuleCreateInfo{SType: vk.StructureTypeShaderModuleCreateInfo, CodeSize: uintptr(len(spirv)), PCode: dynlib.PinSlice(&pins, words)}
	err = d.check("vkCreateShaderModule", d.vk.CreateShaderModule(d.handle, &info, nil, &module))
	return module, err
}

func specialization(pins *dynlib.Pins, constants []uint32) *vk.SpecializationInfo {
	entries := make([]vk.SpecializationMapEntry, len(constants))
	for i := range entries {
		entries[i] = vk.SpecializationMapEntry{ConstantID: uint32(i), Offset: uint32(4 * i), Size: 4}
	}
	return dynlib.Pin(pins, &vk.SpecializationInfo{
		MapEntryCount: uint32(len(entries)),
		PMapEntries:   dynlib.PinSlice(pins, entries),
		DataSize:      uintptr(4 * len(constants)),
		PData:         unsafe.Pointer(dynlib.PinSlice(pins, constants)),
	})
}

// newCache returns a pipeline cache, or the null one, which only costs time.
func (d *device) newCache(stored []byte) (cache vk.PipelineCache) {
	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.PipelineCacheCreateInfo{
		SType:           vk.StructureTypePipelineCacheCreateInfo,
		InitialDataSize: uintptr(len(stored)),
		PInitialData:    unsafe.Pointer(dynlib.PinSlice(&pins, stored)),
	}
	if d.vk.CreatePipelineCache(d.handle, &info, nil, &cache) != vk.Success {
		return 0
	}
	return cache
}

func (d *device) cacheData(cache vk.PipelineCache) []byte {
	return enumerate(func(count *uint32, data *byte) vk.Result {
		size := uintptr(*count)
		result := d.vk.GetPipelineCacheData(d.handle, cache, &size, unsafe.Pointer(data))
		*count = uint32(size)
		return result
	})
}

func (k *kernel) Free() {
	if d := k.device; !d.hung {
		d.vk.DestroyPipeline(d.handle, k.pipeline, nil)
		d.vk.DestroyPipelineLayout(d.handle, k.layout, nil)
		d.vk.DestroyDescriptorSetLayout(d.handle, k.setLayout, nil)
	}
}
