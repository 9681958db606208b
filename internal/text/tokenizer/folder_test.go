package tokenizer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const smallJSON = `{
 "added_tokens": [{"id": 4, "content": "<s>", "special": true}, {"id": 5, "content": "</s>", "special": true}],
 "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
 "model": {"type": "BPE", "vocab": {"a": 0, "\u0120": 1, "Ġa": 2, "\"": 3}, "merges": ["Ġ a"]}
}`

// folder writes files, given as a name and then a content.
func folder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600))
	}
	return dir
}

func TestSpellingsOfTheSettings(t *testing.T) {
	for _, files := range [][]string{
		{"tokenizer_config.json", `{"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": true}`},
		{"tokenizer_config.json", "\uFEFF{\r\n\"add_bos_token\": true, \"bos_token\": {\"content\": \"<s>\"}}\r\n",
			"special_tokens_map.json", `{"eos_token": {"content": "</s>", "lstrip": false}}`},
		{"tokenizer_config.json", `{"add_bos_token": true, "bos_token": null}`,
			"config.json", `{"bos_token_id": 4, "eos_token_id": null}`,
			"generation_config.json", `{"eos_token_id": [5, 99]}`},
	} {
		for _, merges := range []string{`["Ġ a"]`, `[ [ "Ġ" , "a" ] ]`} {
			source := strings.Replace(smallJSON, `["Ġ a"]`, merges, 1)
			tokenizer, err := FromFolder(folder(t, append(files, "tokenizer.json", source)...))
			require.NoError(t, err)
			assert.Equal(t, []int32{4, 0, 2, 3}, tokenizer.Encode(`a a"`, Options{BOS: true}), files)
			assert.Equal(t, []int32{5}, tokenizer.Ends(), files)
		}
	}
}

func TestEveryFilesEndTokensCount(t *testing.T) {
	tokenizer, err := FromFolder(folder(t, "tokenizer.json", smallJSON,
		"config.json", `{"eos_token_id": 4}`, "generation_config.json", `{"eos_token_id": [5]}`,
		"tokenizer_config.json", `{"eos_token": "[END]", "added_tokens_decoder": {"8": {"content": "[END]"}}}`))
	require.NoError(t, err)
	assert.Equal(t, []int32{4, 5, 8}, tokenizer.Ends())
	assert.Equal(t, int32(8), tokenizer.EOS())
	assert.True(t, tokenizer.IsControl(8))
	assert.Equal(t, Unused, tokenizer.Kind(7))
}

func TestBadFoldersAreNamed(t *testing.T) {
	_, err := FromFolder(folder(t))
	assert.ErrorContains(t, err, "has neither tokenizer.json nor tokenizer.model")
	_, err = FromFolder(folder(t, "tokenizer.json", smallJSON, "config.json", `{"eos_token_id": "two"}`))
	assert.ErrorContains(t, err, "config.json: bos_token_id and eos_token_id must be whole numbers")

	for _, c := range []struct{ old, new, want string }{
		{`"BPE"`, `"Unigram"`, `the tokenizer model "Unigram" is not supported`},
		{`"a": 0`, `"a": 2000000000`, `has the id 2000000000`},
		{`"id": 4`, `"id": -4`, `has the id -4`},
		{`"a": 0`, `"a": "x,"`, `the id of the token "a" is not a whole number`},
		{`["Ġ a"]`, `[["a", "a", "a"]]`, "merge 0 is neither"},
		{`["Ġ a"]`, `null`, `"merges", a list`},
		{`"<s>"`, `"` + strings.Repeat("s", 300) + `"`, "is 300 bytes long"},
		{`"model"`, `"normalizer": {"type": "Lowercase"}, "model"`, `the normalizer "Lowercase" is not supported`},
		{`"model"`, `"post_processor": {"type": "BertProcessing"}, "model"`, `the post-processor "BertProcessing"`},
		{`"ByteLevel"`, `"Digits"`, "must either be ByteLevel"},
		{"\n}", "", "is cut short"},
	} {
		_, err := FromFolder(folder(t, "tokenizer.json", strings.Replace(smallJSON, c.old, c.new, 1)))
		assert.ErrorContains(t, err, "tokenizer.json")
		assert.ErrorContains(t, err, c.want)
	}
}

