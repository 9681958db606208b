package synth

import (
	"slices"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
)

// gemmaKeys returns the keys that Gemma's files add or change, without their prefix.
func gemmaKeys(c *model.Config) gguf.Metadata {
	keys := gguf.Metadata{"final_logit_softcapping": c.LogitCap}
	if c.Architecture == "gemma2" {
		keys["attn_logit_softcapping"] = c.ScoreCap
	}
	var local []bool
	var kvHeads, feedForward []int32
	shared := uint32(0)
	for layer := range c.Layers {
		l := c.Layer(layer)
		local, kvHeads, feedForward = append(local, l.Window > 0), append(kvHeads, int32(l.KVHeads)), append(feedForward, int32(l.FeedForward))
		if l.Kind == model.Shared {
			shared++
		}
		suffix := ""
		if l.Window > 0 {
			keys["attention.sliding_window"], suffix = uint32(l.Window), "_swa"
		}
		keys["rope.freq_base"+suffix] = float32(l.Rope.Base)
		for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
			keys[key+suffix] = uint32(l.HeadDim)
		}
	}
	keys["attention.sliding_window_pattern"] = local
	if model.Families[c.Architecture].Layered {
		keys["attention.head_count_kv"], keys["feed_forward_length"] = kvHeads, feedForward
		keys["attention.shared_kv_layers"], keys["embedding_length_per_layer_input"] = shared, uint32(c.LayerEmbeddingWidth)
	}
	return keys
}

// proportionalFactors is how GGUF says which pairs turn, or nil if no layer's RoPE is proportional.
func proportionalFactors(c *model.Config) []float32 {
	for _, l := range c.PerLayer {
		if l.Rope.Proportional {
			return append(slices.Repeat([]float32{1}, l.Rope.Turning(l.HeadDim)), slices.Repeat([]float32{model.StillDivisor}, l.Rope.Still)...)
		}
	}
	return nil
}
