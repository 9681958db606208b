package tokenizer

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

func fromMetadata(t *testing.T, v Vocabulary, changes gguf.Metadata) *Tokenizer {
	metadata := v.Metadata()
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	tokenizer, err := FromGGUF(&gguf.File{Metadata: metadata})
	require.NoError(t, err)
	return tokenizer
}

func TestMarksTypedNormalAreFound(t *testing.T) {
	const start, end, text = 257, 258, "<|im_start|>hi<|im_end|>"
	v := Tiny(300)
	v.EOS = v.BOS
	want := fromMetadata(t, v, nil).Encode(text, Options{Control: true})
	v.Kinds[start] = Normal
	require.False(t, fromMetadata(t, v, nil).IsControl(start), "nothing shows it to be a mark")
	require.True(t, fromMetadata(t, v, gguf.Metadata{"tokenizer.chat_template": text}).IsControl(start))

	v.Kinds[end] = Normal
	for _, changes := range []gguf.Metadata{nil, {"tokenizer.ggml.token_type": nil}} {
		tokenizer := fromMetadata(t, v, changes)
		require.True(t, tokenizer.IsEnd(end))
		require.Equal(t, want, tokenizer.Encode(text, Options{Control: true}))
		require.False(t, slices.ContainsFunc(tokenizer.Encode(text, Options{}), tokenizer.IsControl), "a user's text stays text")
	}
}

func TestAMissingPreTokenizerIsAssumed(t *testing.T) {
	for architecture, want := range map[string]string{"llama": "gpt-2", "qwen3": "qwen2"} {
		for _, pre := range []any{nil, "default"} {
			tokenizer := fromMetadata(t, Tiny(400), gguf.Metadata{"general.architecture": architecture, "tokenizer.ggml.pre": pre})
			require.Len(t, tokenizer.Notes, 1)
			require.Contains(t, tokenizer.Notes[0], `"`+want+`" is assumed`)
		}
	}
	require.Equal(t, "llama-bpe", assumePre("llama", []string{"a", "<|begin_of_text|>"}))
	require.Empty(t, fromMetadata(t, Tiny(400), nil).Notes)
}

func TestLooseIDsAndListsAreTolerated(t *testing.T) {
	v := Tiny(300)
	v.Kinds = append(v.Kinds, Unused, Unused)
	tokenizer := fromMetadata(t, v, gguf.Metadata{"tokenizer.ggml.eos_token_id": uint64(300)})
	require.Equal(t, []int32{256, 258}, tokenizer.Ends())
	require.Contains(t, tokenizer.Notes[0], "300 is outside the vocabulary")
}
