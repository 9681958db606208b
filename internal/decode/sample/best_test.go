package sample

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/ref"
)

func bestOf(row []float32) (best Logits) {
	best.Tokens = new(ref.Batch).BestColumns(row)
	for _, token := range best.Tokens {
		best.Values = append(best.Values, row[token])
	}
	return best
}

// The history and the biases fall on the best tokens, where they do most harm.
func TestTheBestGiveTheSameChoiceWhenTheySuffice(t *testing.T) {
	const size = 150
	rapid.Check(t, func(t *rapid.T) {
		row := drawRow(t, size)
		best := bestOf(row)
		for range 40 {
			settings := drawSettings(t, size)
			settings.TopK = rapid.SampledFrom([]int{settings.TopK, 55, 60, 62, 63, 64, 65}).Draw(t, "k")
			if rapid.Bool().Draw(t, "one stage before top-k") { // and none after, which might hide a wrong token
				first := []Stage(DefaultOrder)[settings.Seed%uint64(len(DefaultOrder))]
				settings.Order, settings.Mirostat, settings.PresencePenalty = []Stage{first, TopK}, 0, 30*settings.PresencePenalty
			}
			for _, token := range best.Tokens[:rapid.IntRange(0, 4).Draw(t, "lowered")] {
				settings.LogitBias = append(settings.LogitBias, Bias{token, rapid.SampledFrom([]float64{math.Inf(-1), -100}).Draw(t, "by")})
			}
			seen := best.Tokens[:rapid.SampledFrom([]int{0, 2, 9, 24, 63, 64}).Draw(t, "seen")]
			s, history := newSampler(t, settings, size), History{Committed: seen, Path: seen[:len(seen)/2]}
			if state := s.Start(nil); s.BestSuffice(history, state) {
				want, err := s.Draw(Logits{Values: row}, history, state)
				require.NoError(t, err)
				got, err := s.Draw(best, history, state)
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
		}
	})
}

func TestWhenTheBestSuffice(t *testing.T) {
	bans := func(count int32) (biases []Bias) {
		for token := range count {
			biases = append(biases, Bias{1 + token, math.Inf(-1)})
		}
		return biases
	}
	var history History
	for token := range int32(30) {
		history.Committed = append(history.Committed, token, token)
	}
	for want, cases := range map[bool]map[string]func(s *Settings){
		true: {
			"defaults":             func(*Settings) {},
			"greedy":               func(s *Settings) { s.Temperature, s.TopK, s.TopNSigma = 0, 0, 1 },
			"greedy mirostat":      func(s *Settings) { s.Temperature, s.Mirostat = 0, 2 },
			"top-k 64":             func(s *Settings) { s.TopK = 64 },
			"24 bans":              func(s *Settings) { s.LogitBias = bans(24) },
			"min-p first":          func(s *Settings) { s.Order = []Stage("mkt") },
			"a reward after top-k": func(s *Settings) { s.Order, s.PresencePenalty = []Stage("ket"), -1 },
			"24 tokens penalized":  func(s *Settings) { s.RepeatPenalty, s.RepeatLastN = 1.1, 48 },
			"greedy with DRY":      func(s *Settings) { s.Temperature, s.DRYMultiplier = 0, 1 },
		},
		false: {
			"no top-k":               func(s *Settings) { s.TopK = 0 },
			"top-k 65":               func(s *Settings) { s.TopK = 65 },
			"the largest top-k":      func(s *Settings) { s.TopK, s.LogitBias = math.MaxInt, bans(99) },
			"24 bans and the end":    func(s *Settings) { s.LogitBias, s.IgnoreEOS = bans(24), true },
			"24 bans and a bias":     func(s *Settings) { s.LogitBias = append(bans(24), Bias{70, -1}) },
			"a positive bias":        func(s *Settings) { s.LogitBias = []Bias{{3, 0.1}} },
			"a reward":               func(s *Settings) { s.RepeatPenalty, s.RepeatLastN = 0.9, 1 },
			"a reward for presence":  func(s *Settings) { s.PresencePenalty, s.RepeatLastN = -1, 1 },
			"a reward for frequency": func(s *Settings) { s.FrequencyPenalty, s.RepeatLastN = -1, 1 },
			"25 tokens penalized":    func(s *Settings) { s.RepeatPenalty, s.RepeatLastN = 1.1, 49 },
			"DRY's longer window":    func(s *Settings) { s.RepeatPenalty, s.RepeatLastN, s.DRYMultiplier = 1.1, 1, 1 },
			"temperature first":      func(s *Settings) { s.Order = []Stage("tk") },
			"top-p first":            func(s *Settings) { s.Order = []Stage("pk") },
			"top-n-sigma":            func(s *Settings) { s.TopNSigma = 1 },
			"mirostat":               func(s *Settings) { s.Mirostat = 2 },
			"greedy after typical":   func(s *Settings) { s.Temperature, s.TopK, s.TypicalP = 0, 0, 0.5 },
		},
	} {
		for name, change := range cases {
			settings := Defaults()
			change(&settings)
			s := newSampler(t, settings, 200)
			require.Equal(t, want, s.BestSuffice(history, s.Start(nil)), name)
			require.False(t, s.BestSuffice(history, s.Start(tokenList{tokens: history.Committed})), name)
		}
	}
}
