package model

// granite is Llama with a factor on the embedding, the scores, each branch and the logits.
var granite = Family{
	Types:       []string{"granite"},
	Interleaved: true,
	Weights:     llamaWeights,
	Example: func(c *Config) {
		c.EmbeddingScale, c.QueryScale.Factor, c.BranchScale, c.LogitDivisor = 3, 0.125, 0.75, 1.5
	},

	Settings: func(s *Settings, c *Config) {
		scalar := func(key Name) float32 {
			value := setting(s, key, float32(1))
			if !between(float64(value), 1e-6, 1e3) {
				s.fail(impossible("%s is %g, not between 1e-6 and 1000", s.spell(key), value))
			}
			return value
		}
		c.EmbeddingScale = scalar(Name{"embedding_scale", "embedding_multiplier"})
		c.BranchScale = scalar(Name{"residual_scale", "residual_multiplier"})
		c.LogitDivisor = scalar(Name{"logit_scale", "logits_scaling"})
		// As in llama.cpp, a GGUF file without this key has the usual 1/√d.
		if key := (Name{"attention.scale", "attention_multiplier"}); s.gguf == nil || s.gguf.Has(s.spell(key)) {
			c.QueryScale.Factor = scalar(key)
		}
		if rotates := setting(s, Name{GGUF: "rope.scaling.finetuned"}, true); !rotates { // llama.cpp's switch for RoPE
			for layer := range c.Layers {
				c.NoRope = append(c.NoRope, layer)
			}
		}
	},
}
