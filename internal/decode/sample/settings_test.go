package sample

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadSettingsAreRefusedByName(t *testing.T) {
	ban := math.Inf(-1)
	for want, set := range map[string]func(*Settings){
		"temperature (--temp) is -1; use a number from 0 to 1000000": func(s *Settings) { s.Temperature = -1 },

		"top_p (--top-p) is 1.5":        func(s *Settings) { s.TopP = 1.5 },
		"(--mirostat) is 3":             func(s *Settings) { s.Mirostat = 3 },
		"(--repeat-penalty) is 0":       func(s *Settings) { s.RepeatPenalty = 0 },
		"(--repeat-last-n) is -2":       func(s *Settings) { s.RepeatLastN = -2 },
		"(--dry-base) is 0.5":           func(s *Settings) { s.DRYBase = 0.5 },
		"(--dry-sequence-breaker)":      func(s *Settings) { s.DRYBreakers = []string{""} },
		"unknown letter '1'":            func(s *Settings) { s.Order = []Stage{mirostat1} },
		"lists 33 samplers":             func(s *Settings) { s.Order = slices.Repeat([]Stage{TopK}, 33) },
		"is NaN for token 1":            func(s *Settings) { s.LogitBias = []Bias{{1, math.NaN()}} },
		"is +Inf for token 1":           func(s *Settings) { s.LogitBias = []Bias{{1, -ban}} },
		"token 3; this model's ids run": func(s *Settings) { s.LogitBias = []Bias{{3, 1}} },
		"names token -1":                func(s *Settings) { s.LogitBias = []Bias{{-1, ban}} },
		"leaves no token":               func(s *Settings) { s.LogitBias, s.IgnoreEOS = []Bias{{1, ban}, {2, ban}}, true },
	} {
		settings := Defaults()
		set(&settings)
		_, err := New(settings, vocabularyOf(3))
		assert.ErrorContains(t, err, want)
		assert.ErrorAs(t, err, new(*SettingError))
	}
}

func TestNoSettingMayBeNaNOrInfinite(t *testing.T) {
	for field := range reflect.TypeFor[Settings]().Fields() {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			if settings := Defaults(); field.Type.Kind() == reflect.Float64 {
				reflect.ValueOf(&settings).Elem().FieldByIndex(field.Index).SetFloat(bad)
				assert.Error(t, settings.Validate(), field.Name)
			}
		}
	}
}

func TestParsingAnOrder(t *testing.T) {
	order, err := ParseSamplers("penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature")
	require.NoError(t, err)
	assert.Equal(t, DefaultOrder, string(order))
	order, err = ParseSamplers("Temp, top-k;nucleus;")
	require.NoError(t, err)
	assert.Equal(t, []Stage{Temperature, TopK, TopP}, order)
	_, err = ParseSamplers("top_k;tfs_z")
	assert.ErrorContains(t, err, `unknown name "tfs_z"; use penalties, dry,`)
	_, err = ParseSequence("kfp")
	assert.ErrorContains(t, err, "unknown letter 'f'")
}

func TestNotesNameWhatHasNoEffect(t *testing.T) {
	settings := Defaults()
	settings.Mirostat, settings.RepeatPenalty = 2, 1.1
	assert.Empty(t, settings.Notes())
	settings.TopK = 5
	assert.Equal(t, []string{"the top_k sampler has no effect: mirostat takes its place"}, settings.Notes())
	settings.Mirostat, settings.Order = 0, []Stage{TopK}
	assert.Equal(t, []string{"the penalties sampler has no effect: it is not in the order of samplers"}, settings.Notes())
}
