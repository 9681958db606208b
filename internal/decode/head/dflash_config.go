package head

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// MaxBlock is the most rows of a block. A pass checks no longer chain.
const MaxBlock = 64

// blockSettings is what a DFlash's config.json or GGUF metadata says.
type blockSettings struct {
	layer                     model.Config // with the embedding's scale and the logits' cap
	targetWidth, targetLayers int          // or zero
	taps                      []int        // inputs of layers
	rows, mask                int
	fromAnchor                bool // the first row guesses too, and so each the token after its own
	logitScale                float32
	sliding                   []bool // by layer, whether or not the window is shorter than the context
	causalFull, causalSliding bool   // in layers of each sort, a row does not see the later ones

	filterTaps, groupSize, selectorRank, candidates int // DFlash2's
}

func (s blockSettings) convolves() bool { return s.filterTaps != 0 }

func (s blockSettings) first() int {
	if s.fromAnchor {
		return 0
	}
	return 1
}

func (s blockSettings) causal(layer int) bool {
	if s.layer.Layer(layer).Window > 0 || layer < len(s.sliding) && s.sliding[layer] {
		return s.causalSliding
	}
	return s.causalFull
}

// setCausal follows a key for all layers. Without one, only those with a window are causal.
func (s *blockSettings) setCausal(causal *bool) {
	s.causalFull, s.causalSliding = *cmp.Or(causal, new(false)), *cmp.Or(causal, new(true))
}

// slide gives a window to the sliding layers.
func (s *blockSettings) slide(window int) {
	s.layer.PerLayer = make([]model.Layer, s.layer.Layers)
	for i, slides := range s.sliding[:min(len(s.sliding), s.layer.Layers)] {
		if slides && window < s.layer.Context {
			s.layer.PerLayer[i].Window = max(window, 0)
		}
	}
}

func (s blockSettings) check(path string) error {
	var problem string
	switch dflash2 := s.convolves(); {
	case s.rows <= s.first() || s.rows > MaxBlock:
		problem = fmt.Sprintf("block_size is %d, and must be from %d to %d", s.rows, s.first()+1, MaxBlock)
	case len(s.taps) == 0:
		problem = "it names none of the target's layers to read"
	case dflash2 && (s.filterTaps < 0 || s.filterTaps > s.rows):
		problem = fmt.Sprintf("conv_kernel_size is %d, in a block of %d", s.filterTaps, s.rows)
	case dflash2 && (s.groupSize < 1 || s.layer.Width%s.groupSize != 0):
		problem = fmt.Sprintf("conv_group_size is %d, which does not divide the hidden size %d", s.groupSize, s.layer.Width)
	case dflash2 && (s.candidates < 1 || s.selectorRank < 1):
		problem = fmt.Sprintf("selector_top_k is %d and selector_rank is %d, and both must be positive", s.candidates, s.selectorRank)
	case !(s.logitScale > 0 && s.layer.EmbeddingScale > 0 && s.layer.LogitCap >= 0 && max(s.logitScale, s.layer.EmbeddingScale) <= ref.Ceiling):
		problem = "the scale of its embedding or its logits is out of range"
	default:
		return nil
	}
	return fmt.Errorf("%s: %s; use the settings that were published with the drafter", path, problem)
}

func (s blockSettings) checkMask(path string, embedding *model.Matrix) error {
	if s.mask < 0 || s.mask >= embedding.Rows {
		return fmt.Errorf("%s: mask_token_id is missing, or outside the vocabulary of %d; use the settings that were published with the drafter", path, embedding.Rows)
	}
	return nil
}

func unsupported(path, what string) error {
	return fmt.Errorf("%s: a DFlash drafter with %s is not supported; use another", path, what)
}

// blockKeys is the keys that may be at the top of config.json, or in its dflash_config, which wins.
type blockKeys struct {
	Rows    *int  `json:"block_size"`
	Mask    int   `json:"mask_token_id"`
	Outputs []int `json:"target_layer_ids"`

	EmbeddingScale float32 `json:"input_embedding_scale"`
	LogitScale     float32 `json:"output_multiplier"`
	LogitCap       float32 `json:"final_logit_softcapping"`

	FilterTaps   int `json:"conv_kernel_size"`
	GroupSize    int `json:"conv_group_size"`
	SelectorRank int `json:"selector_rank"`
	Candidates   int `json:"selector_top_k"`

	FromAnchor *bool  `json:"sample_from_anchor"`
	MarkovType string `json:"markov_head_type"`

	OwnCausal  *bool    `json:"causal"`
	AllSlide   bool     `json:"use_swa"`
	Window     int      `json:"swa_window_size"`
	ValueScale *float64 `json:"attention_value_scale"`
}

