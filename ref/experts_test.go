package ref

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func choose(r Routing, logits ...float32) (experts []int32, weights []float32) {
	chosen := make([]Choice, r.Used)
	r.Choose(chosen, logits)
	for _, c := range chosen {
		experts, weights = append(experts, c.Expert), append(weights, c.Weight)
	}
	return experts, weights
}

func TestRoutingWeighsByASoftmax(t *testing.T) {
	logits := []float32{0, float32(math.Log(2)), float32(math.Log(1.5)), float32(math.Log(6))}
	for _, c := range []struct {
		Routing
		want []float32
	}{
		{Routing{Used: 2}, []float32{0.25, 0.75}},
		{Routing{Used: 2, OverAll: true}, []float32{2 / 10.5, 6 / 10.5}},
		{Routing{Used: 2, Scales: []float32{9, 2, 9, -4}}, []float32{0.5, -3}},
	} {
		experts, weights := choose(c.Routing, logits...)
		require.Equal(t, []int32{1, 3}, experts)
		require.InDeltaSlice(t, c.want, weights, 2e-6)
	}
}

func TestRoutingTakesTheHighestLogitsAndBreaksTiesByIndex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logits := rapid.SliceOfN(rapid.SampledFrom([]float32{0, 1, -1, Floor, Ceiling, -Ceiling}), 1, 40).Draw(t, "logits")
		used := rapid.IntRange(1, len(logits)).Draw(t, "used")
		var want []int32
		for e, logit := range logits {
			ahead := 0
			for other, rival := range logits {
				if rival > logit || rival == logit && other < e {
					ahead++
				}
			}
			if ahead < used {
				want = append(want, int32(e))
			}
		}
		experts, _ := choose(Routing{Used: used}, logits...)
		require.Equal(t, want, experts)
	})
}

func TestClampedSwiGLUClampsAndShiftsItsFactor(t *testing.T) {
	out := make([]float32, 3)
	(&Gate{Activation: ClampedSwiGLU}).Apply(out, []float32{100, 100, 100}, []float32{-9, 0.5, 9}, nil)
	require.InDeltaSlice(t, []float32{-42, 10.5, 56}, out, 1e-3)
}
