package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// gemma4 is Gemma 3 with unscaled scores, a norm on its values, and a factor on
// each layer's result. Global layers have wider heads, of which only a part
// turns. The last layers may read the cache of earlier ones, and each layer may
// have an embedding of the token to itself, or experts.
var gemma4 = Family{
	Types:   []string{"gemma4_text", "gemma4_unified_text"},
	Slides:  true,
	GELU:    true,
	Layered: true,
	Defaults: `{"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8,
		"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072}`,
	Weights:  gemma4Weights,
	Settings: readGemma4,

	Example: func(c *Config) {
		c.asGemma()
		c.Layers, c.LayerEmbeddingWidth, c.LogitCap, c.NormValues, c.QueryScale.Factor = max(4, c.Layers+c.Layers%2), 32, 8, true, 1
		local := Layer{State: State{KVHeads: c.KVHeads, HeadDim: c.HeadDim, Window: exampleWindow}, Rope: Rope{Base: 500}, FeedForward: c.FeedForward}
		global := Layer{State: State{KVHeads: 1, HeadDim: 2 * c.HeadDim}, FeedForward: c.FeedForward, KeyAsValue: true}
		global.Rope = Rope{Base: c.Rope.Base, Still: c.HeadDim / 2, Proportional: true}
		c.PerLayer = slices.Repeat([]Layer{local, global}, c.Layers/2)
		c.shareCaches(slices.Repeat([]bool{true, false}, c.Layers/2), 2, 2)
	},
}

func gemma4Weights(m *Model) []Weight {
	width, e := m.LayerEmbeddingWidth, &m.LayerEmbeddings
	weights := m.stack(func(b *Block) []Weight {
		scale := vector(Name{"layer_output_scale", "layer_scalar"}, &b.OutputScale, 1).bare()
		weights := slices.Concat(m.gemmaBlock(b), m.HeadNorms(b), []Weight{scale}, m.gemma4Experts(b))
		if width == 0 {
			return weights
		}
		return append(weights,
			matrix(Name{"inp_gate", "per_layer_input_gate"}, m.Width, Part{&b.EmbeddingGate, width}),
			matrix(Name{"proj", "per_layer_projection"}, width, Part{&b.EmbeddingOut, m.Width}),
			vector(Name{"post_norm", "post_per_layer_input_norm"}, &b.PostEmbeddingNorm, m.Width),
		)
	})
	if width == 0 {
		return weights
	}
	return append(weights,
		matrix(Name{"per_layer_token_embd", "embed_tokens_per_layer"}, m.Layers*width, Part{&e.Table, m.Vocabulary}),
		matrix(Name{"per_layer_model_proj", "per_layer_model_projection"}, m.Width, Part{&e.Projection, m.Layers * width}),
		vector(Name{"per_layer_proj_norm", "per_layer_projection_norm"}, &e.Norm, width),
	)
}

// gemma4Experts stand beside the MLP, and each of the two has norms of its own.
func (c *Config) gemma4Experts(b *Block) []Weight {
	if !c.routes(b.Index) {
		return nil
	}
	e, names := &b.Experts, expertNames{
		routers:     []string{"router.proj"},
		stacked:     [][2]string{{"experts.gate_up_proj", "experts.down_proj"}},
		single:      [3]string{"experts.*.gate_proj", "experts.*.up_proj", "experts.*.down_proj"},
		fusedInGGUF: true,
	}
	return append(c.experts(b, names),
		vector(Name{"ffn_gate_inp.scale", "router.scale"}, &e.RouterNorm, c.Width).bare(),
		vector(Name{"ffn_down_exps.scale", "router.per_expert_scale"}, &e.Scales, c.Mixture.Experts).bare(),
		vector(Name{"pre_ffw_norm_2", "pre_feedforward_layernorm_2"}, &e.Norm, c.Width),
		vector(Name{"post_ffw_norm_1", "post_feedforward_layernorm_1"}, &e.PostMLPNorm, c.Width),
		vector(Name{"post_ffw_norm_2", "post_feedforward_layernorm_2"}, &e.PostNorm, c.Width),
	)
}

