package ref

import (
	"math"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// RMSNorm scales x to a root mean square of one, then by gain.
// Element i's square goes to lane i mod Lanes.
func RMSNorm(out, x, gain []float32, epsilon float32) {
	var squares [Lanes]float32
	for i, v := range x {
		squares[i%Lanes] = addProduct(squares[i%Lanes], v, v)
	}
	scale := NormScale(fold(&squares), len(x), epsilon)
	for i, v := range x {
		out[i] = Tame(mul(mul(v, scale), gain[i]))
	}
}

// NormScale is what Norm scales by, given the sum of so many squares.
func NormScale(squares float32, count int, epsilon float32) float32 {
	return rsqrt(addProduct(epsilon, squares, Reciprocal(float32(count))))
}

// GateLimit bounds the exponent inside SiLU.
const GateLimit = 60

// SwiGLU is SiLU(x)·up + residual. Either of the two may be nil.
func SwiGLU(out, x, up, residual []float32) {
	for i, v := range x {
		y := mul(v, Reciprocal(1+exp2(clamp(mul(v, -Log2E), -GateLimit, GateLimit))))
		if up != nil {
			y = mul(y, up[i])
		}
		if residual != nil {
			y += residual[i]
		}
		out[i] = Tame(y)
	}
}

// Frequencies holds, for each pair of a head, the angle by which it turns per
// position and what it is scaled by.
type Frequencies []struct{ angle, scale float64 }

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
		f[i].angle, f[i].scale = exact.Pow(rope.Base, float64(-i)/float64(spread)), float64(rope.Scale())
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
		sin, cos := exact.SinCos(float64(float64(position) * pair.angle))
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

// ScaleQuery readies a rotated query for AttendHead.
func ScaleQuery(query []float32, scale float32) {
	for i, q := range query {
		query[i] = Short(Tame(mul(q, scale)))
	}
}
