// Package exact computes float64 functions that give the same bits on every
// machine. Package math does not: it uses assembly on some architectures and
// fused multiply-adds on others. Every product here is converted before it
// meets an add, which forbids fusing.
//
// It is one of Lockstep's insides, with no compatibility promise.
package exact

import "math"

// Constants split in two, so that a multiple of the high part is exact.
const (
	ln2High    = 0x1.62e42feep-1
	ln2Low     = math.Ln2 - ln2High
	halfPiHigh = 0x1.921fb54p0
	halfPiLow  = math.Pi/2 - halfPiHigh
)

// Taylor series, highest power first.
var (
	expSeries = []float64{
		1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,
		1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1,
	}
	atanhSeries = []float64{1.0 / 21, 1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1}
	sinSeries   = []float64{-1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1}
	cosSeries   = []float64{1.0 / 20922789888000, -1.0 / 87178291200, 1.0 / 479001600, -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1}
)

func horner(series []float64, x float64) float64 {
	sum := series[0]
	for _, c := range series[1:] {
		sum = float64(sum*x) + c
	}
	return sum
}

// Exp returns e^x: zero below −708, and +Inf above 709.
func Exp(x float64) float64 {
	switch {
	case math.IsNaN(x):
		return x
	case x < -708:
		return 0
	case x > 709:
		return math.Inf(1)
	}
	n := math.RoundToEven(x * math.Log2E)
	r := x - float64(n*ln2High) - float64(n*ln2Low)
	return float64(horner(expSeries, r) * math.Float64frombits(uint64(int64(n)+1023)<<52))
}

// Log returns the natural logarithm: −Inf for zero, and NaN below it.
func Log(x float64) float64 {
	switch {
	case x == 0:
		return math.Inf(-1)
	case x < 0 || math.IsNaN(x):
		return math.NaN()
	case math.IsInf(x, 1):
		return x
	}
	m, e := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, e = float64(m*2), e-1
	}
	s, n := (m-1)/(m+1), float64(e)
	return float64(n*ln2High) + (float64(2*s*horner(atanhSeries, s*s)) + float64(n*ln2Low))
}

// Pow returns x^y, for x ≥ 0.
func Pow(x, y float64) float64 {
	if y == 0 || x == 1 {
		return 1
	}
	return Exp(float64(y * Log(x)))
}

// SinCos returns the sine and cosine of x, for |x| below 2^25.
func SinCos(x float64) (sin, cos float64) {
	n := math.RoundToEven(x * (2 / math.Pi))
	r := x - float64(n*halfPiHigh) - float64(n*halfPiLow)
	sin, cos = float64(r*horner(sinSeries, r*r)), horner(cosSeries, r*r)
	switch int64(n) & 3 {
	case 1:
		return cos, -sin
	case 2:
		return -sin, -cos
	case 3:
		return -cos, sin
	}
	return sin, cos
}
