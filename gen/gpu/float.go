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

func toFloat(n ir.Int) ir.Float { return n.Mask(^0xfff).Exactly().Add(n.Mask(0xfff).Exactly()) }

// fromHalf converts the low 16 bits of a word. A device's own conversion may
// flush subnormals. Read as if it were normal, a subnormal s comes out as
// s/2 + 2^−15, which the second operand of Min undoes.
func fromHalf(h ir.Int) ir.Float {
	size := h.Mask(0x7fff).Shl(13).Plus((127 - 15) << 23).AsFloat()
	size = size.Min(ir.F(-0x1p-14).AddExact(size, ir.F(2)))
	return size.Bits().Or(h.Shl(16).Mask(signBit)).AsFloat()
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

// normParams declares a norm's parameters, and returns the function that gives
// its scale for the vector at an offset. All of a work-group must call that.
func normParams(k *ir.Kernel) func(scratch ir.Buffer, x, width ir.Int) ir.Float {
	epsilon := k.Param("Epsilon", "as bits").AsFloat()
	inverse := k.Param("Inverse", "the bits of the reciprocal of the count").AsFloat()
	return func(scratch ir.Buffer, x, width ir.Int) ir.Float {
		sum := ir.NewVar(k, "squares", ir.F(0))
		k.For(k.Thread(), width, eight*ref.Lanes, func(first ir.Int) {
			squares := sum.Get()
			for n := range eight { // so that eight loads are in flight
				i := first.Plus(n * ref.Lanes)
				v := ir.Select(i.Less(width), scratch.Float(x.Add(i.Min(width.Plus(-1)))), ir.F(0))
				squares = squares.Add(v.Mul(v))
			}
			sum.Set(squares)
		})
		lanes, folded := ir.Local[ir.Float](k, "lanes", ref.Lanes), ir.Local[ir.Float](k, "folded", eight)
		lanes.Set(k.Thread(), sum.Get())
		k.Barrier()
		k.If(k.Thread().Less(ir.I(eight)), func() { folded.Set(k.Thread(), foldEight(lanes, k.Thread(), eight, ir.Float.Add)) })
		k.Barrier()
		return rsqrt(epsilon.Add(foldEight(folded, ir.I(0), 1, ir.Float.Add).Mul(inverse)))
	}
}
