package model

// ministral3 is Llama with YaRN, and with queries that grow once a position is
// beyond the original context.
var ministral3 = Family{
	Types:       []string{"ministral3"},
	Interleaved: true,
	Slides:      true,
	Defaults:    `{"rms_norm_eps": 1e-5, "max_position_embeddings": 262144, "head_dim": 128}`,
	Weights:     llamaWeights,

	Settings: func(s *Settings, c *Config) {
		key := Name{"attention.temperature_scale", "llama_4_scaling_beta"}
		beta := setting[*float64](s, key, nil)
		original := setting(s, Name{"rope.scaling.original_context_length", "original_max_position_embeddings"}, c.Context)
		switch {
		case beta == nil && s.gguf == nil: // GGUF files of Mistral Small have this architecture, and no such key
			s.fail(impossible("rope_parameters has no %s", key.Folder))
		case beta != nil && *beta != 0 && original < c.Context:
			c.QueryScale = QueryScale{Growth: float32(*beta), Period: original}
		}
	},
}
