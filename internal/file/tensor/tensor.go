// Package tensor is what the readers of GGUF, safetensors and PyTorch files have
// in common: a set of named tensors whose bytes are read on demand. It is one of
// Lockstep's insides, with no compatibility promise.
package tensor

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// ErrCutShort reports a file that ends before its contents do.
var ErrCutShort = errors.New("the file is cut short (truncated) or damaged; download it again")

// Tensor locates one tensor's bytes, which are little-endian and in row order.
type Tensor struct {
	Name  string
	Path  string            // of the file that holds it
	Type  string            // as GGUF or safetensors spell it: "BF16", "Q4_K", "I64"
	Shape []int             // outermost first, as in PyTorch: a matrix is [rows, cols]
	Data  *io.SectionReader // nil for a type that Lockstep cannot read
}

// Format returns the format of a tensor of weights. An unsupported type is
// refused here rather than when the file is opened, since the file's vocabulary
// and its other tensors are still of use.
func (t Tensor) Format() (quant.Format, error) {
	format, ok := quant.Parse(t.Type)
	if !ok {
		return 0, fmt.Errorf("%s: tensor %s has type %s, which is not supported; use a model whose weights are among %v, such as a Q4_K_M or Q8_0 file",
			t.Path, t.Name, t.Type, quant.All)
	}
	return format, nil
}

// Size is the number of bytes that the tensor's type and shape call for, or -1
// for a type that Lockstep cannot read.
func (t Tensor) Size() (int64, error) {
	block, size := 1, int64(-1)
	if format, ok := quant.Parse(t.Type); ok {
		block = format.BlockSize()
		size = int64(format.Bytes(block))
	} else if width := IntegerSize(t.Type); width > 0 {
		size = int64(width)
	} else if t.Type == "U8" { // the codes and the exponents of MXFP4, in a folder
		size = 1
	} else {
		return size, nil
	}
	if block > 1 && (len(t.Shape) == 0 || t.Shape[len(t.Shape)-1]%block != 0) {
		return 0, fmt.Errorf("tensor %s has shape %v, whose rows are not whole %s blocks of %d; convert the model again",
			t.Name, t.Shape, t.Type, block)
	}
	for _, n := range t.Shape {
		if n < 0 || n > math.MaxInt32 || n > 0 && size > math.MaxInt64/int64(n) {
			return 0, fmt.Errorf("tensor %s has the impossible shape %v; the file is damaged", t.Name, t.Shape)
		}
		size *= int64(n)
	}
	return size / int64(block), nil
}

// IntegerSize is the size of an element of one of the types that hold tables of
// token ids, and 0 for any other type.
func IntegerSize(typ string) int {
	switch typ {
	case "I32":
		return 4
	case "I64":
		return 8
	}
	return 0
}

// Locate sets Data to the tensor's bytes, which start at offset in region.
func (t *Tensor) Locate(region *io.SectionReader, offset uint64) error {
	size, err := t.Size()
	if err != nil || size < 0 {
		return err
	}
	if size > region.Size() || offset > uint64(region.Size()-size) {
		return fmt.Errorf("tensor %s runs past the end: %w", t.Name, ErrCutShort)
	}
	t.Data = io.NewSectionReader(region, int64(offset), size)
	return nil
}
