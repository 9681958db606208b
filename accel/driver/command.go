package driver

import "fmt"

// MaxParams is the number of parameters that fit in the 128 bytes of push
// constants that every Vulkan device has.
const MaxParams = 32

// Access says what a kernel does with one of its buffers.
type Access int

// The kinds of access. Commands that only read a range may overlap in time.
const (
	ReadWrite Access = iota
	ReadOnly
)

// KernelSource describes a kernel. A driver reads the code for its own API.
//
// In SPIR-V, the entry point is "main", buffer i is the storage buffer at set
// 0 and binding i, the parameters are a push-constant block of uints, and
// Constants[i] is the specialization constant with id i. The work-group size
// is the module's own, so it should be one of the constants.
//
// In OpenCL C, the entry point is Name, the arguments are a global pointer for
// each buffer and then a uint for each parameter, and Constants[i] is the
// macro SPECi, an unsigned literal.
type KernelSource struct {
	Name        string
	SPIRV       []byte
	OpenCL      string
	Constants   []uint32
	Buffers     []Access
	Params      int  // at most MaxParams
	GroupSize   int  // invocations in a work-group, all along the first dimension
	LocalMemory int  // bytes that a work-group shares
	Matrix      bool // it uses the matrix unit, and so needs full subgroups
}

// A Range is a non-empty part of a buffer. In a dispatch, Offset is a multiple
// of Limits.Alignment and Size is at most Limits.MaxBinding.
type Range struct {
	Buffer       Buffer
	Offset, Size int64
}

// Whole returns the range that covers a buffer.
func Whole(buffer Buffer) Range {
	return Range{Buffer: buffer, Size: buffer.Size()}
}

// CheckBounds returns an error unless size bytes at offset lie inside the buffer.
func CheckBounds(buffer Buffer, offset, size int64) error {
	if offset < 0 || size < 0 || size > buffer.Size()-offset {
		return fmt.Errorf("%d bytes at offset %d lie outside a buffer of %d", size, offset, buffer.Size())
	}
	return nil
}

// Overlaps reports whether two ranges share a byte.
func (r Range) Overlaps(other Range) bool {
	return r.Buffer == other.Buffer && r.Offset < other.Offset+other.Size && other.Offset < r.Offset+r.Size
}

// A Command is a Dispatch or a Copy.
type Command interface {
	command()
}

// Dispatch runs a kernel on a grid of work-groups, at least one each way.
type Dispatch struct {
	Kernel  Kernel
	Buffers []Range
	Params  []uint32
	Groups  [3]int
}

// Copy copies between two ranges of the same size that do not overlap.
type Copy struct {
	From, To Range
}

func (Dispatch) command() {}
func (Copy) command()     {}
