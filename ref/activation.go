package ref

import "math"

// Activation is a function that Gate applies to each element.
type Activation int

// The activations. Each has its definition in activations.
const (
	SiLU          Activation = iota
	GELU                     // the approximation by tanh
	Identity                 // which makes Gate scale and add
	ClampedSwiGLU            // gpt-oss's, which also changes what it is multiplied by
	Sigmoid
	// Activations is their number.
	Activations
)

var activations = [Activations]struct {
	name  string
	apply func(x float32) float32
}{
	SiLU:     {"SiLU", func(x float32) float32 { return mul(x, logistic(mul(x, -Log2E))) }},
	GELU:     {"GELU", func(x float32) float32 { return mul(x, logistic(mul(x, addProduct(GELULinear, mul(x, x), GELUCubic)))) }},
	Identity: {"Identity", func(x float32) float32 { return x }},
	Sigmoid:  {"Sigmoid", func(x float32) float32 { return logistic(mul(x, -Log2E)) }},
	ClampedSwiGLU: {"ClampedSwiGLU", func(x float32) float32 {
		x = min(x, SwiGLULimit)
		return mul(x, logistic(mul(x, SwiGLURate)))
	}},
}

// ClampedSwiGLU is g·σ(1.702·g)·(u + 1), with the gate g at most the limit, and u within it.
const (
	SwiGLULimit         = 7
	SwiGLURate  float32 = -1.702 * math.Log2E
)

// factor is what Gate multiplies the activation by, given an element of Up.
func (f Activation) factor(up float32) float32 {
	if f == ClampedSwiGLU {
		return clamp(up, -SwiGLULimit, SwiGLULimit) + 1
	}
	return up
}

func (f Activation) String() string { return activations[f].name }

// GELU is x·σ(2·√(2/π)·(x + 0.044715·x³)). These are that argument's
// coefficients, times −log₂e.
const (
	GELULinear float32 = -2.302208198144325
	GELUCubic  float32 = -0.1029432395800235
)

// ExponentLimit bounds the exponent inside an activation or a soft cap.
const ExponentLimit = 60

func boundedExp2(e float32) float32 { return exp2(clamp(e, -ExponentLimit, ExponentLimit)) }

// logistic is 1/(1 + 2^e).
func logistic(e float32) float32 { return Reciprocal(1 + boundedExp2(e)) }

// A soft cap's limit lies between these.
const (
	LeastCap = 0x1p-10
	MostCap  = 0x1p12
)

// SoftCap is limit·tanh(x/limit), for x zero or between 2^−80 and 2^80 in size.
func SoftCap(x, limit float32) float32 {
	power := boundedExp2(mul(x, CapRate(limit)))
	return mul(mul(1-power, Reciprocal(1+power)), limit)
}

// CapRate turns the x of SoftCap into its exponent.
func CapRate(limit float32) float32 { return mul(Reciprocal(limit), -2*Log2E) }
