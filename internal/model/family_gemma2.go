package model

// gemma2 has a window in every other layer, and soft caps on its scores and logits.
var gemma2 = Family{
	Types:        []string{"gemma2"},
	Slides:       true,
	GELU:         true,
	GainsLessOne: true,
	Defaults:     `{"head_dim": 256, "num_key_value_heads": 4, "max_position_embeddings": 8192}`,
	Weights:      func(m *Model) []Weight { return m.stack(m.gemmaBlock) },

	Settings: func(s *Settings, c *Config) {
		readGemma(s, c, 30)
		readQueryScalar(s, c, 46)
		c.ScoreCap = unlessNull(s, Name{"attn_logit_softcapping", "attn_logit_softcapping"}, float32(50))
		local := readLocal(s, c, 2)
		c.slide(readWindow(s, c, 4096), func(layer int) bool { return local[layer] })
	},
	Example: func(c *Config) {
		c.asGemma()
		c.ScoreCap, c.LogitCap = 5, 8
		c.slide(exampleWindow, func(layer int) bool { return layer%2 == 0 })
	},
}
