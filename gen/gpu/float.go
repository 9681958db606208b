package main

import (
	"math"

	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

const signBit = 1 << 31

func bitsOf(x float32) ir.Int { return ir.I(int(math.Float32bits(x))) }

func clamp(x ir.Float, limit float32) ir.Float { return x.Max(ir.F(-limit)).Min(ir.F(limit)) }

func magnitude(x ir.Float) ir.Int { return x.Bits().Mask(signBit - 1) }

// tame works on the bits, since Vulkan need not keep the sign of a zero.
func tame(x ir.Float) ir.Int {
	size := magnitude(x)
	return ir.Select(size.Less(bitsOf(ref.Floor)), ir.I(0), size.Min(bitsOf(ref.Ceiling)).Or(x.Bits().Mask(signBit)))
}

func short(bits ir.Int) ir.Int { return bits.Plus(0x400).Mask(^0x7ff) }

func nearest(x ir.Float) ir.Int {
	const shifter = 0x1.8p23
	return x.Add(ir.F(shifter)).Bits().Sub(bitsOf(shifter))
}

func pow2(n ir.Int) ir.Float { return n.Plus(127).Shl(23).AsFloat() }

func exp2(x ir.Float) ir.Float {
	n := nearest(x)
	f := x.Sub(n.Exactly())
	power := ir.F(ref.Exp2Series[0])
	for _, c := range ref.Exp2Series[1:] {
		power = ir.F(c).Add(power.Mul(f))
	}
	return power.Mul(pow2(n))
}

func reciprocal(x ir.Float) ir.Float {
	y := ir.I(ref.ReciprocalGuess).Sub(x.Bits()).AsFloat()
	for range 3 {
		y = y.Mul(ir.F(2).Sub(x.Mul(y)))
	}
	return y
}

func rsqrt(x ir.Float) ir.Float {
	y, half := ir.I(ref.RsqrtGuess).Sub(x.Bits().Shr(1)).AsFloat(), ir.F(0.5).Mul(x)
	for range 3 {
		y = y.Mul(ir.F(1.5).Sub(half.Mul(y).Mul(y)))
	}
	return y
}

// halves converts F16s by the device's own instruction, unless that was found to flush subnormals.
type halves struct{ native ir.Bool }

func halvesParams(k *ir.Kernel) halves {
	return halves{k.Special("NativeHalves", "1 if the device converts subnormal F16s exactly").Unequal(ir.I(0))}
}

// fromHalf converts the low (0) or the high (1) half of a word. Read as if it
// were normal, a subnormal s comes out as s/2 + 2^−15, which the second operand
// of Min undoes.
func (h halves) fromHalf(word ir.Int, which int) ir.Float {
	half := word.Shr(16 * which)
	size := half.Mask(0x7fff).Shl(13).Plus((127 - 15) << 23).AsFloat()
	size = size.Min(ir.F(-0x1p-14).AddExact(size, ir.F(2)))
	return ir.Select(h.native, word.Half(which), size.Bits().Or(half.Shl(16).Mask(signBit)).AsFloat())
}

func toHalf(x ir.Float) ir.Int {
	rest := magnitude(x).Min(bitsOf(quant.MaxHalf))
	subnormal := rest.AsFloat().Add(ir.F(0.5)).Bits().Mask(0xffff)
	normal := rest.Plus(0xfff - (127-15)<<23).Add(rest.Shr(13).Mask(1)).Shr(13)
	return ir.Select(rest.Less(bitsOf(0x1p-14)), subnormal, normal).Or(x.Bits().Shr(16).Mask(0x8000))
}

// A work-group folds ref.Lanes values in two steps of eight, with a barrier between.
const eight = 8

// foldEight combines eight values that lie a stride apart, the upper half with
// the lower until one is left.
func foldEight[T ir.Number](array ir.Array[T], first ir.Int, stride int, combine func(a, b T) T) T {
	var values [eight]T
	for i := range values {
		values[i] = array.Get(first.Plus(i * stride))
	}
	for half := eight / 2; half > 0; half /= 2 {
		for i := range half {
			values[i] = combine(values[i], values[half+i])
		}
	}
	return values[0]
}