// blockConfig is a DFlash's config.json, as z-lab, DeepSpec or speculators writes it.
type blockConfig struct {
	wrapping
	blockKeys
	TargetLayers int   `json:"num_target_layers"`
	Causal       *bool `json:"is_causal"`
	Halves       *bool `json:"rope_is_neox_style"`

	// In speculators' form:
	Inputs       []int `json:"aux_hidden_state_layer_ids"`
	SlidingAhead *bool `json:"sliding_window_non_causal"`
}

func (l *loader) readBlockConfig() (s blockSettings, err error) {
	path, j := l.configPath(), blockConfig{blockKeys: blockKeys{Mask: -1, LogitScale: 1}}
	if err := l.readJSON(&j, &j.wrapping, "dflash", "dflash2", "dspark"); err != nil {
		return s, err
	}
	inner := struct {
		Keys *blockKeys `json:"dflash_config"`
	}{&j.blockKeys}
	if err := cmp.Or(textfile.ReadJSON(path, &inner), j.refuseVariants(path)); err != nil {
		return s, err
	}
	s = j.settings(l.hasMarkov())
	delete(j.Layer, "is_causal") // which no model of its own may deny
	if s.layer, err = j.layers(path, "qwen3"); err != nil {
		return s, err
	}
	j.findWindows(&s)
	if s.taps == nil && j.TargetLayers > 0 {
		s.taps = usualTaps(j.TargetLayers, s.layer.Layers)
	}

	// z-lab's drafters for Gemma read the embedding as the target scales it.
	scale := float32(1)
	if j.Speculator == "" && strings.HasPrefix(l.target.Architecture, "gemma") {
		scale = l.target.EmbeddingScale
	}
	s.layer.EmbeddingScale, s.layer.LogitCap = cmp.Or(j.EmbeddingScale, scale), max(j.LogitCap, 0)
	return s, nil
}

func (j blockConfig) refuseVariants(path string) error {
	const maskFile = "mask_embedding.pt"
	_, noMaskFile := os.Stat(filepath.Join(filepath.Dir(path), maskFile))
	switch {
	case cmp.Or(j.MarkovType, "vanilla") != "vanilla":
		return unsupported(path, fmt.Sprintf("the markov_head_type %.80q, and not vanilla,", j.MarkovType))
	case j.ValueScale != nil && *j.ValueScale != 1:
		return unsupported(path, "an attention_value_scale")
	case j.Halves != nil && !*j.Halves:
		return fmt.Errorf("%s: rope_is_neox_style false is not supported in a folder; convert the drafter to GGUF", path)
	case noMaskFile == nil:
		return fmt.Errorf("%s: the %s beside it is not supported; convert the drafter to GGUF", path, maskFile)
	}
	return nil
}

func (j blockConfig) settings(markov bool) blockSettings {
	s := blockSettings{
		targetWidth: j.TargetWidth, targetLayers: j.TargetLayers, taps: j.Inputs,
		rows: *cmp.Or(j.Rows, new(16)), mask: j.Mask, fromAnchor: *cmp.Or(j.FromAnchor, &markov), logitScale: j.LogitScale,
		filterTaps: j.FilterTaps, groupSize: j.GroupSize, selectorRank: j.SelectorRank, candidates: j.Candidates,
	}
	if j.Inputs == nil {
		for _, layer := range j.Outputs {
			s.taps = append(s.taps, layer+1)
		}
	}
	s.setCausal(cmp.Or(j.Causal, j.OwnCausal))
	if j.Speculator != "" {
		s.rows, s.causalSliding = *cmp.Or(j.Rows, new(8)), !*cmp.Or(j.SlidingAhead, new(j.Speculator == "dflash2"))
	}
	return s
}

