package model

import (
	"cmp"
	"slices"
)

// qwen35 has a gated delta net in most layers. The others are Qwen3's, with a gate on attention's result.
var qwen35 = Family{
	Types:         []string{"qwen3_5_text"},
	RecurrentType: "linear_attention",
	PartialRotary: true,
	GainsLessOne:  true,
	MTP:           true,
	Defaults: `{"vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 16,
		"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25}`,
	Settings: readQwen35,
	Example:  qwen35Example,
	Weights:  qwen35Weights,
}

// qwen35MoE has experts in place of the MLP, and a shared one behind a gate.
var qwen35MoE = Family{
	Types:         []string{"qwen3_5_moe_text"},
	RecurrentType: "linear_attention",
	PartialRotary: true,
	GainsLessOne:  true,
	MTP:           true,
	Defaults: `{"vocab_size": 248320, "hidden_size": 2048, "intermediate_size": 512, "num_hidden_layers": 40, "num_attention_heads": 16,
		"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25}`,
	Weights: qwen35Weights,

	Settings: func(s *Settings, c *Config) {
		readQwen35(s, c)
		readMixture(s, c, "num_experts_per_tok", "moe_intermediate_size", Mixture{Experts: 256, Used: 8, FeedForward: 512})
		c.Mixture.Shared = setting(s, Name{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}, 512)
		c.FeedForward = c.Mixture.FeedForward // no layer has an MLP, so files need not agree on its width
	},
	Example: func(c *Config) {
		qwen35Example(c)
		c.ExampleMixture()
		c.Mixture.Shared, c.FeedForward = 2*ExpertRows, c.Mixture.FeedForward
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
		return m.GatedBlock(b)
	})
}

// GatedBlock is a whole layer of Qwen3.5 that attends, as its MTP layer does.
func (c *Config) GatedBlock(b *Block) []Weight {
	return slices.Concat(c.AttentionNorm(b), c.GatedAttention(b), c.HeadNorms(b), c.qwen35FeedForward(b))
}

func (c *Config) qwen35FeedForward(b *Block) []Weight {
	weights, rows := c.expertsOrMLP(b, qwenExperts), c.Mixture.Shared
	weights[slices.IndexFunc(weights, func(w Weight) bool { return w.Vector != nil })].GGUF = "post_attention_norm"
	if rows == 0 {
		return weights
	}
	gate := matrix(Name{"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}, c.Width, Part{&b.SharedGate, 1})
	gate.Router = true
	return append(weights,
		matrix(Name{"ffn_gate_shexp", "mlp.shared_expert.gate_proj"}, c.Width, Part{&b.Gate, rows}),
		matrix(Name{"ffn_up_shexp", "mlp.shared_expert.up_proj"}, c.Width, Part{&b.Up, rows}),
		matrix(Name{"ffn_down_shexp", "mlp.shared_expert.down_proj"}, rows, Part{&b.Down, c.Width}),
		gate,
	)
}

// GatedAttention is [Config.Attention] with a query matrix that also gives a gate.
func (c *Config) GatedAttention(b *Block) []Weight {
	weights := c.Attention(b, c.Width)
	q := &weights[0]
	q.Parts, q.GatedHeads = append(q.Parts, Part{&b.AttentionGate, q.Rows()}), c.Layer(b.Index).Heads
	q.Rotary = q.Rows()
	return weights
}

func (c *Config) deltaNet(b *Block) []Weight {
	r, x := c.Layer(b.Index).Recurrence, &b.Mixer
	heads := func(size int, w Weight) Weight {
		w.ValueHead = size
		return w
	}
	out := matrix(Name{"ssm_out", "linear_attn.out_proj"}, r.Values(), Part{&b.Out, c.Width})
	out.ValueColumns = true
	return []Weight{
		orFused("attn_qkv_gate",
			heads(r.ValueDim, matrix(Name{"attn_qkv", "linear_attn.in_proj_qkv"}, c.Width, Part{&x.In, r.Channels})),
			heads(r.ValueDim, matrix(Name{"attn_gate", "linear_attn.in_proj_z"}, c.Width, Part{&x.OutGate, r.Values()}))),
		orFused("ssm_beta_alpha",
			heads(1, matrix(Name{"ssm_beta", "linear_attn.in_proj_b"}, c.Width, Part{&x.Beta, r.ValueHeads})),
			heads(1, matrix(Name{"ssm_alpha", "linear_attn.in_proj_a"}, c.Width, Part{&x.Decay, r.ValueHeads}))),
		heads(r.ValueDim*r.Taps, c.convolution(Name{"ssm_conv1d", "linear_attn.conv1d"}, b)),
		heads(1, vector(Name{"ssm_dt.bias", "linear_attn.dt_bias"}, &x.DecayBias, r.ValueHeads).bare().asIs()),
		heads(1, vector(DecayRateName, &x.DecayRate, r.ValueHeads).bare()),
		vector(Name{"ssm_norm", "linear_attn.norm"}, &x.Norm, r.ValueDim).asIs(),
		out,
	}
}

// orFused declares two matrices that a GGUF file may also keep as one, under the given name.
func orFused(name string, first, second Weight) Weight {
	both := matrix(Name{}, first.Cols, slices.Concat(first.Parts, second.Parts)...)
	both.Or = [][]Weight{{first, second}, {matrix(Name{GGUF: name}, both.Cols, both.Parts...)}}
	return both
}

func readQwen35(s *Settings, c *Config) {
	r := Recurrence{
		Taps:       setting(s, Name{"ssm.conv_kernel", "linear_conv_kernel_dim"}, 4),
		KeyHeads:   setting(s, Name{"ssm.group_count", "linear_num_key_heads"}, 16),
		ValueHeads: setting(s, Name{"ssm.time_step_rank", "linear_num_value_heads"}, 32),
		KeyDim:     setting(s, Name{"ssm.state_size", "linear_key_head_dim"}, 128),
		ValueDim:   setting(s, Name{Folder: "linear_value_head_dim"}, 128),
	}
	if s.gguf != nil {
		r.ValueDim = setting(s, Name{GGUF: "ssm.inner_size"}, r.ValueHeads*r.KeyDim) / max(r.ValueHeads, 1)
	}
	s.fail(r.checkDelta())

	intervalKey, listKey := Name{"full_attention_interval", "full_attention_interval"}, Name{GGUF: "attention.recurrent_layers"}
	interval, listed := setting(s, intervalKey, 4), setting[[]flag](s, listKey, nil)
	switch {
	case interval < 1:
		s.fail(impossible("%s is %d", s.spell(intervalKey), interval))
	case listed == nil:
		readRecurrent(s, c, r, func(layer int) bool { return (layer+1)%interval != 0 })
	case len(listed) < c.Layers: // it goes on over the MTP layers
		s.fail(impossible("%s has %d entries for %d layers", s.spell(listKey), len(listed), c.Layers))
	default:
		readRecurrent(s, c, r, func(layer int) bool { return bool(listed[layer]) })
	}

	if gate := cmp.Or(setting(s, Name{Folder: "output_gate_type"}, ""), "silu"); gate != "silu" && gate != "swish" {
		s.fail(unsupportedSetting("output_gate_type", gate))
	}
	if !setting(s, Name{Folder: "attn_output_gate"}, true) {
		s.fail(unsupportedSetting("attn_output_gate", false))
	}
	s.used["mrope_section"], s.used["mrope_interleaved"] = true, true // in a text, all three axes have the same position
}
