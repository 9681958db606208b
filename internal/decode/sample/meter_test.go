package sample

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyCostlySettingsSpendAMeter(t *testing.T) {
	const size, allowance = 50_000, 1 << 15
	vocabulary := Vocabulary{Size: size, Piece: func(int32) []byte { return []byte("word") }}
	for name, c := range map[string]struct {
		change func(*Settings)
		costly bool
	}{
		"the defaults":      {func(*Settings) {}, false},
		"whole rows":        {func(s *Settings) { s.TopK, s.TypicalP, s.RepeatPenalty = 0, 0.9, 1.1 }, false},
		"a stage, repeated": {func(s *Settings) { s.Order, s.TypicalP = slices.Repeat([]Stage{Typical}, maxStages), 0.999 }, true},
		"many biases":       {func(s *Settings) { s.LogitBias = make([]Bias, 600_000) }, true},
		"many breakers": {func(s *Settings) {
			s.DRYMultiplier, s.DRYBreakers = 1, slices.Repeat([]string{strings.Repeat("x", maxBreakerLength)}, maxBreakers)
		}, true},
	} {
		settings, meter := Defaults(), &Meter{Left: allowance}
		c.change(&settings)
		s, err := New(settings, vocabulary)
		require.NoError(t, err)
		_, err = s.Draw(Logits{Values: make([]float32, size)}, History{Committed: make([]int32, 4000)}, s.Meter(meter, s.Start(nil)))
		require.Equal(t, c.costly, meter.Spent(), name)
		require.Equal(t, c.costly, err != nil, name)
	}
}
