package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// jsonConfig is config.json, in the spellings of transformers 4 and 5. A
// setting that is null counts as absent.
type jsonConfig struct {
	Type string `json:"model_type"`

	Vocabulary  int     `json:"vocab_size"`
	Width       int     `json:"hidden_size"`
	FeedForward int     `json:"intermediate_size"`
	Layers      int     `json:"num_hidden_layers"`
	Heads       int     `json:"num_attention_heads"`
	KVHeads     int     `json:"num_key_value_heads"`
	HeadDim     int     `json:"head_dim"`
	Context     int     `json:"max_position_embeddings"`
	OldContext  int     `json:"max_sequence_length"`
	Epsilon     float32 `json:"rms_norm_eps"`

	Base            float64       `json:"rope_theta"`
	Rope            *ropeSettings `json:"rope_parameters"`
	OldRope         *ropeSettings `json:"rope_scaling"`
	PartialRotary   *float64      `json:"partial_rotary_factor"`
	OriginalContext float64       `json:"original_max_position_embeddings"`

	Causal     *bool          `json:"is_causal"`
	PerLayer   map[string]any `json:"per_layer_config"`
	Activation string         `json:"hidden_act"`
	Window     int            `json:"sliding_window"`
	UseWindow  *bool          `json:"use_sliding_window"`
	FullLayers int            `json:"max_window_layers"`
	LayerTypes []string       `json:"layer_types"`
}

// jsonKind is read first, since other architectures give the same keys other types.
type jsonKind struct {
	Type         string   `json:"model_type"`
	Classes      []string `json:"architectures"`
	Tied         *bool    `json:"tie_word_embeddings"`
	Quantization *struct {
		Method string `json:"quant_method"`
	} `json:"quantization_config"`
	Text *jsonKind `json:"text_config"`
}

// FolderConfig is what a config.json says.
type FolderConfig struct {
	Config
	tied       *bool // tie_word_embeddings, or nil if that is not given
	multimodal bool
}

// ParseConfig reads the text of a config.json, which errors call name.
func ParseConfig(name, text string) (f FolderConfig, err error) {
	var kind jsonKind
	if err := textfile.ParseJSON(name, text, &kind); err != nil {
		return f, err
	}
	if kind.Type == "" && len(kind.Classes) > 0 {
		kind.Type = strings.ToLower(strings.TrimSuffix(kind.Classes[0], "ForCausalLM"))
	}
	var defaults string
	if f.multimodal = kind.Text != nil && slices.Contains(multimodalTypes, kind.Type); f.multimodal {
		kind = kind.textModel()
		defaults = textDefaults[kind.Type]
	}
	if kind.Type == "mixtral" {
		defaults = textDefaults[kind.Type]
	}
	if kind.Type == "" {
		return f, fmt.Errorf("%s has no model_type, so the architecture is unknown; use the config.json published with the model", name)
	}
	architecture, err := architectureOf(kind.Type)
	if err != nil {
		return f, fmt.Errorf("%s: %w", name, err)
	}
	if q := kind.Quantization; q != nil && (q.Method == "" || q.Method != Families[architecture].Quantization) {
		return f, fmt.Errorf("%s: a model with a quantization_config (%.80s) is not supported; use the original model with :Q8_0 or :Q4_0, or a GGUF file",
			name, cmp.Or(q.Method, "no method named"))
	}

	var j jsonConfig
	own := &Settings{modelType: kind.Type, used: map[string]bool{}}
	err = cmp.Or(
		json.Unmarshal([]byte(cmp.Or(Families[architecture].Defaults, defaults, "{}")), &j),
		parseDecoder(name, text, f.multimodal, &j), parseDecoder(name, text, f.multimodal, &own.json),
	)
	if err != nil {
		return f, err
	}
	if defaults != "" { // in these two, null does not stand for the default
		j.Window = unlessNull(own, Name{Folder: "sliding_window"}, j.Window)
		j.KVHeads = unlessNull(own, Name{Folder: "num_key_value_heads"}, j.KVHeads)
	}
	if f.Config, err = j.config(architecture, own); err != nil {
		return f, fmt.Errorf("%s: %w", name, err)
	}
	f.tied = kind.Tied
	return f, nil
}

// textModel is the decoder of a multimodal checkpoint. Two of its settings may be at either level.
func (k jsonKind) textModel() jsonKind {
	text := *k.Text
	text.Quantization = cmp.Or(k.Quantization, text.Quantization)
	if text.Tied == nil || k.Tied != nil && *k.Tied {
		text.Tied = k.Tied
	}
	return text
}

// parseDecoder reads the object that has the decoder's keys.
func parseDecoder[T any](name, text string, multimodal bool, keys *T) error {
	if !multimodal {
		return textfile.ParseJSON(name, text, keys)
	}
	return textfile.ParseJSON(name, text, &struct {
		Text *T `json:"text_config"`
	}{keys})
}

