package model

import (
	"slices"
	"strings"
)

// multimodalTypes are the checkpoints whose text_config describes a whole
// decoder, and which run that decoder unchanged on a text without images.
var multimodalTypes = []string{"gemma3", "gemma4", "gemma4_unified", "idefics3", "llava", "mistral3", "qwen3_5", "qwen3_5_moe", "smolvlm"}

const multimodalNote = "this is a multimodal model, and only its text model is loaded: images are not read"

// textDefaults are what transformers leaves out of a text_config, by its model_type.
// Mixtral's hold in any config.json.
var textDefaults = map[string]string{
	"llama": `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}`,
	"mistral": `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
		"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}`,
	"mixtral": `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
		"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6}`,
}

// textModelRoot is where transformers 5 keeps a multimodal model's decoder, even when it saves that alone.
const textModelRoot = "model.language_model."

// findTextModel returns the root of the decoder's tensors and the stem of its
// output matrix, which have moved between versions of transformers.
func (l *Loader) findTextModel() (root, output string) {
	root, output = textModelRoot, OutputName.Folder
	for _, other := range []string{"model.", "model.text_model.", "language_model.model.", "language_model."} {
		if l.Has(other + OutputNormName.Folder + ".weight") {
			root = other
		}
	}
	if other := "language_model." + output; l.Has(other + ".weight") {
		output = other
	}
	return root, output
}

// isForImages reports whether a tensor of a multimodal checkpoint lies outside its text model.
func isForImages(name string) bool {
	part, _, _ := strings.Cut(strings.TrimPrefix(name, "model."), ".")
	return slices.Contains([]string{
		"vision_tower", "vision_model", "multi_modal_projector", "connector", "vision_embedder", "embed_vision", "audio_tower", "embed_audio", "visual",
	}, part)
}
