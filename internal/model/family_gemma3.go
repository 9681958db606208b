package model

// gemma3 has norms on its heads. Five layers in six have a window, and a RoPE of their own.
var gemma3 = Family{
	Types:        []string{"gemma3_text"},
	Slides:       true,
	GELU:         true,
	GainsLessOne: true,
	Defaults: `{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
		"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072, "rope_theta": 1e6}`,

	Weights: func(m *Model) []Weight {
		return m.stack(func(b *Block) []Weight { return append(m.gemmaBlock(b), m.HeadNorms(b)...) })
	},

	Settings: func(s *Settings, c *Config) {
		readGemma(s, c, 0)
		readQueryScalar(s, c, 62)
		if limit := setting(s, Name{Folder: "attn_logit_softcapping"}, 0.0); limit != 0 {
			s.fail(unsupportedSetting("attn_logit_softcapping", limit))
		}
		c.PerLayer = make([]Layer, c.Layers)
		if s.gguf != nil {
			c.Rope.Base = setting(s, Name{GGUF: "rope.freq_base"}, 1e6)
			if setting(s, Name{GGUF: "attention.sliding_window"}, 0) == 0 {
				return // which is how the converter says that every layer is global
			}
		}
		local := Layer{State: State{Window: readWindow(s, c, 4096)}, Rope: readLocalRope(s)}
		for layer, isLocal := range readLocal(s, c, 6) {
			if isLocal {
				c.PerLayer[layer] = local
			}
		}
	},
	Example: func(c *Config) {
		c.asGemma()
		c.PerLayer = make([]Layer, c.Layers)
		c.PerLayer[0] = Layer{State: State{Window: exampleWindow}, Rope: Rope{Base: 500}}
	},
}
