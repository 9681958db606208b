package model

import (
	"cmp"
	"math"
	"slices"
)

// This file has what Gemma 2, 3 and 4 share.

// gemmaBlock has a norm after each branch as well as before it.
func (c *Config) gemmaBlock(b *Block) []Weight {
	return slices.Concat(c.AttentionNorm(b), c.Attention(b, c.Width), c.gateAndUp(b), []Weight{
		vector(Name{"post_attention_norm", "post_attention_layernorm"}, &b.PostAttentionNorm, c.Width),
		vector(Name{"ffn_norm", "pre_feedforward_layernorm"}, &b.FeedForwardNorm, c.Width),
		c.down(b),
		vector(Name{"post_ffw_norm", "post_feedforward_layernorm"}, &b.PostFeedForwardNorm, c.Width),
	})
}

// asGemma sets what no file has a key for.
func (c *Config) asGemma() { c.GELU, c.EmbeddingScale = true, float32(math.Sqrt(float64(c.Width))) }

// readGemma reads the settings of every Gemma, given the family's usual cap on logits.
func readGemma(s *Settings, c *Config, logitCap float32) {
	c.asGemma()
	c.LogitCap = unlessNull(s, Name{"final_logit_softcapping", "final_logit_softcapping"}, logitCap)
	if name := setting(s, Name{Folder: "hidden_activation"}, "gelu_pytorch_tanh"); name != "gelu_pytorch_tanh" && name != "gelu_new" {
		s.fail(unsupportedSetting("hidden_activation", name))
	}
	// With "vision", only an image's tokens see those after them.
	if mode := setting[any](s, Name{Folder: "use_bidirectional_attention"}, nil); mode != nil && mode != false && mode != "vision" {
		s.fail(unsupportedSetting("use_bidirectional_attention", mode))
	}
}

// readQueryScalar reads the number whose root divides the scores of Gemma 2 and 3.
// GGUF lacks it. It is the head's size, except in the 27B model, of so many layers.
func readQueryScalar(s *Settings, c *Config, layersOf27B int) {
	scalar := setting(s, Name{Folder: "query_pre_attn_scalar"}, 256.0)
	if s.gguf != nil {
		if scalar = float64(c.HeadDim); c.Layers == layersOf27B {
			scalar = float64(c.Width) / float64(c.Heads)
		}
	}
	if scalar != float64(c.HeadDim) {
		c.QueryScale.Factor = float32(1 / math.Sqrt(scalar))
	}
}

// readLocal tells which layers are local, with a window. Unless the file lists
// them, that is all but the last of each period.
func readLocal(s *Settings, c *Config, period int) []bool {
	key := Name{"attention.sliding_window_pattern", "sliding_window_pattern"}
	var local []bool
	for _, kind := range setting[[]string](s, Name{Folder: "layer_types"}, nil) {
		local = append(local, kind == "sliding_attention")
	}
	if local != nil {
		key.Folder = "layer_types"
	} else if _, isList := setting[any](s, key, nil).([]any); isList {
		local = setting(s, key, local)
	} else if period = setting(s, key, period); period > 0 {
		for layer := range c.Layers {
			local = append(local, (layer+1)%period != 0)
		}
	}
	if len(local) != c.Layers {
		s.fail(impossible("%s gives the types of %d layers, and there are %d", s.spell(key), len(local), c.Layers))
		return make([]bool, c.Layers)
	}
	return local
}

// readWindow returns 0 for a window that hides nothing.
func readWindow(s *Settings, c *Config, fallback int) int {
	if window := unlessNull(s, Name{"attention.sliding_window", "sliding_window"}, fallback); window < c.Context {
		return window
	}
	return 0
}

// readLocalRope returns the RoPE of the local layers, which is never scaled.
func readLocalRope(s *Settings) Rope {
	given := setting(s, Name{Folder: "rope_parameters"}, ropeSettings{}).SlidingAttention
	given = cmp.Or(given, &ropeSettings{})
	if given.kind() != "default" {
		s.fail(unsupportedSetting("the rope_type of sliding_attention", given.kind()))
	} else if share := *cmp.Or(given.PartialRotary, new(1.0)); share != 1 {
		s.fail(unsupportedSetting("the partial_rotary_factor of sliding_attention", share))
	}
	base := cmp.Or(given.Base, setting(s, Name{"rope.freq_base_swa", "rope_local_base_freq"}, 1e4))
	if base == 0 { // which in a Layer would stand for the global one
		s.fail(Rope{}.check())
	}
	return Rope{Base: base}
}
