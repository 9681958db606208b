package model

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// ropeSettings is rope_scaling in config.json, or rope_parameters since
// transformers 5. GGUF's keys for YaRN and LongRoPE are read into it too.
type ropeSettings struct {
	Type            string   `json:"rope_type"`
	OldType         string   `json:"type"`
	Base            float64  `json:"rope_theta"`
	Factor          float64  `json:"factor"`
	OriginalContext float64  `json:"original_max_position_embeddings"`
	Amplitude       *float64 `json:"attention_factor"`
	PartialRotary   *float64 `json:"partial_rotary_factor"`

	// Llama 3's
	Low  float64 `json:"low_freq_factor"`
	High float64 `json:"high_freq_factor"`

	// YaRN's
	BetaFast  float64 `json:"beta_fast"`
	BetaSlow  float64 `json:"beta_slow"`
	Truncate  *bool   `json:"truncate"`
	MScale    float64 `json:"mscale"`
	MScaleAll float64 `json:"mscale_all_dim"`

	// LongRoPE's
	Short []float32 `json:"short_factor"`
	Long  []float32 `json:"long_factor"`

	// Where the settings go by the type of layer
	FullAttention    *ropeSettings `json:"full_attention"`
	SlidingAttention *ropeSettings `json:"sliding_attention"`
}

// ropeKeys are the keys that YaRN and LongRoPE follow, and two that say nothing new.
var ropeKeys = []string{
	"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings", "attention_factor", "partial_rotary_factor",
	"beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim", "short_factor", "long_factor",
	"finetuned", "max_position_embeddings",
}

func (s ropeSettings) kind() string {
	kind := cmp.Or(s.Type, s.OldType, "default")
	if kind == "su" || kind == "yarn" && s.Long != nil { // Phi-3's first names for it
		return "longrope"
	}
	return kind
}

// apply scales the embedding of c, which has passed its Check.
func (s ropeSettings) apply(c *Config) (err error) {
	s.OriginalContext = cmp.Or(s.OriginalContext, float64(c.Context))
	switch kind := s.kind(); kind {
	case "default":
	case "linear":
		if s.Factor != 1 {
			c.scaleRope(func(int) float64 { return s.Factor })
		}
	case "llama3":
		s.Low, s.High = cmp.Or(s.Low, 1), cmp.Or(s.High, 4)
		c.scaleRope(func(pair int) float64 {
			period := 2 * math.Pi * exact.Pow(c.Rope.Base, float64(pair)/float64(c.Rope.Turning(c.HeadDim)))
			return s.llama3Factor(s.OriginalContext / period)
		})
	case "yarn":
		err = s.extend(c, s.yarn)
	case "longrope":
		err = s.extend(c, s.longRope)
	default:
		err = unsupportedScaling(kind)
	}
	return cmp.Or(err, c.Check())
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

// extend does what YaRN and LongRoPE share. Their method slows the pairs for a
// context that is factor times the original, and gives its usual amplitude.
func (s ropeSettings) extend(c *Config, method func(c *Config, factor float64) (float64, error)) error {
	factor := float64(float32(cmp.Or(s.Factor, float64(c.Context)/s.OriginalContext))) // as GGUF keeps it
	if !between(s.OriginalContext, 2, maxContext) || !between(factor, 1e-2, 1e9) {
		return impossible("RoPE cannot be scaled by a factor of %g from an original context of %g", factor, s.OriginalContext)
	}
	amplitude, err := method(c, factor)
	if s.Amplitude != nil {
		amplitude = *s.Amplitude
	}
	if c.Rope.Amplitude = float32(amplitude); amplitude == 1 {
		c.Rope.Amplitude = 0
	} else if amplitude == 0 {
		return cmp.Or(err, impossible("RoPE's attention factor is 0"))
	}
	return err
}

// yarn leaves the pairs that make over BetaFast turns in the original context,
// slows those that make under BetaSlow, and blends between by the pair's index.
func (s ropeSettings) yarn(c *Config, factor float64) (amplitude float64, err error) {
	fast, slow, pairs := cmp.Or(s.BetaFast, 32), cmp.Or(s.BetaSlow, 1), float64(c.Rope.Turning(c.HeadDim))
	if !between(slow, 1e-6, fast) || fast > 1e9 || c.Rope.Base == 1 {
		return 0, impossible("YaRN cannot have beta_fast %g and beta_slow %g, with the base %g", fast, slow, c.Rope.Base)
	}
	pairWith := func(turns float64) float64 {
		return pairs * exact.Log(s.OriginalContext/(2*math.Pi*turns)) / exact.Log(c.Rope.Base)
	}
	low, high := pairWith(fast), pairWith(slow)
	if s.Truncate == nil || *s.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(2*pairs)-1)
	c.scaleRope(func(pair int) float64 {
		blend := min(max((float64(pair)-low)/cmp.Or(high-low, 0.001), 0), 1)
		return 1 / (1 - blend + blend/factor)
	})
	// People turn YaRN on by adding it to config.json, and leave the old length there.
	c.Context = max(c.Context, int(min(factor*s.OriginalContext, maxContext)))

	growth := func(rate float64) float64 { return 1 + float64(0.1*rate*exact.Log(max(factor, 1))) }
	if s.MScale != 0 && s.MScaleAll != 0 {
		return growth(s.MScale) / growth(s.MScaleAll), nil
	}
	return growth(1), nil
}

// longRope chooses its list by the trained context. Going by the text's length,
// or by -c, would make a token's logits depend on more than the tokens before it.
func (s ropeSettings) longRope(c *Config, factor float64) (amplitude float64, err error) {
	if pairs := c.Rope.Turning(c.HeadDim); len(s.Short) != pairs || len(s.Long) != pairs {
		return 0, impossible("short_factor and long_factor have %d and %d entries, for %d pairs", len(s.Short), len(s.Long), pairs)
	}
	list := s.Short
	if float64(c.Context) > s.OriginalContext {
		list = s.Long
	}
	c.scaleRope(func(pair int) float64 { return float64(list[pair]) })
	return math.Sqrt(1 + exact.Log(max(factor, 1))/exact.Log(s.OriginalContext)), nil
}

// scaleRope slows each pair that turns by its factor.
func (c *Config) scaleRope(factor func(pair int) float64) {
	if c.Rope.Factors == nil {
		c.Rope.Factors = slices.Repeat([]float32{1}, c.Rope.Turning(c.HeadDim))
	}
	for pair := range c.Rope.Factors {
		c.Rope.Factors[pair] *= float32(factor(pair))
	}
}
