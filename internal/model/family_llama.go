package model

import "slices"

// llama is also Mistral, which has a window, and Mixtral, which has experts.
var llama = Family{
	Types:         []string{"llama", "mistral", "mixtral"},
	NoSuppression: true,
	Interleaved:   true,
	Slides:        true,
	Weights:       llamaWeights,

	Settings: func(s *Settings, c *Config) {
		if s.modelType == "mixtral" || setting(s, Name{GGUF: "expert_count"}, 0) > 0 {
			readMixture(s, c, "num_experts_per_tok", "intermediate_size", Mixture{Experts: 8, Used: 2, FeedForward: c.FeedForward})
		}
	},
}

var mixtralExperts = expertNames{
	routers: []string{"block_sparse_moe.gate", "mlp.gate"},
	stacked: qwenExperts.stacked,
	single:  [3]string{"block_sparse_moe.experts.*.w1", "block_sparse_moe.experts.*.w3", "block_sparse_moe.experts.*.w2"},
}

func llamaWeights(m *Model) []Weight {
	return m.stack(func(b *Block) []Weight {
		return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.expertsOrMLP(b, mixtralExperts))
	})
}
