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
	for _, name := range []string{"gpt-2", "llama-spm"} {
		t.Run(name, func(t *testing.T) { checkGGMLCases(t, outsideVocabulary(t, name)) })
	}
}

func checkGGMLCases(t *testing.T, path string) {
	tokenizer := openGGUF(t, path)
	inputs, err := os.ReadFile(path + ".inp")
	require.NoError(t, err)
	outputs, err := os.ReadFile(path + ".out")
	require.NoError(t, err)
	texts, lines := strings.Split(string(inputs), "\n__ggml_vocab_test__\n"), strings.Split(string(outputs), "\n")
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
