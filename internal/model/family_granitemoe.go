package model

import "slices"

// graniteMoE is Granite with experts, and perhaps an MLP beside them that every token shares.
var graniteMoE = Family{
	Types:       []string{"granitemoe", "granitemoeshared"},
	Interleaved: true,

	Example: func(c *Config) {
		granite.Example(c)
		c.ExampleMixture()
		c.Mixture.Shared, c.FeedForward = 2*ExpertRows, c.Mixture.FeedForward
	},

	Settings: func(s *Settings, c *Config) {
		granite.Settings(s, c)
		readMixture(s, c, "num_experts_per_tok", "intermediate_size", Mixture{Experts: 8, Used: 2})
		if s.modelType != "granitemoe" {
			c.Mixture.Shared = setting(s, Name{"expert_shared_feed_forward_length", "shared_intermediate_size"}, 0)
		}
	},

	Weights: func(m *Model) []Weight {
		const moe = "block_sparse_moe."
		names := expertNames{
			routers: []string{moe + "router.layer", moe + "router"},
			stacked: [][2]string{{moe + "input_linear.weight", moe + "output_linear.weight"}, {moe + "experts.gate_up_proj", moe + "experts.down_proj"}},
		}
		return m.stack(func(b *Block) []Weight {
			return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.expertsOrMLP(b, names), m.sharedMLP(b))
		})
	},
}

func (c *Config) sharedMLP(b *Block) []Weight {
	rows := c.Mixture.Shared
	if rows == 0 {
		return nil
	}
	gate, up := Part{&b.Gate, rows}, Part{&b.Up, rows}
	in := matrix(Name{Folder: "shared_mlp.input_linear"}, c.Width, gate, up)
	in.Or = [][]Weight{{matrix(Name{GGUF: "ffn_gate_shexp"}, c.Width, gate), matrix(Name{GGUF: "ffn_up_shexp"}, c.Width, up)}}
	return []Weight{in, matrix(Name{"ffn_down_shexp", "shared_mlp.output_linear"}, rows, Part{&b.Down, c.Width})}
}
