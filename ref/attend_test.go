package ref

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func TestASinkJoinsTheSoftmaxUnscaledAndUncapped(t *testing.T) {
	const positions, scoreCap = AttentionGroup + 70, 4
	random := rand.New(rand.NewPCG(1, 2))
	var keys, values [positions]uint16
	for p := range positions {
		keys[p], values[p] = quant.ToHalf(float32(random.NormFloat64())), quant.ToHalf(1+random.Float32())
	}
	attend := func(first int, sinks ...float32) float32 {
		out := make([]float32, 1)
		(&Attend{Cap: scoreCap, Sinks: sinks}).Apply(out, []float32{2}, 1, first, positions, func(p int) (key, value []uint16) {
			return keys[p:][:1], values[p:][:1]
		})
		return out[0]
	}
	for _, first := range []int{0, positions - 128, positions - 1} {
		for _, sink := range []float32{-3, 0, 2.6, 9, 20} {
			mixed, total := 0.0, math.Exp(float64(sink))
			for p := first; p < positions; p++ {
				weight := math.Exp(scoreCap * math.Tanh(2*math.Ln2*float64(quant.FromHalf(keys[p]))/scoreCap))
				mixed, total = mixed+weight*float64(quant.FromHalf(values[p])), total+weight
			}
			assert.InEpsilon(t, mixed/total, attend(first, 0, sink), 3e-4, "from %d, with a sink of %v", first, sink)
		}
		assert.Zero(t, attend(first, 0, 1e30))
		assert.Equal(t, math.Float32bits(attend(first)), math.Float32bits(attend(first, 0, -1e30)))
	}
}
