package lockstep

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Sampling chooses the samplers, with llama.cpp's names and meanings. Start
// from [DefaultSampling]: zero is not always "off".
type Sampling struct {
	Temperature    float64 // 0 is greedy
	TopK           int
	TopP, MinP     float64
	TypicalP       float64
	TopNSigma      float64
	XTCProbability float64
	XTCThreshold   float64

	Mirostat                 int // 1 or 2 replaces the filters
	MirostatTau, MirostatEta float64

	RepeatLastN      int // −1 is the whole text
	RepeatPenalty    float64
	PresencePenalty  float64
	FrequencyPenalty float64

	DRYMultiplier, DRYBase     float64
	DRYAllowedLength, DRYLastN int
	DRYBreakers                []string

	Order     string            // of the samplers, as letters (--sampling-seq)
	LogitBias map[int32]float64 // negative infinity bans a token
	IgnoreEOS bool
}

// DefaultSampling returns temperature 0.8, top-k 40, top-p 0.95 and min-p 0.05, with the rest off.
func DefaultSampling() *Sampling { return samplingOf(sample.Defaults()) }

// RecommendedSampling returns [DefaultSampling], changed as the model's generation_config.json or GGUF metadata recommend.
func (m *Model) RecommendedSampling() *Sampling {
	s, _, _ := m.runner.Advice.Follow(sample.Defaults(), noFlag)
	return samplingOf(s)
}

func noFlag(string) bool { return false }

func samplingOf(d sample.Settings) *Sampling {
	return &Sampling{
		Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP, TypicalP: d.TypicalP, TopNSigma: d.TopNSigma,
		XTCProbability: d.XTCProbability, XTCThreshold: d.XTCThreshold,
		Mirostat: d.Mirostat, MirostatTau: d.MirostatTau, MirostatEta: d.MirostatEta,
		RepeatLastN: d.RepeatLastN, RepeatPenalty: d.RepeatPenalty, PresencePenalty: d.PresencePenalty, FrequencyPenalty: d.FrequencyPenalty,
		DRYMultiplier: d.DRYMultiplier, DRYBase: d.DRYBase, DRYAllowedLength: d.DRYAllowedLength, DRYLastN: d.DRYLastN, DRYBreakers: d.DRYBreakers,
		Order: cmp.Or(string(d.Order), sample.DefaultOrder),
	}
}

// Greedy returns the sampling that always takes the likeliest token.
func Greedy() *Sampling {
	s := DefaultSampling()
	s.Temperature = 0
	return s
}

func (s *Sampling) settings(fallback sample.Settings) (settings sample.Settings, err error) {
	if s == nil {
		return fallback, nil
	}
	settings = sample.Settings{
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, TypicalP: s.TypicalP, TopNSigma: s.TopNSigma,
		XTCProbability: s.XTCProbability, XTCThreshold: s.XTCThreshold,
		Mirostat: s.Mirostat, MirostatTau: s.MirostatTau, MirostatEta: s.MirostatEta,
		RepeatLastN: s.RepeatLastN, RepeatPenalty: s.RepeatPenalty, PresencePenalty: s.PresencePenalty, FrequencyPenalty: s.FrequencyPenalty,
		DRYMultiplier: s.DRYMultiplier, DRYBase: s.DRYBase, DRYAllowedLength: s.DRYAllowedLength, DRYLastN: s.DRYLastN,
		DRYBreakers: slices.Clone(s.DRYBreakers), IgnoreEOS: s.IgnoreEOS,
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		settings.LogitBias = append(settings.LogitBias, sample.Bias{Token: token, Value: s.LogitBias[token]})
	}
	if s.Order != "" {
		settings.Order, err = sample.ParseSequence(s.Order)
	}
	return settings, err
}
