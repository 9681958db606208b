package sample

import (
	"fmt"
	"math"
	"slices"
)

// Settings chooses the samplers and their strengths. Start from Defaults: zero is not always "off".
type Settings struct {
	Seed   uint64
	Choice int // which of several replies to one request this is; each has its own noise

	Order []Stage // empty means DefaultOrder

	Temperature    float64 // 0 is greedy
	TopK           int     // off at 0 or less
	TopP           float64 // off at 1
	MinP           float64 // off at 0
	TypicalP       float64 // off at 1
	TopNSigma      float64 // off at 0 or less
	XTCProbability float64 // off at 0
	XTCThreshold   float64 // off above 0.5

	Mirostat    int     // 1 or 2 replaces the filters; off at 0
	MirostatTau float64 // the surprise to aim for, in bits
	MirostatEta float64 // the learning rate

	RepeatLastN      int     // the window of the three penalties: -1 is the whole history, 0 is off
	RepeatPenalty    float64 // off at 1
	PresencePenalty  float64
	FrequencyPenalty float64

	DRYMultiplier    float64 // off at 0
	DRYBase          float64
	DRYAllowedLength int
	DRYLastN         int      // -1 is the whole history, 0 is off
	DRYBreakers      []string // text that a repeat does not reach across

	LogitBias []Bias
	IgnoreEOS bool
}

// Bias is added to a token's logit before any sampler runs. Negative infinity bans the token.
type Bias struct {
	Token int32
	Value float64
}

// Defaults returns llama.cpp's default settings, with seed 0.
func Defaults() Settings {
	return Settings{
		Temperature: 0.8, TopK: 40, TopP: 0.95, MinP: 0.05, TypicalP: 1, TopNSigma: -1, XTCThreshold: 0.1,
		MirostatTau: 5, MirostatEta: 0.1,
		RepeatLastN: 64, RepeatPenalty: 1,
		DRYBase: 1.75, DRYAllowedLength: 2, DRYLastN: -1, DRYBreakers: []string{"\n", ":", `"`, "*"},
	}
}

// Limits that bound the work of one draw and keep its arithmetic finite.
const (
	maxStages        = 32
	maxBreakers      = 64
	maxBreakerLength = 64
	maxStrength      = 1e6
	minDivisor       = 1e-6
)

// SettingError names a setting that cannot be used, as the server and the command line spell it.
type SettingError struct {
	Field   string // such as "top_p"
	Flag    string // such as "--top-p"
	Problem string
}

func (e *SettingError) Error() string { return fmt.Sprintf("%s (%s) %s", e.Field, e.Flag, e.Problem) }

// Validate returns a *SettingError for the first setting that no model could use.
func (s Settings) Validate() error {
	for _, r := range []struct {
		field, flag      string
		value, low, high float64
	}{
		{"temperature", "--temp", s.Temperature, 0, maxStrength},
		{"top_p", "--top-p", s.TopP, 0, 1},
		{"min_p", "--min-p", s.MinP, 0, 1},
		{"typical_p", "--typical", s.TypicalP, 0, 1},
		{"top_n_sigma", "--top-nsigma", s.TopNSigma, -maxStrength, maxStrength},
		{"xtc_probability", "--xtc-probability", s.XTCProbability, 0, 1},
		{"xtc_threshold", "--xtc-threshold", s.XTCThreshold, 0, 1},
		{"mirostat", "--mirostat", float64(s.Mirostat), 0, 2},
		{"mirostat_tau", "--mirostat-ent", s.MirostatTau, 0, maxStrength},
		{"mirostat_eta", "--mirostat-lr", s.MirostatEta, 0, maxStrength},
		{"repeat_last_n", "--repeat-last-n", float64(s.RepeatLastN), -1, math.MaxInt32},
		{"repeat_penalty", "--repeat-penalty", s.RepeatPenalty, minDivisor, maxStrength},
		{"presence_penalty", "--presence-penalty", s.PresencePenalty, -maxStrength, maxStrength},
		{"frequency_penalty", "--frequency-penalty", s.FrequencyPenalty, -maxStrength, maxStrength},
		{"dry_multiplier", "--dry-multiplier", s.DRYMultiplier, 0, maxStrength},
		{"dry_base", "--dry-base", s.DRYBase, 1, maxStrength},
		{"dry_allowed_length", "--dry-allowed-length", float64(s.DRYAllowedLength), 0, math.MaxInt32},
		{"dry_penalty_last_n", "--dry-penalty-last-n", float64(s.DRYLastN), -1, math.MaxInt32},
	} {
		if !(r.value >= r.low && r.value <= r.high) { // so that NaN fails
			return &SettingError{r.field, r.flag,
				fmt.Sprintf("is %v; use a number from %.10g to %.10g", r.value, r.low, r.high)}
		}
	}
	if len(s.Order) > maxStages {
		return orderError("lists %d samplers; use at most %d", len(s.Order), maxStages)
	}
	if _, err := ParseSequence(string(s.Order)); err != nil {
		return err
	}
	unusable := func(breaker string) bool { return breaker == "" || len(breaker) > maxBreakerLength }
	if len(s.DRYBreakers) > maxBreakers || slices.ContainsFunc(s.DRYBreakers, unusable) {
		return &SettingError{"dry_sequence_breakers", "--dry-sequence-breaker",
			fmt.Sprintf("takes at most %d strings of 1 to %d bytes", maxBreakers, maxBreakerLength)}
	}
	for _, bias := range s.LogitBias {
		if math.IsNaN(bias.Value) || math.IsInf(bias.Value, 1) {
			return biasError("is %v for token %d; use a finite number, or -inf to ban it", bias.Value, bias.Token)
		}
	}
	return nil
}

func biasError(format string, args ...any) error {
	return &SettingError{"logit_bias", "--logit-bias", fmt.Sprintf(format, args...)}
}

// prepareBiases splits the logit bias into additions and bans.
func (s *Sampler) prepareBiases() error {
	size := s.vocabulary.Size
	for _, token := range s.vocabulary.Suppressed {
		s.banned.add(token)
	}
	for _, bias := range s.settings.LogitBias {
		switch {
		case bias.Token < 0 || int(bias.Token) >= size:
			return biasError("names token %d; this model's ids run from 0 to %d", bias.Token, size-1)
		case math.IsInf(bias.Value, -1):
			s.banned.add(bias.Token)
		default:
			s.biases++
		}
	}
	s.neverEnd = slices.Clone(s.banned)
	if s.settings.IgnoreEOS {
		for _, token := range s.vocabulary.End {
			s.neverEnd.add(token)
		}
	}
	for token := range int32(size) {
		if !s.neverEnd.has(token) {
			return nil
		}
	}
	return biasError("leaves no token to draw; ban fewer")
}
