package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// jsonConfig is config.json, in the spellings of transformers 4 and 5. A
// setting that is null counts as absent.
type jsonConfig struct {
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
	Tied        *bool   `json:"tie_word_embeddings"`

	Base          float64       `json:"rope_theta"`
	Rope          *ropeSettings `json:"rope_parameters"`
	OldRope       *ropeSettings `json:"rope_scaling"`
	PartialRotary *float64      `json:"partial_rotary_factor"`

	Activation   string   `json:"hidden_act"`
	Window       int      `json:"sliding_window"`
	UseWindow    *bool    `json:"use_sliding_window"`
	FullLayers   int      `json:"max_window_layers"`
	LayerTypes   []string `json:"layer_types"`
	Experts      int      `json:"num_experts"`
	LocalExperts int      `json:"num_local_experts"`
	Quantization *struct {
		Method string `json:"quant_method"`
	} `json:"quantization_config"`
}

// ParseConfig reads the text of a config.json, which errors call name. It also
// returns tie_word_embeddings, or nil if that is not given.
func ParseConfig(name, text string) (c Config, tied *bool, err error) {
	// The architecture comes first, since others give the same keys other types.
	var kind struct {
		Type    string   `json:"model_type"`
		Classes []string `json:"architectures"`
	}
	if err := textfile.ParseJSON(name, text, &kind); err != nil {
		return c, nil, err
	}
	if kind.Type == "" && len(kind.Classes) > 0 {
		kind.Type = strings.ToLower(strings.TrimSuffix(kind.Classes[0], "ForCausalLM"))
	}
	if kind.Type == "" {
		return c, nil, fmt.Errorf("%s has no model_type, so the architecture is unknown; use the config.json published with the model", name)
	}
	architecture, err := architectureOf(kind.Type)
	if err != nil {
		return c, nil, fmt.Errorf("%s: %w", name, err)
	}

	var j jsonConfig
	if err := textfile.ParseJSON(name, text, &j); err != nil {
		return c, nil, err
	}
	if c, err = j.config(architecture); err != nil {
		return c, nil, fmt.Errorf("%s: %w", name, err)
	}
	return c, j.Tied, nil
}

// config fills what is absent with the defaults of transformers.
func (j jsonConfig) config(architecture string) (Config, error) {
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
	if share := cmp.Or(rope.PartialRotary, j.PartialRotary); share != nil && *share != 1 {
		return c, unsupportedPartialRotary("partial_rotary_factor", *share)
	}
	if err := cmp.Or(j.refuseVariants(c), j.requireSizes(), c.Check()); err != nil {
		return c, err
	}
	err := rope.apply(&c)
	return c, err
}

func (j jsonConfig) requireSizes() error {
	keys := []string{"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"}
	if i := slices.Index([]int{j.Vocabulary, j.Width, j.FeedForward, j.Layers, j.Heads}, 0); i >= 0 {
		return impossible("%s is missing or zero", keys[i])
	}
	return nil
}

// refuseVariants fails on the settings that the forward pass does not follow.
func (j jsonConfig) refuseVariants(c Config) error {
	switch {
	case j.Quantization != nil:
		return fmt.Errorf("a model with a quantization_config (%.80s) is not supported; use the original model with :Q8_0 or :Q4_0, or a GGUF file",
			cmp.Or(j.Quantization.Method, "no method named"))
	case j.Experts > 0 || j.LocalExperts > 0:
		return errExperts
	case !slices.Contains([]string{"", "silu", "swish"}, j.Activation):
		return fmt.Errorf("the activation %.80q is not supported; use a model whose hidden_act is silu", j.Activation)
	}
	for _, kind := range j.LayerTypes {
		if kind != "full_attention" && kind != "sliding_attention" {
			return fmt.Errorf("layers of type %.80q are not supported; use a model with full attention", kind)
		}
	}
	if j.slides(c.Architecture) {
		return checkWindow(j.Window, c.Context)
	}
	return nil
}

// slides reports whether any layer uses sliding_window. Qwen's files give a
// window that is off unless asked for.
func (j jsonConfig) slides(architecture string) bool {
	switch {
	case j.UseWindow != nil && !*j.UseWindow:
		return false
	case j.LayerTypes != nil:
		return slices.Contains(j.LayerTypes, "sliding_attention")
	case j.UseWindow != nil:
		return j.FullLayers < j.Layers
	}
	return architecture == "llama"
}