func readGemma4(s *Settings, c *Config) {
	readGemma(s, c, 0)
	c.NormValues, c.QueryScale.Factor = true, 1
	unified, mixes := s.modelType == "gemma4_unified_text", setting(s, Name{Folder: "enable_moe_block"}, false)
	if experts := setting(s, Name{"expert_count", "num_experts"}, 0); mixes || s.gguf != nil && experts > 0 {
		readMixture(s, c, "top_k_experts", "moe_intermediate_size", Mixture{})
	}
	if unified && mixes {
		s.fail(unsupportedSetting("enable_moe_block", true))
	}
	window, embedding := 512, 256
	if unified || s.gguf != nil {
		window, embedding = 1024, 0
	}
	c.LayerEmbeddingWidth = unlessNull(s, Name{"embedding_length_per_layer_input", "hidden_size_per_layer_input"}, embedding)
	if rows := setting(s, Name{Folder: "vocab_size_per_layer_input"}, c.Vocabulary); c.LayerEmbeddingWidth > 0 && rows != c.Vocabulary {
		s.fail(unsupportedSetting("vocab_size_per_layer_input", rows))
	}

	local := readLocal(s, c, 6)
	c.PerLayer = make([]Layer, c.Layers)
	if s.gguf != nil {
		gemma4FromGGUF(s, c, local)
	} else {
		local[c.Layers-1] = false // as transformers forces it
		gemma4FromFolder(s, c, local)
	}
	window, rope := readWindow(s, c, window), readLocalRope(s)
	for layer := range local {
		if local[layer] {
			c.PerLayer[layer].Window, c.PerLayer[layer].Rope = window, rope
		}
	}
	first := c.PerLayer[0]
	c.KVHeads, c.HeadDim, c.FeedForward = first.KVHeads, first.HeadDim, first.FeedForward

	key, widening := Name{"attention.shared_kv_layers", "num_kv_shared_layers"}, 1
	if setting(s, Name{Folder: "use_double_wide_mlp"}, false) {
		widening = 2
	}
	if shared := setting(s, key, 0); shared < 0 || shared >= c.Layers {
		s.fail(impossible("%s is %d, in a model of %d layers", s.spell(key), shared, c.Layers))
	} else {
		c.shareCaches(local, shared, widening)
	}
}

// shareCaches has the last so many layers read the last cache of their type, and widens their MLPs.
func (c *Config) shareCaches(local []bool, shared, widening int) {
	last := map[bool]int{false: -1, true: -1} // which Check refuses
	for layer := range c.PerLayer {
		if l := &c.PerLayer[layer]; layer < c.Layers-shared {
			last[local[layer]] = layer
		} else {
			l.Kind, l.From, l.KeyAsValue, l.FeedForward = Shared, last[local[layer]], false, widening*l.FeedForward
		}
	}
}

