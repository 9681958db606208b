package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Family declares a kind of decoder. Both loaders and the
// random models work from it, and the memory plan from the blocks that it fills.
type Family struct {
	Types        []string // its model_type in config.json, the usual one first
	Defaults     string   // JSON for the keys that config.json may leave out, where they are not Llama's
	Quantization string   // the quant_method that its folders may have, if any

	RecurrentType string // what layer_types calls its recurrent layers, if it has any

	Interleaved   bool // GGUF files make neighbours of the rows that rotate together
	PartialRotary bool // RoPE may turn only the start of a head
	Slides        bool // sliding_window holds unless another key turns it off
	GELU          bool // so hidden_act is not the key for its activation
	GainsLessOne  bool // a folder keeps each gain less one
	Layered       bool // its sizes differ by layer, and its Settings reads them and the RoPE
	SmoothYaRN    bool // YaRN does not truncate, where a GGUF file has no key for that
	NoSuppression bool // suppress_tokens is not applied, since that would change released replies
	MeasuredMLP   bool // the MLP's width is that of its tensors, since the keys often give another
	MTP           bool // its files may have MTP layers after the real ones

	// Settings reads the keys that are the family's own, after the common ones,
	// and refuses those that the pass does not follow. It may be nil.
	Settings func(s *Settings, c *Config)
	// Example puts those settings to use in the tests' random models. It may be nil.
	Example func(c *Config)

	// Weights lists the tensors between the embedding and the output matrix,
	// and where in m each one goes. It reads no file.
	Weights func(m *Model) []Weight
}

// exampleWindow is shorter than the tests' texts, and no multiple of a page.
const exampleWindow = 11

// Families lists the families by GGUF's names for them.
var Families = map[string]*Family{
	"gemma2":     &gemma2,
	"gemma3":     &gemma3,
	"gemma4":     &gemma4,
	"gpt-oss":    &gptOSS,
	"granite":    &granite,
	"granitemoe": &graniteMoE,
	"lfm2":       &lfm2,
	"llama":      &llama,
	"mistral3":   &ministral3,
	"phi3":       &phi3,
	"qwen2":      &qwen2,
	"qwen3":      &qwen3,
	"qwen35":     &qwen35,
	"qwen35moe":  &qwen35MoE,
	"qwen3moe":   &qwen3MoE,
	"smollm3":    &smolLM3,
}

func checkArchitecture(name string) error {
	if Families[name] == nil {
		return unsupportedArchitecture(name, slices.Collect(maps.Keys(Families)))
	}
	return nil
}

// architectureOf returns GGUF's name for a model_type.
func architectureOf(modelType string) (string, error) {
	var known []string
	for name, family := range Families {
		if slices.Contains(family.Types, modelType) {
			return name, nil
		}
		known = append(known, family.Types...)
	}
	return "", unsupportedArchitecture(modelType, known)
}

func unsupportedArchitecture(name string, known []string) error {
	slices.Sort(known)
	return fmt.Errorf("architecture %.80q is not supported; use a model of one of these: %s", name, strings.Join(known, ", "))
}
