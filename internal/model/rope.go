package model

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// ropeSettings is rope_scaling in config.json, or rope_parameters since transformers 5.
type ropeSettings struct {
	Type            string   `json:"rope_type"`
	OldType         string   `json:"type"`
	Base            float64  `json:"rope_theta"`
	Factor          float64  `json:"factor"`
	Low             float64  `json:"low_freq_factor"`
	High            float64  `json:"high_freq_factor"`
	OriginalContext float64  `json:"original_max_position_embeddings"`
	PartialRotary   *float64 `json:"partial_rotary_factor"`

	FullAttention *ropeSettings `json:"full_attention"` // where the settings go by the type of layer
}

// apply sets the factors of c, which has passed its Check.
func (s ropeSettings) apply(c *Config) error {
	switch kind := cmp.Or(s.Type, s.OldType, "default"); kind {
	case "default":
	case "linear":
		c.Rope.stretch(c.HeadDim, s.Factor)
	case "llama3":
		s.Low, s.High = cmp.Or(s.Low, 1), cmp.Or(s.High, 4)
		s.OriginalContext = cmp.Or(s.OriginalContext, float64(c.Context))
		c.Rope.Factors = make([]float32, c.HeadDim/2)
		for i := range c.Rope.Factors {
			period := 2 * math.Pi * exact.Pow(c.Rope.Base, float64(2*i)/float64(c.HeadDim))
			c.Rope.Factors[i] = float32(s.llama3Factor(s.OriginalContext / period))
		}
	default:
		return unsupportedScaling(kind)
	}
	return c.Check()
}

// llama3Factor slows the pairs that make few turns in the original context,
// leaves those that make many, and blends between.
func (s ropeSettings) llama3Factor(turns float64) float64 {
	switch {
	case turns >= s.High:
		return 1
	case turns < s.Low:
		return s.Factor
	}
	blend := (turns - s.Low) / (s.High - s.Low)
	return 1 / ((1-blend)/s.Factor + blend)
}

// stretch slows every pair by the same factor.
func (r *Rope) stretch(headDim int, factor float64) {
	if factor == 1 {
		return
	}
	if r.Factors == nil {
		r.Factors = slices.Repeat([]float32{1}, headDim/2)
	}
	for i := range r.Factors {
		r.Factors[i] *= float32(factor)
	}
}
