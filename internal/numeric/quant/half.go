package quant

import "math"

// MaxHalf is the largest finite F16.
const MaxHalf = 65504

// FromHalf converts a finite F16 exactly, subnormals included.
func FromHalf(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	if rest < 0x400 {
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}

// ToHalf rounds to the nearest F16, ties to even, and saturates at ±MaxHalf.
// NaN stays NaN.
func ToHalf(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, rest := uint16(bits>>16&0x8000), bits&0x7fffffff
	size := math.Float32frombits(rest)
	switch {
	case rest > 0x7f800000:
		return 0x7e00
	case size >= MaxHalf:
		return sign | 0x7bff
	case size < 0x1p-14:
		// Floats near one half are 2^−24 apart, as F16 subnormals are.
		return sign | uint16(math.Float32bits(size+0.5))
	}
	return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
}

// toBrain rounds to the nearest BF16, ties to even.
func toBrain(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&0x7fffffff > 0x7f800000 {
		return 0x7fc0
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
