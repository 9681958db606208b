// Package quant defines the weight formats: their sizes, and what their bytes
// mean. It is one of Lockstep's insides, with no compatibility promise.
package quant

import (
	"fmt"
	"strings"
)

// Format is a weight format. The values are GGUF's type ids.
type Format uint32

// The formats, by GGUF's names.
const (
	F32  Format = 0
	F16  Format = 1
	Q4_0 Format = 2
	Q4_1 Format = 3
	Q5_0 Format = 6
	Q5_1 Format = 7
	Q8_0 Format = 8
	Q2_K Format = 10
	Q3_K Format = 11
	Q4_K Format = 12
	Q5_K Format = 13
	Q6_K Format = 14
	BF16 Format = 30
)

// All lists every format. The generators and the tests range over it.
var All = []Format{F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K}

// Traits describes a format in the terms of Block.
type Traits struct {
	Name  string
	Size  int // weights in a block; 1 for the float formats
	Bytes int // in a block

	Bits   int // in a code
	Offset int // subtracted from each code
	Group  int // weights that share a scale and a minimum

	ScaleBits   int // in a group's scale and minimum; 0 where both are always 1
	ScaleOffset int // subtracted from each scale
	HasMin      bool

	dAt, mAt int // where a block keeps D and M
}

var traits = [...]Traits{
	F32:  {Name: "F32", Size: 1, Bytes: 4},
	F16:  {Name: "F16", Size: 1, Bytes: 2},
	BF16: {Name: "BF16", Size: 1, Bytes: 2},
	Q8_0: {Name: "Q8_0", Size: 32, Bytes: 34, Bits: 8, Offset: 128, Group: 32},
	Q4_0: {Name: "Q4_0", Size: 32, Bytes: 18, Bits: 4, Offset: 8, Group: 32},
	Q4_1: {Name: "Q4_1", Size: 32, Bytes: 20, Bits: 4, Group: 32, HasMin: true, mAt: 2},
	Q5_0: {Name: "Q5_0", Size: 32, Bytes: 22, Bits: 5, Offset: 16, Group: 32},
	Q5_1: {Name: "Q5_1", Size: 32, Bytes: 24, Bits: 5, Group: 32, HasMin: true, mAt: 2},
	Q2_K: {Name: "Q2_K", Size: 256, Bytes: 84, Bits: 2, Group: 16, ScaleBits: 4, HasMin: true, dAt: 80, mAt: 82},
	Q3_K: {Name: "Q3_K", Size: 256, Bytes: 110, Bits: 3, Offset: 4, Group: 16, ScaleBits: 6, ScaleOffset: 32, dAt: 108},
	Q4_K: {Name: "Q4_K", Size: 256, Bytes: 144, Bits: 4, Group: 32, ScaleBits: 6, HasMin: true, mAt: 2},
	Q5_K: {Name: "Q5_K", Size: 256, Bytes: 176, Bits: 5, Group: 32, ScaleBits: 6, HasMin: true, mAt: 2},
	Q6_K: {Name: "Q6_K", Size: 256, Bytes: 210, Bits: 6, Offset: 32, Group: 16, ScaleBits: 8, ScaleOffset: 128, dAt: 208},
}

// Parse finds a format by its name, in any case.
func Parse(name string) (Format, bool) {
	for _, f := range All {
		if strings.EqualFold(name, f.String()) {
			return f, true
		}
	}
	return 0, false
}

// Valid reports whether f is one of All.
func (f Format) Valid() bool { return f < Format(len(traits)) && traits[f].Size > 0 }

func (f Format) String() string {
	if !f.Valid() {
		return fmt.Sprintf("type %d", uint32(f))
	}
	return traits[f].Name
}

// Traits returns the format's description, which must not be changed.
func (f Format) Traits() *Traits { return &traits[f] }

// IsFloat reports whether each weight is stored as a float of its own.
func (f Format) IsFloat() bool { return traits[f].Size == 1 }

// BlockSize is the number of weights in a block. A row holds whole blocks.
func (f Format) BlockSize() int { return traits[f].Size }

// Bytes is the size of a row of so many weights.
func (f Format) Bytes(cols int) int { return cols / traits[f].Size * traits[f].Bytes }
