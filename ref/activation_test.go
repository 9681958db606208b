package ref

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// eachSize calls do with zero, and with numbers of both signs from 2^−exponent to 2^exponent in size.
func eachSize(t *testing.T, exponent float64, do func(x float32)) {
	Audit = true
	t.Cleanup(func() { Audit = false })
	do(0)
	for e := -exponent; e <= exponent; e += 1.0 / 64 {
		do(float32(math.Exp2(e)))
		do(-float32(math.Exp2(e)))
	}
}

func TestActivationsAreAccurate(t *testing.T) {
	want := [Activations]func(x float64) float64{
		SiLU:          func(x float64) float64 { return x / (1 + math.Exp(-x)) },
		GELU:          func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
		Identity:      func(x float64) float64 { return x },
		Sigmoid:       func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
		ClampedSwiGLU: func(x float64) float64 { return min(x, 7) / (1 + math.Exp(-1.702*min(x, 7))) },
	}
	for f := range Activations {
		eachSize(t, 40, func(x float32) {
			size := math.Abs(float64(x))
			if f == Sigmoid {
				size = 1
			}
			require.InDelta(t, want[f](float64(x)), activations[f].apply(x), 4e-7*size, "%v(%g)", f, x)
			for _, up := range []float32{Floor, Ceiling} { // which the audit must pass
				(&Gate{Activation: f, Factor: up}).Apply(make([]float32, 1), []float32{x}, nil, []float32{-x})
			}
		})
	}
}

func TestSoftCapIsAccurateAndTame(t *testing.T) {
	for _, limit := range []float32{LeastCap, 30, 50 * Log2E, MostCap} {
		eachSize(t, 80, func(x float32) {
			got := SoftCap(x, limit)
			require.InDelta(t, math.Tanh(float64(x)/float64(limit)), got/limit, 4e-7, "%g under %g", x, limit)
			require.Equal(t, math.Float32bits(Tame(got)), math.Float32bits(got))
		})
	}
}
