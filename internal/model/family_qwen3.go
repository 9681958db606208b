package model

import "slices"

// qwen3 is Llama with a norm on each head of its queries and keys.
var qwen3 = Family{
	Types:         []string{"qwen3"},
	NoSuppression: true,
	Defaults:      `{"max_window_layers": 28}`,
	Weights: func(m *Model) []Weight {
		return m.stack(func(b *Block) []Weight {
			return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.HeadNorms(b), m.MLP(b))
		})
	},
}
