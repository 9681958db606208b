package ref

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestBuiltFunctionsAreAccurate(t *testing.T) {
	for x := float32(-60); x <= 60; x += 0.003 {
		power := math.Exp2(float64(x))
		for _, ratio := range []float64{
			float64(exp2(x)) / power,
			float64(Reciprocal(float32(power))) * power,
			float64(rsqrt(float32(power))) * math.Sqrt(power),
		} {
			if math.Abs(ratio-1) > 4e-7 {
				t.Fatalf("off by %g at 2^%g", ratio-1, x)
			}
		}
	}
}

func TestRounding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, x := rapid.Int32().Draw(t, "n"), rapid.Float32Range(-0x1p22, 0x1p22).Draw(t, "x")
		require.Equal(t, float32(n), toFloat(n))
		require.Equal(t, int32(math.RoundToEven(float64(x))), nearest(x))
		require.NotPanics(t, func() { auditExact(Short(Tame(x)), 2047) })
	})
	require.Zero(t, math.Float32bits(Tame(-0x1p-41)))
	require.Equal(t, float32(-Ceiling), Tame(-1e30))
}

func TestAuditCatchesWhatDevicesDisagreeOn(t *testing.T) {
	Audit = true
	defer func() { Audit = false }()
	require.Panics(t, func() { mul(0x1p-70, 0x1p-70) })
	require.Panics(t, func() { mul(0x1p70, 0x1p70) })
	require.Panics(t, func() { addProduct(0x1.000002p-120, -1, 0x1p-120) })
	require.Panics(t, func() { addExact(0, 1.0/3, 1.0/3) })
}
