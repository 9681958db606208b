package model

import "slices"

// qwen3MoE is Qwen3 with experts in place of the MLP, in all layers or in some.
var qwen3MoE = Family{
	Types: []string{"qwen3_moe"},
	Defaults: `{"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_attention_heads": 32,
		"num_key_value_heads": 4, "max_position_embeddings": 32768}`,
	Settings: readQwen3MoE,

	Example: func(c *Config) {
		c.ExampleMixture()
		if c.Mixture.OverAll = true; c.Layers > 1 {
			c.DenseLayers = []int{0}
		}
	},

	Weights: func(m *Model) []Weight {
		return m.stack(func(b *Block) []Weight {
			return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.HeadNorms(b), m.expertsOrMLP(b, qwenExperts))
		})
	},
}

var qwenExperts = expertNames{
	routers: []string{"mlp.gate"},
	stacked: [][2]string{{"mlp.experts.gate_up_proj", "mlp.experts.down_proj"}, {"mlp.experts.gate_up_proj.weight", "mlp.experts.down_proj.weight"}},
	single:  [3]string{"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj", "mlp.experts.*.down_proj"},
}

func readQwen3MoE(s *Settings, c *Config) {
	readMixture(s, c, "num_experts_per_tok", "moe_intermediate_size", Mixture{Experts: 128, Used: 8, FeedForward: 768})
	dense := func(layer int) bool { return s.loader.Has(BlockPrefix(layer).GGUF + "ffn_down.weight") } // GGUF has no key for it
	if s.gguf == nil {
		c.Mixture.OverAll = !setting(s, Name{Folder: "norm_topk_prob"}, false)
		listed, step := setting[[]int](s, Name{Folder: "mlp_only_layers"}, nil), setting(s, Name{Folder: "decoder_sparse_step"}, 1)
		if step < 1 {
			s.fail(impossible("decoder_sparse_step is %d", step))
			return
		}
		dense = func(layer int) bool { return slices.Contains(listed, layer) || (layer+1)%step != 0 }

		slides := setting(s, Name{Folder: "use_sliding_window"}, false) // unlike Qwen3's, in every layer
		c.slide(readWindow(s, c, 4096), func(int) bool { return slides })
	}
	for layer := range c.Layers {
		if dense(layer) {
			c.DenseLayers = append(c.DenseLayers, layer)
		}
	}
}
