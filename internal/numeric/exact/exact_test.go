package exact

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAgreesWithMath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := rapid.Float64Range(-700, 700).Draw(t, "x")
		require.InEpsilon(t, math.Exp(x), Exp(x), 1e-14)
		require.InDelta(t, x, Log(math.Exp(x)), 1e-12)
		require.InEpsilon(t, math.Pow(1e6, x/700), Pow(1e6, x/700), 1e-13)
		sin, cos := SinCos(x * 4000)
		require.InDelta(t, math.Sin(x*4000), sin, 1e-14)
		require.InDelta(t, math.Cos(x*4000), cos, 1e-14)
	})
}

func TestEdges(t *testing.T) {
	require.Zero(t, Exp(math.Inf(-1)))
	require.Equal(t, 1.0, Exp(0))
	require.Zero(t, Log(1))
	require.True(t, math.IsInf(Log(0), -1))
	require.Zero(t, Pow(0, 2))
}