func sentencePieceModel(t testing.TB) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "sentencepiece", "tokenizer.model"))
	require.NoError(t, err)
	return data
}

func TestSentencePieceModelWithOlderSettings(t *testing.T) {
	tokenizer, err := FromFolder(folder(t, "tokenizer.model", string(sentencePieceModel(t)),
		"added_tokens.json", `{"<|im_end|>": 420, "<s>": 1}`, "tokenizer_config.json", `{"legacy": false}`))
	require.NoError(t, err)
	assert.Equal(t, []int32{2, 420}, tokenizer.Ends())
	ids := tokenizer.Encode("a<|im_end|>a", Options{BOS: true, Control: true})
	assert.Equal(t, "<s> a<|im_end|>a", tokenizer.Decode(ids, DecodeOptions{Control: true}))
}

func TestSentencePieceModelCutAnywhere(t *testing.T) {
	data := sentencePieceModel(t)
	for length := 0; length < len(data); length += 13 {
		_, err := parseSentencePiece(data[:length])
		require.ErrorIs(t, err, errNotSentencePiece, length)
	}
}

// useIfValid checks that a tokenizer which loads can encode, and gives only ids of its own.
func useIfValid(t *testing.T, d description) {
	if tokenizer, err := d.finish(settings{}); err == nil {
		for _, id := range tokenizer.Encode("a a\"<s> 天 12\n", Options{BOS: true, Control: true}) {
			require.True(t, id >= 0 && int(id) < tokenizer.Size())
		}
	}
}

func FuzzTokenizerJSON(f *testing.F) {
	f.Add([]byte(smallJSON))
	f.Add([]byte(`{"normalizer": {"type": "Sequence", "normalizers": [null, {"type": "NFC"}]},
		"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace", "replacement": "▁"},
			{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\s?[a-z]+$"}}]},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}],
			"special_tokens": {"s": {"ids": [0]}}},
		"model": {"byte_fallback": true, "vocab": {"<0x0A>": 0, "a": 1, "▁": 2, "▁a": 3}, "merges": [["▁", "a"]]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var file tokenizerJSON
		if json.Unmarshal(data, &file) != nil {
			return
		}
		if d, err := file.describe(); err == nil {
			useIfValid(t, d)
		}
	})
}

func FuzzSentencePieceModel(f *testing.F) {
	f.Add(sentencePieceModel(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, err := parseSentencePiece(data); err == nil {
			useIfValid(t, description{vocabulary: v})
		}
	})
}

func TestAFolderHasGemmasEndsIfItsConfigNamesGemma(t *testing.T) {
	for config, gemma := range map[string]bool{
		`{"model_type": "llama"}`:                                          false,
		`{"model_type": "gemma3_text"}`:                                    true,
		`{"architectures": ["Gemma2ForCausalLM"]}`:                         true,
		`{"model_type": "llava", "text_config": {"model_type": "gemma2"}}`: true,
	} {
		tokenizer, err := FromFolder(folder(t, "tokenizer.json", strings.Replace(smallJSON, "<s>", "<eos>", 1), "config.json", config))
		require.NoError(t, err)
		assert.Equal(t, gemma, tokenizer.IsEnd(4), config)
	}
}

func TestTheEndOfAMessageDoesNotEndAReplyInChannels(t *testing.T) {
	added := func(names ...string) *Tokenizer {
		var entries []string
		for i, name := range names {
			entries = append(entries, fmt.Sprintf(`"%d": {"content": %q, "special": true}`, 6+i, name))
		}
		tokenizer, err := FromFolder(folder(t, "tokenizer.json", smallJSON, "generation_config.json", `{"eos_token_id": [6]}`,
			"tokenizer_config.json", `{"eos_token": "<|end|>", "added_tokens_decoder": {`+strings.Join(entries, ",")+`}}`))
		require.NoError(t, err)
		return tokenizer
	}
	harmony, other := added("<|end|>", "<|return|>", "<|call|>"), added("<|end|>", "<|call|>")
	assert.Equal(t, []int32{7, 8}, harmony.Ends())
	assert.Equal(t, int32(7), harmony.EOS())
	assert.Equal(t, "<|end|>", harmony.Decode([]int32{6, 7}, DecodeOptions{}))
	assert.Equal(t, []int32{6}, other.Ends())
	assert.Empty(t, other.Decode([]int32{6, 7}, DecodeOptions{}))
}
