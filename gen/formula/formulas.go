package formula

import "github.com/lockstep/lockstep/ref"

// Activations describes each of ref's.
var Activations = [ref.Activations]func(x Value) Value{
	ref.SiLU: func(x Value) Value { return x.Mul(logistic(x.Mul(Float(-ref.Log2E)))) },
	ref.GELU: func(x Value) Value {
		return x.Mul(logistic(x.Mul(x.Mul(x).Mul(Float(ref.GELUCubic)).Add(Float(ref.GELULinear)))))
	},
	ref.Identity: func(x Value) Value { return x },
	ref.Sigmoid:  func(x Value) Value { return logistic(x.Mul(Float(-ref.Log2E))) },
	ref.ClampedSwiGLU: func(x Value) Value {
		limit := Float(ref.SwiGLULimit) // the minimum is taken twice, since AVX2 has no registers to keep it in
		return logistic(x.Min(limit).Mul(Float(ref.SwiGLURate))).Mul(x.Min(limit))
	},
}

// BoundedExp2 is 2^e, with e first brought within ref.ExponentLimit.
func BoundedExp2(e Value) Value { return Exp2(Clamp(e, ref.ExponentLimit)) }

func logistic(e Value) Value { return Reciprocal(BoundedExp2(e).Add(Float(1))) }

// SoftCap is ref.SoftCap, given the limit's CapRate.
func SoftCap(x, limit, rate Value) Value {
	power, one := BoundedExp2(x.Mul(rate)), Float(1)
	return one.Sub(power).Mul(Reciprocal(power.Add(one))).Mul(limit)
}

// CapRate is ref.CapRate.
func CapRate(limit Value) Value { return Reciprocal(limit).Mul(Float(-2 * ref.Log2E)) }

// Normed is an element of ref.Norm, before any residual and untamed.
func Normed(x, scale, gain Value) Value { return x.Mul(scale).Mul(gain) }

// Turn is a pair of ref.RotateHead, untamed.
func Turn(a, b, cos, sin Value) (low, high Value) {
	return a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos))
}

// Query is an element of ref.ScaleQuery.
func Query(x, scale Value) Value { return Short(Tame(x.Mul(scale))) }

// Gate is an element of ref.Gate.
func Gate(f ref.Activation, x, up, residual Value) Value {
	return Tame(Gated(f, x, up).Add(residual))
}

// Gated is an element of ref.Gate, before any residual and untamed.
func Gated(f ref.Activation, x, up Value) Value {
	if f == ref.ClampedSwiGLU {
		up = Clamp(up, ref.SwiGLULimit).Add(Float(1))
	}
	return Activations[f](x).Mul(up)
}

// Lift keeps x at least floor away from zero.
func Lift(x Value, floor float32) Value { return x.Flush(Float(2 * floor)).Add(Float(floor)) }

// Correction is an element of ref.Change's Corrections, given what the state holds for the key.
func Correction(value, held, decay, strength Value) Value {
	return Lift(Tame(value.Sub(held.Mul(decay))).Mul(strength), ref.CorrectionFloor)
}

// Clamp brings x to between −limit and limit.
func Clamp(x Value, limit float32) Value { return x.Max(Float(-limit)).Min(Float(limit)) }

// Tame is ref.Tame.
func Tame(x Value) Value { return Clamp(x, ref.Ceiling).Flush(Float(ref.Floor)) }

// Short is ref.Short.
func Short(x Value) Value { return x.AddBits(Bits(0x400)).And(Bits(^uint32(0x7ff))) }

// Exp2 is 2^x, for |x| ≤ 60.
func Exp2(x Value) Value {
	n := x.Nearest()
	f, power := x.Sub(n.ToFloat()), Float(ref.Exp2Series[0])
	for _, c := range ref.Exp2Series[1:] {
		power = power.Mul(f).Add(Float(c))
	}
	return power.AddBits(n.ShiftLeft(23))
}

// Reciprocal is ref.Reciprocal.
func Reciprocal(x Value) Value {
	y, two := Bits(ref.ReciprocalGuess).SubBits(x), Float(2)
	for range 3 {
		y = y.Mul(two.Sub(x.Mul(y)))
	}
	return y
}

// Rsqrt is 1/√x, for positive x.
func Rsqrt(x Value) Value {
	y, half, threeHalves := Bits(ref.RsqrtGuess).SubBits(x.ShiftRight(1)), x.Mul(Float(0.5)), Float(1.5)
	for range 3 {
		y = y.Mul(threeHalves.Sub(half.Mul(y).Mul(y)))
	}
	return y
}
