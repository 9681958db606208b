package model

import "slices"

// qwen2 is Llama with biases on its queries, keys and values. Qwen2.5 is the same.
var qwen2 = Family{
	Types:         []string{"qwen2"},
	NoSuppression: true,
	Defaults:      `{"max_window_layers": 28}`,
	Weights: func(m *Model) []Weight {
		return m.stack(func(b *Block) []Weight {
			return slices.Concat(m.AttentionNorm(b), biased(m.projections(b, m.Width)), m.attentionOut(b), m.MLP(b))
		})
	},
}
