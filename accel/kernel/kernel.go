// Package kernel holds what the generator of the GPU kernels and the runtime
// must agree on: how a kernel is launched, and how its data lies in memory.
// Every size and offset is in 32-bit words.
//
// It is one of Lockstep's insides, with no compatibility promise.
package kernel

import (
	"io/fs"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
)

// What every kernel can keep to, and so what a device must offer.
const (
	GroupSize   = 64       // threads in a work-group
	LocalMemory = 16 << 10 // bytes that they share
	Buffers     = 4        // in a dispatch
)

// None stands for an offset that is left out.
const None = -1

// Code is a kernel, before it is compiled.
type Code struct {
	Name                string
	Files               fs.ReadFileFS
	Buffers             []driver.Access
	Specials            int // constants that a Variant gives
	Params              int
	UsesDot, UsesMatrix bool
}

// Variant is one compilation of a kernel.
type Variant struct {
	*Code
	Constants  [MaxSpecials]uint32 // the first is the number of threads in a work-group
	LocalWords int
}

// MaxSpecials bounds the constants of a Variant.
const MaxSpecials = 12

// Launch is a kernel with its arguments.
type Launch struct {
	Variant Variant
	Buffers []driver.Range
	Params  []uint32 // the first is added to each work-group's number
	Groups  int
}

// OpenCLFile names the file that holds a kernel's OpenCL C.
func OpenCLFile(kernel string) string { return strings.ToLower(kernel) + ".cl" }

// SPIRVFile names the file that holds a kernel's SPIR-V for a device's features.
func SPIRVFile(kernel string, roundsToNearest, dot bool) string {
	name := strings.ToLower(kernel)
	if roundsToNearest {
		name += ".rte"
	}
	if dot {
		name += ".dot"
	}
	return name + ".spv"
}

// MetalFile names the file that holds a kernel's SPIR-V for MoltenVK.
func MetalFile(kernel string) string { return strings.ToLower(kernel) + ".metal.spv" }

// Source returns the form of the variant that suits a device.
func (v Variant) Source(info driver.Info) (driver.KernelSource, error) {
	source := driver.KernelSource{
		Name: v.Name, Constants: v.Constants[:v.Specials], Buffers: v.Buffers,
		Params: v.Params, GroupSize: int(v.Constants[0]), LocalMemory: 4 * v.LocalWords, Matrix: v.UsesMatrix,
	}
	dot := v.UsesDot && info.Limits.Dot
	if info.API == driver.Vulkan {
		name := SPIRVFile(v.Name, info.RoundsToNearest, dot)
		if info.Metal {
			name = MetalFile(v.Name)
		}
		module, err := v.Files.ReadFile(name)
		if err == nil {
			source.SPIRV = prune(module, source.Constants)
		}
		return source, err
	}
	text, err := v.Files.ReadFile(OpenCLFile(v.Name))
	if source.OpenCL = string(text); dot {
		source.OpenCL = "#define PACKED_DOT\n" + source.OpenCL
	}
	return source, err
}
