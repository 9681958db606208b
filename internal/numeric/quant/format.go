// Package quant defines the weight formats: their sizes, and what their bytes
// mean. It is one of Lockstep's insides, with no compatibility promise.
package quant

import (
	"fmt"
	"math"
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

	IQ2_XXS Format = 16
	IQ2_XS  Format = 17
	IQ3_XXS Format = 18
	IQ4_NL  Format = 20
	IQ3_S   Format = 21
	IQ2_S   Format = 22
	IQ4_XS  Format = 23
	MXFP4   Format = 39
)

// All lists every format. The generators and the tests range over it.
var All = []Format{
	F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K,
	IQ4_NL, IQ4_XS, MXFP4, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS,
}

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
	OddScales   bool // a stored scale n stands for 2n+1

	Values *[16]int8 // what each code of 4 bits stands for; nil where that is the code less Offset
	Grid   *Grid     // nil where a block stores the codes themselves

	DShift      int  // D is the stored F16 over 2^DShift
	DIsExponent bool // a block stores a byte e in place of that F16, and D is 2^(e−128)

	dAt, mAt int // where a block keeps D and M
}

// Grid is the runs of magnitudes that a format chooses from. A block stores an
// index for each run, and a sign for each weight. A weight's code is its
// magnitude's, plus SignCode if it is negative.
type Grid struct {
	Run       int // weights in an entry: 4 or 8
	IndexBits int
	SignBits  int      // stored for 8 weights; if 7, the eighth makes the number of negatives even
	Entries   []uint32 // nibble i is the code of weight i's magnitude
}

// SignCode is the bit of a code that negates it, in a format with a grid.
const SignCode = 8

var (
	iq4Values = &[16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	iq2Values = signed(8, 25, 43)
)

// signed returns the values of codes that are a magnitude and a sign.
func signed(magnitudes ...int8) *[16]int8 {
	var values [16]int8
	for code, m := range magnitudes {
		values[code], values[code|SignCode] = m, -m
	}
	return &values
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

	IQ4_NL: {Name: "IQ4_NL", Size: 32, Bytes: 18, Bits: 4, Group: 32, Values: iq4Values},
	IQ4_XS: {Name: "IQ4_XS", Size: 256, Bytes: 136, Bits: 4, Group: 32, ScaleBits: 6, ScaleOffset: 32, Values: iq4Values},
	MXFP4:  {Name: "MXFP4", Size: 32, Bytes: 17, Bits: 4, Group: 32, Values: signed(0, 1, 2, 3, 4, 6, 8, 12), DIsExponent: true},
	IQ3_S: {
		Name: "IQ3_S", Size: 256, Bytes: 110, Bits: 4, Group: 32, ScaleBits: 4, OddScales: true,
		Values: signed(1, 3, 5, 7, 9, 11, 13, 15), Grid: &Grid{Run: 4, IndexBits: 9, SignBits: 8, Entries: gridIQ3_S},
	},
	IQ3_XXS: {
		Name: "IQ3_XXS", Size: 256, Bytes: 98, Bits: 4, Group: 32, ScaleBits: 4, OddScales: true, DShift: 2,
		Values: signed(4, 12, 20, 28, 36, 44, 52, 62), Grid: &Grid{Run: 4, IndexBits: 8, SignBits: 7, Entries: gridIQ3_XXS},
	},
	IQ2_S: {
		Name: "IQ2_S", Size: 256, Bytes: 82, Bits: 4, Group: 16, ScaleBits: 4, OddScales: true, DShift: 3,
		Values: iq2Values, Grid: &Grid{Run: 8, IndexBits: 10, SignBits: 8, Entries: gridIQ2_S},
	},
	IQ2_XS: {
		Name: "IQ2_XS", Size: 256, Bytes: 74, Bits: 4, Group: 16, ScaleBits: 4, OddScales: true, DShift: 3,
		Values: iq2Values, Grid: &Grid{Run: 8, IndexBits: 9, SignBits: 7, Entries: gridIQ2_XS},
	},
	IQ2_XXS: {
		Name: "IQ2_XXS", Size: 256, Bytes: 66, Bits: 4, Group: 32, ScaleBits: 4, OddScales: true, DShift: 3,
		Values: iq2Values, Grid: &Grid{Run: 8, IndexBits: 8, SignBits: 7, Entries: gridIQ2_XXS},
	},
}

// Value is the integer that a code stands for.
func (t *Traits) Value(code uint8) int32 {
	if t.Values != nil {
		return int32(t.Values[code&15])
	}
	return int32(code) - int32(t.Offset)
}

// Scale is the integer that a group's stored scale stands for.
func (t *Traits) Scale(stored uint8) int32 {
	if t.OddScales {
		return 2*int32(stored) + 1
	}
	return int32(stored) - int32(t.ScaleOffset)
}

// Factor is the number that a block's D stands for. It is exact.
func (t *Traits) Factor(d uint16) float32 {
	if t.DIsExponent {
		return float32(math.Ldexp(1, int(d)-exponentBias))
	}
	return FromHalf(d) * math.Float32frombits(uint32(127-t.DShift)<<23)
}

// exponentBias is the stored exponent of a D of one.
const exponentBias = 128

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
