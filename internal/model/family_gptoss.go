package model

import "slices"

// gptOSS has biases everywhere, a sink for each head, a window on every other
// layer, and experts whose gate is clamped.
var gptOSS = Family{
	Types:        []string{"gpt_oss"},
	Slides:       true,
	SmoothYaRN:   true,
	Quantization: "mxfp4",
	Defaults: `{"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36, "num_attention_heads": 64,
		"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 150000}`,
	Settings: readGPTOSS,
	Weights:  func(m *Model) []Weight { return m.stack(m.gptOSSBlock) },

	Example: func(c *Config) {
		c.ExampleMixture()
		c.Mixture.Clamped, c.FeedForward = true, c.Mixture.FeedForward
		c.slide(exampleWindow, func(layer int) bool { return layer%2 == 0 })
	},
}

func (c *Config) gptOSSBlock(b *Block) []Weight {
	experts := c.experts(b, expertNames{routers: []string{"mlp.router"}, stacked: qwenExperts.stacked[:1]})
	for _, w := range experts {
		for _, other := range w.Or {
			biased(other)
			other[0].Transposed = other[0].Experts > 0 && other[0].Folder != ""
		}
	}
	sinks := vector(Name{"attn_sinks", "self_attn.sinks"}, &b.Sinks, c.Heads).bare()
	norm := vector(Name{"post_attention_norm", "post_attention_layernorm"}, &b.FeedForwardNorm, c.Width)
	return slices.Concat(c.AttentionNorm(b), biased(c.Attention(b, c.Width)), []Weight{sinks, norm}, biased(experts))
}

func readGPTOSS(s *Settings, c *Config) {
	readMixture(s, c, "num_experts_per_tok", "intermediate_size", Mixture{Experts: 128, Used: 4, FeedForward: c.FeedForward})
	c.Mixture.Clamped = true
	local := readLocal(s, c, 2)
	c.slide(readWindow(s, c, 128), func(layer int) bool { return local[layer] })

	for _, fixed := range []struct {
		key   Name
		value float32
	}{{Name{"swiglu_clamp", "swiglu_limit"}, 7}, {Name{Folder: "swiglu_alpha"}, 1.702}, {Name{GGUF: "rope.freq_base_swa"}, float32(c.Rope.Base)}} {
		if value := setting(s, fixed.key, fixed.value); value != fixed.value {
			s.fail(unsupportedSetting(s.spell(fixed.key), value))
		}
	}
	if !setting(s, Name{Folder: "attention_bias"}, true) {
		s.fail(unsupportedSetting("attention_bias", false))
	}
	given := func(key string) bool { return setting[any](s, Name{Folder: key}, nil) != nil }
	if s.gguf == nil && s.err == nil && !given("rope_scaling") && !given("rope_parameters") { // transformers then takes the published ones
		s.fail(ropeSettings{Type: "yarn", Factor: 32, OriginalContext: 4096, Truncate: new(false)}.apply(c))
	}
}
