package model

import (
	"cmp"
	"slices"
)

// lfm2 has a short, gated convolution in most layers. The others are Qwen3's.
var lfm2 = Family{
	Types:         []string{"lfm2"},
	RecurrentType: "conv",
	MeasuredMLP:   true,
	Defaults: `{"vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 32,
		"num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6}`,
	Settings: readLFM2,
	Example:  func(c *Config) { c.recurrentExample(Recurrence{Taps: 3}) },
	Weights:  lfm2Weights,
}

// lfm2Names is what its folders call the tensors that other families have too, by GGUF's names.
var lfm2Names = map[string]string{
	"attn_norm": "operator_norm", "attn_q_norm": "self_attn.q_layernorm", "attn_k_norm": "self_attn.k_layernorm", "attn_output": "self_attn.out_proj",
	"ffn_norm": "ffn_norm", "ffn_gate": "feed_forward.w1", "ffn_up": "feed_forward.w3", "ffn_down": "feed_forward.w2",
}

func lfm2Weights(m *Model) []Weight {
	weights := m.stack(func(b *Block) []Weight {
		if m.Layer(b.Index).Kind == Recurrent {
			return slices.Concat(m.AttentionNorm(b), m.shortConvolution(b), m.MLP(b))
		}
		return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.HeadNorms(b), m.MLP(b))
	})
	for i, w := range weights {
		weights[i].Folder = cmp.Or(lfm2Names[w.GGUF], w.Folder)
	}
	weights[0].Name = Name{"token_embd_norm", "embedding_norm"} // the final norm, despite its names
	return weights
}

func (c *Config) shortConvolution(b *Block) []Weight {
	x := &b.Mixer
	return []Weight{
		matrix(Name{"shortconv.in_proj", "conv.in_proj"}, c.Width, Part{&x.InGate, c.Width}, Part{&x.OutGate, c.Width}, Part{&x.In, c.Width}),
		c.convolution(Name{"shortconv.conv", "conv.conv"}, b),
		matrix(Name{"shortconv.out_proj", "conv.out_proj"}, c.Width, Part{&b.Out, c.Width}),
	}
}

func readLFM2(s *Settings, c *Config) {
	if setting(s, Name{Folder: "conv_bias"}, false) {
		s.fail(unsupportedSetting("conv_bias", true))
	}
	var recurrent func(layer int) bool
	if s.gguf != nil {
		heads := s.gguf.byLayer("attention.head_count_kv", c.Layers, c.KVHeads)
		recurrent = func(layer int) bool { return heads[layer] == 0 }
	} else {
		c.Epsilon = setting(s, Name{Folder: "norm_eps"}, float32(1e-5))
		attending := setting[[]int](s, Name{Folder: "full_attn_idxs"}, nil)
		recurrent = func(layer int) bool { return attending != nil && !slices.Contains(attending, layer) }
	}
	readRecurrent(s, c, Recurrence{Taps: setting(s, Name{"shortconv.l_cache", "conv_L_cache"}, 3)}, recurrent)
}
