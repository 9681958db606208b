package main

import (
	"math"

	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

const signBit = 1 << 31

func bitsOf(x float32) ir.Int { return ir.I(int(math.Float32bits(x))) }

func clamp(x ir.Float, limit float32) ir.Float { return evaluate(formula.Clamp(input(x), limit)).float }

func magnitude(x ir.Float) ir.Int { return x.Bits().Mask(signBit - 1) }

func tame(x ir.Float) ir.Int         { return evaluate(formula.Tame(input(x))).bits }
func short(bits ir.Int) ir.Int       { return evaluate(formula.Short(formula.Input(bitsLane(bits)))).bits }
func exp2(x ir.Float) ir.Float       { return evaluate(formula.Exp2(input(x))).float }
func reciprocal(x ir.Float) ir.Float { return evaluate(formula.Reciprocal(input(x))).float }
func rsqrt(x ir.Float) ir.Float      { return evaluate(formula.Rsqrt(input(x))).float }

func softCap(x, limit, rate ir.Float) ir.Float {
	return evaluate(formula.SoftCap(input(x), input(limit), input(rate))).float
}

func nearest(x ir.Float) ir.Int {
	const shifter = 0x1.8p23
	return x.Add(ir.F(shifter)).Bits().Sub(bitsOf(shifter))
}

func pow2(n ir.Int) ir.Float { return n.Plus(127).Shl(23).AsFloat() }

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