// config fills what is absent with the defaults of transformers.
func (j jsonConfig) config(architecture string, own *Settings) (Config, error) {
	if Families[architecture].GELU {
		j.Activation = ""
	}
	if Families[architecture].Layered {
		j.PerLayer, j.Rope, j.OldRope = nil, nil, nil
	}
	newer := cmp.Or(j.Rope, &ropeSettings{})
	newer = cmp.Or(newer.FullAttention, newer)
	rope := cmp.Or(j.OldRope, newer)
	c := Config{
		Architecture: architecture,
		Vocabulary:   j.Vocabulary,
		Width:        j.Width,
		FeedForward:  j.FeedForward,
		Layers:       j.Layers,
		Heads:        j.Heads,
		KVHeads:      cmp.Or(j.KVHeads, j.Heads),
		HeadDim:      cmp.Or(j.HeadDim, j.Width/max(j.Heads, 1)),
		Context:      cmp.Or(j.Context, j.OldContext, 2048),
		Epsilon:      cmp.Or(j.Epsilon, 1e-6),
		Rope:         Rope{Base: cmp.Or(rope.Base, newer.Base, j.Base, 10000)},
	}
	share := *cmp.Or(rope.PartialRotary, j.PartialRotary, new(1.0))
	err := cmp.Or(j.refuseVariants(Families[architecture]), j.requireSizes(), c.Check(), c.rotateOnly(math.Floor(share*float64(c.HeadDim)), "partial_rotary_factor", share))
	if err != nil {
		return c, err
	}

	extends := rope.kind() == "yarn" || rope.kind() == "longrope"
	if extends {
		rope.OriginalContext = cmp.Or(j.OriginalContext, rope.OriginalContext)
	}
	given := own.addRopeKeys()
	if err := cmp.Or(rope.apply(&c), j.slide(&c), own.read(&c)); err != nil {
		return c, err
	}
	for _, key := range given {
		if extends && !own.used[key] && !slices.Contains(ropeKeys, key) {
			return c, unsupportedRopeKey(key, rope.kind())
		}
	}
	return c, c.Check()
}

// addRopeKeys lifts the RoPE's settings to the top level, and lists their keys.
func (s *Settings) addRopeKeys() []string {
	type object = map[string]json.RawMessage
	rope := setting[object](s, Name{Folder: "rope_scaling"}, nil)
	if rope == nil {
		rope = setting[object](s, Name{Folder: "rope_parameters"}, nil)
		maps.Copy(s.json, rope)
		if full := setting[object](s, Name{Folder: "full_attention"}, nil); full != nil {
			rope = full
		}
	}
	maps.Copy(s.json, rope)
	return slices.Sorted(maps.Keys(rope))
}

func (j jsonConfig) requireSizes() error {
	keys := []string{"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"}
	if i := slices.Index([]int{j.Vocabulary, j.Width, j.FeedForward, j.Layers, j.Heads}, 0); i >= 0 {
		return impossible("%s is missing or zero", keys[i])
	}
	return nil
}

// refuseVariants fails on the settings that the forward pass does not follow.
func (j jsonConfig) refuseVariants(family *Family) error {
	switch {
	case j.Causal != nil && !*j.Causal:
		return notCausal("is_causal")
	case len(j.PerLayer) > 0:
		return errors.New("settings that differ by layer (per_layer_config) are not supported; use another model")
	case !slices.Contains([]string{"", "silu", "swish"}, j.Activation):
		return fmt.Errorf("the activation %.80q is not supported; use a model whose hidden_act is silu", j.Activation)
	}
	for _, kind := range j.LayerTypes {
		if kind != "full_attention" && kind != "sliding_attention" && (kind == "" || kind != family.RecurrentType) {
			return fmt.Errorf("layers of type %.80q are not supported; use a model with full attention", kind)
		}
	}
	return nil
}

// slide gives sliding_window to the layers that use it. Qwen's files have a
// window that is off unless asked for.
func (j jsonConfig) slide(c *Config) error {
	switch {
	case j.UseWindow != nil && !*j.UseWindow:
	case slices.Contains(j.LayerTypes, "sliding_attention") && len(j.LayerTypes) < c.Layers:
		return impossible("layer_types has %d entries for %d layers", len(j.LayerTypes), c.Layers)
	case j.LayerTypes != nil:
		c.slide(j.Window, func(layer int) bool { return layer < len(j.LayerTypes) && j.LayerTypes[layer] == "sliding_attention" })
	case j.UseWindow != nil:
		c.slide(j.Window, func(layer int) bool { return layer >= j.FullLayers })
	case Families[c.Architecture].Slides:
		c.slide(j.Window, everyLayer)
	}
	if j.Type == "llama" && c.PerLayer != nil {
		return refuseWindow(j.Window, c.Context, j.Type)
	}
	return nil
}
