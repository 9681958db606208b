package model

import "slices"

// phi3 is Phi-3 and Phi-4: Llama with fused matrices, whose RoPE may turn only part of a head.
var phi3 = Family{
	Types:         []string{"phi3"},
	PartialRotary: true,
	Slides:        true,
	Defaults:      `{"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}`,
	Example:       func(c *Config) { c.Rope.Still = 2 },

	Weights: func(m *Model) []Weight {
		queries, keys := m.Heads*m.HeadDim, m.KVHeads*m.HeadDim
		return m.stack(func(b *Block) []Weight {
			qkv := matrix(Name{"attn_qkv", "self_attn.qkv_proj"}, m.Width,
				Part{&b.Query, queries}, Part{&b.Key, keys}, Part{&b.Value, keys}).rotary(queries + keys)
			gateUp := matrix(Name{"ffn_up", "mlp.gate_up_proj"}, m.Width, Part{&b.Gate, m.FeedForward}, Part{&b.Up, m.FeedForward})
			return slices.Concat(m.AttentionNorm(b), []Weight{qkv}, m.attentionOut(b), m.mlpWith(b, gateUp))
		})
	},
}
