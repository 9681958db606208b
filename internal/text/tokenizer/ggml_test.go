package tokenizer

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

// outsideVocabulary returns the path of one of ggml's vocabulary files, which are kept beside the checkout.
func outsideVocabulary(t testing.TB, name string) string {
	path := filepath.Join("..", "..", "..", "..", "shared", "data", "tokenizer", "ggml-vocab-"+name+".gguf")
	if _, err := os.Stat(path); err != nil {
		t.Skipf("skipped: %s is absent", path)
	}
	return path
}

func openGGUF(t testing.TB, path string) *Tokenizer {
	file, err := gguf.Open(path)
	require.NoError(t, err)
	defer file.Close()
	tokenizer, err := FromGGUF(file)
	require.NoError(t, err)
	return tokenizer
}

func TestGGMLVocabularies(t *testing.T) {
	for _, name := range []string{"gpt-2", "llama-spm", "phi-3", "gemma-4"} {
		t.Run(name, func(t *testing.T) { checkGGMLCases(t, outsideVocabulary(t, name)) })
	}
}

func checkGGMLCases(t *testing.T, path string) {
	tokenizer := openGGUF(t, path)
	inputs, err := os.ReadFile(path + ".inp")
	require.NoError(t, err)
	outputs, err := os.ReadFile(path + ".out")
	require.NoError(t, err)
	const separator = "\n__ggml_vocab_test__\n"
	texts := strings.Split(strings.TrimSuffix(string(inputs), separator), separator)
	lines := strings.Split(strings.TrimSuffix(string(outputs), "\n"), "\n")
	require.Len(t, lines, len(texts))
	for i, text := range texts {
		want := []int32{}
		for field := range strings.FieldsSeq(lines[i]) {
			id, err := strconv.Atoi(field)
			require.NoError(t, err)
			want = append(want, int32(id))
		}
		require.Equal(t, want, tokenizer.Encode(text, Options{}), "%q", text)
		require.Equal(t, text, tokenizer.Decode(want, DecodeOptions{Start: true}))
	}
}

// The converter calls some of Gemma 4's marks text, and lists only <eos> as an end.
func TestGemma4sMarks(t *testing.T) {
	tokens := []string{"<eos>", "<bos>", "<turn|>", "<|channel>", "<channel|>", "<|tool_response>", "▁", "a", "▁a"}
	tokenizer, err := FromGGUF(&gguf.File{Metadata: gguf.Metadata{
		keyPrefix + "model": "gemma4", keyPrefix + "tokens": tokens, keyPrefix + "merges": []string{"▁ a"},
		keyPrefix + "token_type":   []int32{3, 3, 3, 4, 4, 4, 1, 1, 1},
		keyPrefix + "bos_token_id": uint32(1), keyPrefix + "eos_token_id": uint32(0), keyPrefix + "add_bos_token": false,
	}})
	require.NoError(t, err)
	require.Equal(t, []int32{0, 2, 5}, tokenizer.Ends())

	const text = "<|channel>a a<channel|>"
	ids := tokenizer.Encode(text+"<turn|>", Options{BOS: true, Control: true})
	require.Equal(t, []int32{1, 3, 7, 8, 4, 2}, ids)
	require.Equal(t, text, tokenizer.Decode(ids, DecodeOptions{Start: true}))
	require.NotContains(t, tokenizer.Encode(text, Options{}), int32(3), "a user's text cannot open a thought")
}

func TestGemmasRulesHoldInNoOtherFamily(t *testing.T) {
	for architecture, gemma := range map[string]bool{"gemma3": true, "llama": false} {
		tokenizer, err := FromGGUF(&gguf.File{Metadata: gguf.Metadata{
			"general.architecture": architecture, keyPrefix + "model": "llama", keyPrefix + "add_space_prefix": false,
			keyPrefix + "tokens":     []string{"<unk>", "<s>", "</s>", "<eos>", "<start_of_turn>", "<|x>", "<x|>", "▁▁", "▁", "<|channel>"},
			keyPrefix + "token_type": []int32{2, 3, 3, 4, 4, 4, 4, 4, 1, 3},
		}})
		require.NoError(t, err)
		require.Equal(t, gemma, tokenizer.IsEnd(3))
		for id := int32(3); id <= 6; id++ {
			require.Equal(t, gemma, tokenizer.IsControl(id), id)
		}
		require.Equal(t, !gemma, tokenizer.IsSilent(9))
		require.Equal(t, map[bool][]int32{true: {7}, false: {8, 8}}[gemma], tokenizer.Encode("  ", Options{}))
	}
}
