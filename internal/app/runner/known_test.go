package runner

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATargetIsKnownAsUsersNameIt(t *testing.T) {
	for name, want := range map[string]string{
		"Qwen/Qwen3-4B": "Qwen/Qwen3-4B", "unsloth/Qwen3-4B-GGUF": "Qwen/Qwen3-4B", "bartowski/Qwen_Qwen3-4B-GGUF": "Qwen/Qwen3-4B",
		"Qwen3-4B-UD-Q4_K_XL": "Qwen/Qwen3-4B", "qwen3-4b.i1-IQ3_XXS": "Qwen/Qwen3-4B", "Qwen3 4B": "Qwen/Qwen3-4B", "Qwen3.5-4B-BF16": "Qwen/Qwen3.5-4B",
		"bartowski/Meta-Llama-3.1-8B-Instruct-GGUF": "meta-llama/Llama-3.1-8B-Instruct", "gpt-oss-20b-mxfp4": "openai/gpt-oss-20b",
		"smollm2-1.7b-instruct-q4_k_m": "HuggingFaceTB/SmolLM2-1.7B-Instruct",

		// Other weights, which the drafter was not trained for.
		"Qwen/Qwen3-4B-Instruct-2507": "", "Qwen3-4B-Base": "", "Josiefied-Qwen3-4B": "", "Llama-3.1-8B": "", "Qwen3-4B/other": "",
		"HuggingFaceTB/SmolLM2-135M-Instruct": "", "Qwen": "", "": "",
	} {
		known, _ := findKnown([]string{"model", name})
		assert.Equal(t, want, known.target, name)
	}
}

func TestEachKnownDraftIsFoundAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/speculation.md")
	require.NoError(t, err)
	for _, row := range knownDrafts {
		known, _ := findKnown([]string{row.target})
		assert.Equal(t, row, known)
		assert.Contains(t, string(manual), "| "+row.target+" | "+row.draft+" |")
	}
}