// gemma4FromFolder gives each layer its sizes, and the RoPE of a global one.
func gemma4FromFolder(s *Settings, c *Config, local []bool) {
	rope := setting(s, Name{Folder: "rope_parameters"}, ropeSettings{}).FullAttention
	rope = cmp.Or(rope, &ropeSettings{Type: "proportional", PartialRotary: new(0.25)})
	share := *cmp.Or(rope.PartialRotary, new(1.0))
	switch {
	case rope.kind() != "proportional" && rope.kind() != "default":
		s.fail(unsupportedSetting("the rope_type of full_attention", rope.kind()))
	case !between(share, 0, 1) || share != 1 && rope.kind() == "default":
		s.fail(unsupportedSetting("the partial_rotary_factor of full_attention", share))
	case cmp.Or(rope.Factor, 1) != 1:
		s.fail(unsupportedSetting("the factor of full_attention", rope.Factor))
	case setting[any](s, Name{Folder: "rope_scaling"}, nil) != nil:
		s.fail(unsupportedSetting("rope_scaling", "set"))
	}
	c.Rope = Rope{Base: cmp.Or(rope.Base, 1e6)}

	keyAsValue := setting(s, Name{Folder: "attention_k_eq_v"}, false)
	global := State{KVHeads: c.KVHeads, HeadDim: setting(s, Name{Folder: "global_head_dim"}, 512)}
	if keyAsValue {
		global.KVHeads = setting(s, Name{Folder: "num_global_key_value_heads"}, c.KVHeads)
	}
	listed := setting[map[int]map[string]any](s, Name{Folder: "per_layer_config"}, nil)
	for layer := range c.PerLayer {
		l := Layer{State: State{KVHeads: c.KVHeads, HeadDim: c.HeadDim}, FeedForward: c.FeedForward, KeyAsValue: keyAsValue && !local[layer]}
		if listed == nil && !local[layer] {
			l.State = global
		}
		places := map[string]*int{"head_dim": &l.HeadDim, "num_key_value_heads": &l.KVHeads}
		for key, value := range listed[layer] {
			if size, _ := value.(float64); places[key] != nil && between(size, 1, math.MaxInt32) {
				*places[key] = int(size)
			} else {
				s.fail(unsupportedSetting(fmt.Sprintf("%.80q in per_layer_config", key), value))
			}
		}
		l.Rope = Rope{Base: c.Rope.Base, Still: l.HeadDim/2 - int(share*float64(l.HeadDim)/2), Proportional: true}
		c.PerLayer[layer] = l
	}
}

// gemma4FromGGUF is like gemma4FromFolder. The common keys describe a global head.
func gemma4FromGGUF(s *Settings, c *Config, local []bool) {
	if c.Rope.Factors != nil {
		s.fail(unsupportedSetting(s.spell(Name{GGUF: "rope.scaling"}), "set"))
	}
	global := Rope{Base: c.Rope.Base, Still: s.loader.stillPairs(c.HeadDim / 2), Proportional: true}
	localDim := required(s.gguf, s.gguf.Int, "attention.key_length_swa")
	for _, key := range []Name{{GGUF: "attention.value_length_swa"}, {GGUF: "rope.dimension_count_swa"}} {
		if size := setting(s, key, localDim); size != localDim {
			s.fail(unsupportedSetting(s.spell(key), size))
		}
	}
	kvHeads := s.gguf.byLayer("attention.head_count_kv", c.Layers, c.KVHeads)
	feedForward := s.gguf.byLayer("feed_forward_length", c.Layers, c.FeedForward)
	for layer := range c.PerLayer {
		l := Layer{State: State{KVHeads: kvHeads[layer], HeadDim: localDim}, FeedForward: feedForward[layer]}
		if !local[layer] {
			l.HeadDim, l.Rope, l.KeyAsValue = c.HeadDim, global, !s.loader.Has(BlockPrefix(layer).GGUF+valueName.GGUF+".weight")
		}
		c.PerLayer[layer] = l
	}
	s.fail(cmp.Or(s.gguf.err, s.loader.err))
}

// StillDivisor is the factor by which GGUF says that a pair does not turn.
const StillDivisor = 1e30

// stillPairs reads RoPE factors that are ones, and then StillDivisor for the pairs
// that it counts. They are beyond the range of a weight.
func (l *Loader) stillPairs(pairs int) int {
	m := l.stored(ropeFactorsName, pairs)
	if m == nil {
		return 0
	}
	data, factors := make([]byte, m.RowBytes()), make([]float32, pairs)
	l.err = m.Source.ReadRows(data, 0)
	m.Format.Dequantize(factors, data)
	for len(factors) > 0 && factors[0] == 1 {
		factors = factors[1:]
	}
	if i := slices.IndexFunc(factors, func(f float32) bool { return f != StillDivisor }); i >= 0 {
		l.err = cmp.Or(l.err, unsupportedSetting("a factor in "+ropeFactorsName, factors[i]))
	}
	return len(factors)
}
