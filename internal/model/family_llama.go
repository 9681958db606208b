package model

import "slices"

var llama = Family{
	Types:         []string{"llama", "mistral"},
	NoSuppression: true,
	Interleaved:   true,
	Slides:        true,
	Weights:       llamaWeights,
}

func llamaWeights(m *Model) []Weight {
	return m.stack(func(b *Block) []Weight {
		return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.MLP(b))
	})
}
