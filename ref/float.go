package ref

import "math"

// Every device rounds float32 add, subtract and multiply alike, and little
// else. This file builds the rest from those and from integer operations.

// A tensor's values are zero, or between these two in size. That leaves every
// op room to stay clear of subnormals and infinities.
const (
	Floor   = 0x1p-40
	Ceiling = 0x1p40
)

// Log2E turns a natural exponent into a binary one.
const Log2E float32 = math.Log2E

// mul is a product that the compiler may not fuse with an add.
func mul(a, b float32) float32 {
	if Audit {
		auditProduct(a, b)
	}
	return float32(a * b)
}

// addProduct is sum + a·b, rounded twice.
func addProduct(sum, a, b float32) float32 {
	sum += mul(a, b)
	if Audit {
		auditNormal(float64(sum))
	}
	return sum
}

// addExact is sum + a·b where the product is exact, so a backend may fuse it.
func addExact(sum, a, b float32) float32 {
	if Audit {
		auditExact(a, b)
	}
	return addProduct(sum, a, b)
}

func clamp(x, low, high float32) float32 { return min(max(x, low), high) }

// Tame brings x into the range of a tensor. A zero comes out as +0.
func Tame(x float32) float32 {
	if -Floor < x && x < Floor {
		return 0
	}
	return clamp(x, -Ceiling, Ceiling)
}

// Short rounds x to 13 significant bits, halves away from zero. Its product
// with an F16, which has 11, is exact.
func Short(x float32) float32 {
	return math.Float32frombits((math.Float32bits(x) + 0x400) &^ 0x7ff)
}

// nearest rounds to an integer, ties to even, for |x| ≤ 2^22.
func nearest(x float32) int32 {
	const shifter = 0x1.8p23 // floats of this size are one apart
	return int32(math.Float32bits(x+shifter) - math.Float32bits(shifter))
}

// pow2 is 2^n, for −126 ≤ n ≤ 127.
func pow2(n int32) float32 { return math.Float32frombits(uint32(n+127) << 23) }

// Exp2Series approximates 2^f for |f| ≤ ½, highest power first.
var Exp2Series = [...]float32{0x1.5c08e6p-10, 0x1.3d0c52p-7, 0x1.c6b6e4p-5, 0x1.ebf918p-3, 0x1.62e428p-1, 1}

// exp2 is 2^x, for |x| ≤ 60.
func exp2(x float32) float32 {
	n := nearest(x)
	f := x - float32(n)
	power := Exp2Series[0]
	for _, c := range Exp2Series[1:] {
		power = addProduct(c, power, f)
	}
	return mul(power, pow2(n))
}

// Subtracting a float's bits from these gives a first guess at its reciprocal,
// and subtracting half of its bits a first guess at its reciprocal square root.
const (
	ReciprocalGuess = 0x7ef311c7
	RsqrtGuess      = 0x5f375a86
)

// Reciprocal is 1/x, for positive x, by three steps of Newton's method.
func Reciprocal(x float32) float32 {
	y := math.Float32frombits(ReciprocalGuess - math.Float32bits(x))
	for range 3 {
		y = mul(y, 2-mul(x, y))
	}
	return y
}

// rsqrt is 1/√x, for positive x, by three steps of Newton's method.
func rsqrt(x float32) float32 {
	y, half := math.Float32frombits(RsqrtGuess-math.Float32bits(x)>>1), mul(0.5, x)
	for range 3 {
		y = mul(y, 1.5-mul(mul(half, y), y))
	}
	return y
}

// Lanes is the number of partial sums that fold adds up.
const Lanes = 64

// fold adds the upper half of the lanes to the lower, until one is left.
func fold(lanes *[Lanes]float32) float32 {
	for half := Lanes / 2; half > 0; half /= 2 {
		for i := range half {
			lanes[i] += lanes[half+i]
		}
	}
	return lanes[0]
}
