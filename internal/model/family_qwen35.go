package model

import "slices"

// qwen35 has a gated delta net in most layers. The others are Qwen3's, with a gate on attention's result.
var qwen35 = Family{
	Types:         []string{"qwen3_5_text"},
	PartialRotary: true,
	GainsLessOne:  true,
	Example:       qwen35Example,
	Weights:       qwen35Weights,
}

// qwen35MoE has experts in place of the MLP, and a shared one behind a gate.
var qwen35MoE = Family{
	Types:         []string{"qwen3_5_moe_text"},
	PartialRotary: true,
	GainsLessOne:  true,
	Weights:       qwen35Weights,
	Example: func(c *Config) {
		qwen35Example(c)
		c.ExampleMixture()
		c.Mixture.Shared = 2 * ExpertRows
	},
}

func qwen35Example(c *Config) {
	c.recurrentExample(Recurrence{Taps: 4, KeyHeads: 2, ValueHeads: 4, KeyDim: 32, ValueDim: 16})
}

func qwen35Weights(m *Model) []Weight {
	return m.stack(func(b *Block) []Weight {
		if m.Layer(b.Index).Kind == Recurrent {
			return slices.Concat(m.AttentionNorm(b), m.deltaNet(b), m.qwen35FeedForward(b))
		}
		return slices.Concat(m.AttentionNorm(b), m.GatedAttention(b), m.HeadNorms(b), m.qwen35FeedForward(b))
	})
}

func (c *Config) qwen35FeedForward(b *Block) []Weight {
	weights, rows := c.expertsOrMLP(b, qwenExperts), c.Mixture.Shared
	if rows == 0 {
		return weights
	}
	return append(weights,
		matrix(Name{"ffn_gate_shexp", "mlp.shared_expert.gate_proj"}, c.Width, Part{&b.Gate, rows}),
		matrix(Name{"ffn_up_shexp", "mlp.shared_expert.up_proj"}, c.Width, Part{&b.Up, rows}),
		matrix(Name{"ffn_down_shexp", "mlp.shared_expert.down_proj"}, rows, Part{&b.Down, c.Width}),
		matrix(Name{"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}, c.Width, Part{&b.SharedGate, 1}),
	)
}

// GatedAttention is [Config.Attention] with a query matrix that also gives a gate.
func (c *Config) GatedAttention(b *Block) []Weight {
	weights := c.Attention(b, c.Width)
	weights[0].Parts = append(weights[0].Parts, Part{&b.AttentionGate, weights[0].Rows()})
	return weights
}

func (c *Config) deltaNet(b *Block) []Weight {
	r, x := c.Layer(b.Index).Recurrence, &b.Mixer
	return []Weight{
		matrix(Name{"attn_qkv", "linear_attn.in_proj_qkv"}, c.Width, Part{&x.In, r.Channels}),
		matrix(Name{"attn_gate", "linear_attn.in_proj_z"}, c.Width, Part{&x.OutGate, r.Values()}),
		matrix(Name{"ssm_beta", "linear_attn.in_proj_b"}, c.Width, Part{&x.Beta, r.ValueHeads}),
		matrix(Name{"ssm_alpha", "linear_attn.in_proj_a"}, c.Width, Part{&x.Decay, r.ValueHeads}),
		vector(Name{"ssm_conv1d", "linear_attn.conv1d"}, &x.Convolution, r.Channels*r.Taps),
		vector(Name{"ssm_dt", "linear_attn.dt_bias"}, &x.DecayBias, r.ValueHeads),
		vector(DecayRateName, &x.DecayRate, r.ValueHeads),
		vector(Name{"ssm_norm", "linear_attn.norm"}, &x.Norm, r.ValueDim),
		matrix(Name{"ssm_out", "linear_attn.out_proj"}, r.Values(), Part{&b.Out, c.Width}),
	}
}
