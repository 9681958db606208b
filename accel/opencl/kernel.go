package opencl

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/cl"
)

// A kernel is a built program. Each dispatch makes its own cl.Kernel from it,
// so that arguments are set once and not on every replay.
type kernel struct {
	device    *device
	program   cl.Program
	name      string
	groupSize int
}

func (d *device) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	defer dynlib.RestoreSignals()
	k := &kernel{device: d, name: source.Name, groupSize: source.GroupSize}
	options := d.buildOptions(source.Constants)
	entry := driver.Cached(d.info, options, source)
	if binary := entry.Load(); binary != nil && k.load(binary, options) == nil {
		return k, nil
	}
	if err := k.compile(source.OpenCL, options); err != nil {
		return nil, fmt.Errorf("kernel %s: %w", source.Name, err)
	}
	entry.Store(k.binary())
	return k, nil
}

// buildOptions has nothing that would let the compiler change a float's bits.
func (d *device) buildOptions(constants []uint32) string {
	var options strings.Builder
	switch {
	case d.ptxVersion() > 0:
		options.WriteString("-cl-std=CL1.2 -DPTX")
	case d.info.Limits.Dot: // compilers declare the dot product only for the newer language
		options.WriteString("-cl-std=CL3.0")
	default:
		options.WriteString("-cl-std=CL1.2")
	}
	options.WriteString(" -w") // some print their warnings on our stderr
	for i, value := range constants {
		fmt.Fprintf(&options, " -DSPEC%d=%du", i, value)
	}
	return options.String()
}

func (k *kernel) compile(text, options string) error {
	d := k.device
	var pins dynlib.Pins
	defer pins.Unpin()
	var result cl.Result
	k.program = d.cl.CreateProgramWithSource(d.context, 1, dynlib.PinStrings(&pins, text), nil, &result)
	if err := check("clCreateProgramWithSource", result); err != nil {
		return err
	}
	return k.build(options)
}

func (k *kernel) load(binary []byte, options string) error {
	d := k.device
	var pins dynlib.Pins
	defer pins.Unpin()
	var result cl.Result
	size, first := uintptr(len(binary)), dynlib.PinSlice(&pins, binary)
	k.program = d.cl.CreateProgramWithBinary(d.context, 1, &d.id, &size, &first, nil, &result)
	if err := check("clCreateProgramWithBinary", result); err != nil {
		return err
	}
	return k.build(options)
}

// build finishes the program, or frees it.
func (k *kernel) build(options string) error {
	d := k.device
	err := check("clBuildProgram", d.cl.BuildProgram(k.program, 1, &d.id, dynlib.CString(options), 0, nil))
	if err != nil {
		err = fmt.Errorf("%w: %s", err, queryText(func(capacity uintptr, text unsafe.Pointer, size *uintptr) cl.Result {
			return d.cl.GetProgramBuildInfo(k.program, d.id, cl.ProgramBuildLog, capacity, text, size)
		}))
	} else {
		err = k.checkGroupSize()
	}
	if err != nil {
		k.Free()
	}
	return err
}

// checkGroupSize catches a kernel that needs so many registers that its
// work-groups must be smaller than the device's limit, as happens on phones.
func (k *kernel) checkGroupSize() error {
	d := k.device
	instance, err := k.instantiate()
	if err != nil {
		return err
	}
	defer d.cl.ReleaseKernel(instance)
	var limit uintptr
	result := d.cl.GetKernelWorkGroupInfo(instance, d.id, cl.KernelWorkGroupSize, unsafe.Sizeof(limit), unsafe.Pointer(&limit), nil)
	if result == cl.Success && int(limit) < k.groupSize {
		return fmt.Errorf("the device runs it in work-groups of at most %d, and it needs %d", limit, k.groupSize)
	}
	return check("clGetKernelWorkGroupInfo", result)
}

func (k *kernel) instantiate() (cl.Kernel, error) {
	var result cl.Result
	instance := k.device.cl.CreateKernel(k.program, dynlib.CString(k.name), &result)
	return instance, check("clCreateKernel", result)
}

// binary returns the built program, or nil if the driver keeps it to itself.
func (k *kernel) binary() []byte {
	d := k.device
	var size uintptr
	if d.cl.GetProgramInfo(k.program, cl.ProgramBinarySizes, unsafe.Sizeof(size), unsafe.Pointer(&size), nil) != cl.Success || size == 0 {
		return nil
	}
	var pins dynlib.Pins
	defer pins.Unpin()
	binary := make([]byte, size)
	first := dynlib.PinSlice(&pins, binary)
	if d.cl.GetProgramInfo(k.program, cl.ProgramBinaries, unsafe.Sizeof(first), unsafe.Pointer(&first), nil) != cl.Success {
		return nil
	}
	return binary
}

func (k *kernel) Free() { release(k.device, k.device.cl.ReleaseProgram, k.program) }