// findWindows adds what the layers' own settings, which have been checked, do not tell.
func (j blockConfig) findWindows(s *blockSettings) {
	var types []string
	_ = json.Unmarshal(j.Layer["layer_types"], &types)
	for _, kind := range types {
		s.sliding = append(s.sliding, kind == "sliding_attention")
	}
	if j.AllSlide {
		s.sliding = slices.Repeat([]bool{true}, s.layer.Layers)
	}
	if j.AllSlide || j.Window > 0 {
		window := 0
		_ = json.Unmarshal(j.Layer["sliding_window"], &window)
		s.slide(cmp.Or(j.Window, window))
	}
}

// usualTaps spreads a tap for each of the drafter's layers over the target's, as z-lab does where none are named.
func usualTaps(targetLayers, layers int) (taps []int) {
	if layers == 1 {
		return []int{targetLayers/2 + 1}
	}
	for i := range layers {
		taps = append(taps, 1+int(math.RoundToEven(1+float64(i*(targetLayers-4))/float64(layers-1))))
	}
	return taps
}

// readBlockMetadata reads llama.cpp's architecture dflash.
func (l *loader) readBlockMetadata() (s blockSettings, err error) {
	const prefix = string(KindDFlash) + "."
	if !isDFlash(l.Checkpoint) {
		return s, fmt.Errorf("%s does not have the architecture %s; use a DFlash drafter", l.Path, KindDFlash)
	}
	m := l.GGUF.Metadata
	for _, key := range []string{"attention.scale", "attention.value_scale", "attention.rope_pattern", "attention.kv_lora_rank", "hyper_connection.count"} {
		if m.Has(prefix + key) {
			return s, unsupported(l.Path, prefix+key)
		}
	}
	if activation := optional(&err, m.String, prefix+"hidden_activation", "silu"); activation != "silu" {
		return s, unsupported(l.Path, fmt.Sprintf("the activation %.80q", activation))
	}

	number := func(key string, fallback int) int { return optional(&err, m.Int, prefix+key, fallback) }
	scale := func(key string, fallback float64) float32 {
		return float32(optional(&err, m.Float, prefix+key, fallback))
	}
	s = blockSettings{
		targetWidth: number("target_hidden_size", 0), taps: optional(&err, m.Ints, prefix+"target_layers", nil),
		rows: number("block_size", 16), mask: optional(&err, m.Int, "tokenizer.ggml.mask_token_id", -1),
		fromAnchor: optional(&err, m.Bool, prefix+"sample_from_anchor", l.hasMarkov()), logitScale: scale("logit_scale", 1),
		sliding:    optional(&err, m.Bools, prefix+"attention.sliding_window_pattern", nil),
		filterTaps: number("conv_kernel_size", 0), groupSize: number("conv_group_size", 0),
		selectorRank: number("selector_rank", 0), candidates: number("selector_top_k", 0),
	}
	const causalKey, windowKey = prefix + "attention.causal", "attention.sliding_window"
	if s.setCausal(nil); m.Has(causalKey) {
		s.setCausal(new(optional(&err, m.Bool, causalKey, false)))
	}
	window, embeddingScale, logitCap := number(windowKey, 0), scale("embedding_scale", 1), scale("final_logit_softcapping", 0)
	vocabulary := cmp.Or(len(optional(&err, m.Strings, "tokenizer.ggml.tokens", nil)), l.target.Vocabulary)
	if err != nil {
		return s, fmt.Errorf("%s: %w; convert the drafter again", l.Path, err)
	}

	// The rest is a Qwen3's, once it lacks the keys that a Qwen3 may not have.
	defer func() { l.GGUF.Metadata = m }()
	l.GGUF.Metadata = maps.Clone(m)
	delete(l.GGUF.Metadata, causalKey)
	delete(l.GGUF.Metadata, prefix+windowKey)
	if s.layer, err = l.GGUFConfig("qwen3", string(KindDFlash), vocabulary); err != nil {
		return s, err
	}
	s.layer.EmbeddingScale, s.layer.LogitCap = embeddingScale, logitCap
	s.slide(window)
	return s, nil
}

// optional reads a key that may be absent, and keeps the first failure.
func optional[T any](failure *error, get func(string) (T, error), key string, fallback T) T {
	value, err := gguf.Or(get, key, fallback)
	*failure = cmp.Or(*failure, err)
	return value
}
