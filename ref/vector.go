package ref

import (
	"math"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// RMSNorm scales x to a root mean square of one, then by gain.
func RMSNorm(out, x, gain []float32, epsilon float32) {
	(&Norm{Gain: gain[:len(x)], Epsilon: epsilon}).Apply(out, x, nil)
}

// squares sums the squares of x. Element i's goes to lane i mod Lanes.
func squares(x []float32) float32 {
	var lanes [Lanes]float32
	for i, v := range x {
		lanes[i%Lanes] = addProduct(lanes[i%Lanes], v, v)
	}
	return fold(&lanes)
}

// NormScale is what Norm scales by, given the sum of so many squares.
func NormScale(squares float32, count int, epsilon float32) float32 {
	return rsqrt(addProduct(epsilon, squares, Reciprocal(float32(count))))
}

// Apply computes one row of the op. residual may be nil.
func (o *Norm) Apply(out, x, residual []float32) {
	for first := 0; first < len(x); first += len(o.Gain) {
		slice := x[first:][:len(o.Gain)]
		scale := NormScale(squares(slice), len(slice), o.Epsilon)
		for i, v := range slice {
			out[first+i] = tameSum(mul(mul(v, scale), o.Gain[i]), residual, first+i)
		}
	}
}

// Apply computes one row of the op. up and residual may be nil.
func (o *Gate) Apply(out, x, up, residual []float32) {
	for i := range out {
		v, factor := x[min(i, len(x)-1)], o.Factor
		if up != nil {
			factor = up[i]
		}
		out[i] = tameSum(mul(activations[o.Activation].apply(v), o.Activation.factor(factor)), residual, i)
	}
}

// tameSum adds an element of the residual, if there is one, and tames.
func tameSum(x float32, residual []float32, i int) float32 {
	if residual != nil {
		x += residual[i]
	}
	return Tame(x)
}

// Frequencies holds, for each pair of a head, the angle by which it turns per
// position and what it is scaled by.
type Frequencies []struct{ angle, scale, lead float64 }

// NewFrequencies works out a rotary embedding for heads of the given size.
func NewFrequencies(rope model.Rope, headDim int) Frequencies {
	f, turning := make(Frequencies, headDim/2), rope.Turning(headDim)
	spread := turning
	if rope.Proportional {
		spread = len(f)
	}
	for i := range f {
		if f[i].scale = 1; i >= turning {
			continue
		}
		f[i].angle, f[i].scale, f[i].lead = exact.Pow(rope.Base, float64(-i)/float64(spread)), float64(rope.Scale()), float64(rope.Lead)
		if rope.Factors != nil {
			f[i].angle /= float64(rope.Factors[i])
		}
	}
	return f
}

// Turns writes a position's cosines, then its sines. The host does this for
// every backend.
func (f Frequencies) Turns(turns []float32, position int32) {
	for i, pair := range f {
		sin, cos := exact.SinCos(float64((float64(position) + pair.lead) * pair.angle))
		turns[i], turns[len(f)+i] = Tame(float32(pair.scale*cos)), Tame(float32(pair.scale*sin))
	}
}

// RotateHead turns each pair of a head, after norming it if there is a gain.
func RotateHead(out, head, gain []float32, epsilon float32, turns []float32) {
	if gain != nil {
		RMSNorm(out, head, gain, epsilon)
		head = out
	}
	half := len(head) / 2
	for i := range half {
		a, b, cos, sin := head[i], head[half+i], turns[i], turns[half+i]
		out[i], out[half+i] = Tame(mul(a, cos)-mul(b, sin)), Tame(mul(a, sin)+mul(b, cos))
	}
}

// QueryScale is a model's scale at a position, times log2(e), which lets
// attention work in base 2. The host does this for every backend.
func QueryScale(s model.QueryScale, headDim int, position int32) float32 {
	scale := math.Log2E / math.Sqrt(float64(headDim))
	if s.Factor != 0 {
		scale = math.Log2E * float64(s.Factor)
	}
	if s.Growth != 0 && int(position) >= s.Period {
		scale *= 1 + float64(float64(s.Growth)*exact.Log(float64(1+int(position)/s.Period)))
	}
	return float32(scale)
}

// ScaleQuery readies a rotated query for Attend.
func ScaleQuery(query []float32, scale float32) {
	for i, q := range query {
		query[i] = Short(Tame(mul(q, scale)))
	}
}
