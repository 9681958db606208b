package tensor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWeightsPicksTheBestFile(t *testing.T) {
	for names, want := range map[string]string{
		"config.json pytorch_model.bin model.safetensors":                                            "model.safetensors",
		"consolidated.safetensors model-00001-of-00002.safetensors model.safetensors.index.json":     "model.safetensors.index.json",
		"consolidated.safetensors model-00002-of-00002.safetensors model-00001-of-00002.safetensors": "model-00001-of-00002.safetensors",
		"training_args.bin head.bin ._head.bin":                                                      "head.bin",
		"optimizer.pt medusa_lm_head.pt":                                                             "medusa_lm_head.pt",
		"b.gguf a-00002-of-00002.gguf":                                                               "a-00001-of-00002.gguf b.gguf",
		"README.md":                                                                                  "",
	} {
		require.Equal(t, want, strings.Join(Weights(strings.Fields(names)), " "), names)
	}
}

func TestShardsFollowFromAnyOfTheirNames(t *testing.T) {
	require.Equal(t, []string{"a/m-00001-of-00002.gguf", "a/m-00002-of-00002.gguf"}, Shards("a/m-00002-of-00002.gguf"))
	require.Equal(t, []string{"m-1-of-2.gguf"}, Shards("m-1-of-2.gguf"))
	require.Equal(t, "qwen2.5", Stem("qwen2.5-00002-of-00003.gguf"))
	require.Equal(t, "qwen2.5", Stem("qwen2.5.gguf"))
}
