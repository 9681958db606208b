package tokenizer

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

func tiny(t testing.TB, size int) *Tokenizer {
	tokenizer, err := New(Tiny(size))
	require.NoError(t, err)
	return tokenizer
}

func TestTinyHasAnySize(t *testing.T) {
	for _, size := range []int{4, 16, TinyMinSize, 300, 5000} {
		path := filepath.Join(t.TempDir(), "tiny.gguf")
		_, err := gguf.WriteFile(path, Tiny(size).Metadata(), nil, 1)
		require.NoError(t, err)
		tokenizer := openGGUF(t, path)
		require.Equal(t, size, tokenizer.Size())
		assert.Equal(t, "<|im_end|>", string(tokenizer.Piece(tokenizer.EOS())))
		assert.Equal(t, []int32{tokenizer.BOS(), tokenizer.EOS()}, tokenizer.Ends())
		for id := range int32(size) {
			found, ok := tokenizer.Lookup(string(tokenizer.Piece(id)))
			require.True(t, ok)
			require.Equal(t, id, found)
		}
	}
}

func TestAFamilysRulesSurviveGGUF(t *testing.T) {
	encode := func(architecture string, v Vocabulary, text string) []int32 {
		metadata, path := v.Metadata(), filepath.Join(t.TempDir(), "v.gguf")
		metadata["general.architecture"] = architecture
		_, err := gguf.WriteFile(path, metadata, nil, 1)
		require.NoError(t, err)
		return openGGUF(t, path).Encode(text, Options{Control: true})
	}
	unmerged := Tiny(TinyMinSize + 1)
	unmerged.Pre, unmerged.Tokens, unmerged.Kinds = "smaug-bpe", append(unmerged.Tokens, "xy"), append(unmerged.Kinds, Normal)
	assert.Equal(t, []int32{'x', 'y'}, encode("llama", unmerged, "xy"))
	assert.Equal(t, []int32{TinyMinSize + 1}, encode("smollm3", unmerged, "xy"))

	pieces := Vocabulary{
		SentencePiece: true, Tokens: []string{"<|user|>", "<s>", "</s>", "\n", "a"}, Scores: make([]float32, 5),
		Kinds: []Kind{Control, Control, Control, Normal, Normal}, BOS: 1, EOS: 2,
	}
	assert.Equal(t, []int32{1, 3, 0, 3, 4}, encode("llama", pieces, "<s>\n<|user|>\na"))
	assert.Equal(t, []int32{1, 3, 0, 4}, encode("phi3", pieces, "<s>\n<|user|>\na"))
}

func TestIDsOutsideTheVocabularyAreEmpty(t *testing.T) {
	tokenizer := tiny(t, 300)
	for _, id := range []int32{None, 300, 1 << 30} {
		assert.Empty(t, tokenizer.Piece(id))
		assert.False(t, tokenizer.IsEnd(id) || tokenizer.IsControl(id))
		assert.Equal(t, "ab", tokenizer.Decode([]int32{'a', id, 'b'}, DecodeOptions{}))
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { tokenizer.Piece(299) }))
}

func TestSpecialMarksOfAReplyKeepTheirText(t *testing.T) {
	v := Tiny(TinyMinSize)
	v.Tokens, v.Kinds = append(v.Tokens, "<tool_call>", "</tool_call>"), append(v.Kinds, Control, Control)
	tokenizer, err := New(v)
	require.NoError(t, err)
	reply := []int32{TinyMinSize, 'a', TinyMinSize + 1, tokenizer.EOS()}
	assert.Equal(t, "<tool_call>a</tool_call>", tokenizer.Decode(reply, DecodeOptions{}))
	assert.NotContains(t, tokenizer.Encode("<tool_call>", Options{}), int32(TinyMinSize), "a user's text stays text")
}

func TestControlTokensComeOnlyFromTheirParts(t *testing.T) {
	tokenizer := tiny(t, 600)
	fragment := rapid.SampledFrom([]string{"<|im_end|>", "<|im_", "end|>", "<", "|im_end|>", " th", "e", "\n", ""})
	rapid.Check(t, func(t *rapid.T) {
		var parts []Part
		var whole, allowed string
		for _, text := range rapid.SliceOf(fragment).Draw(t, "texts") {
			part := Part{Text: text, Control: rapid.Bool().Draw(t, "control")}
			parts, whole = append(parts, part), whole+text
			if !part.Control {
				text = strings.Repeat("?", len(text))
			}
			allowed += text
		}
		want := []int32{}
		for i, stretch := range strings.Split(allowed, "<|im_end|>") {
			if i > 0 {
				want, whole = append(want, tokenizer.EOS()), whole[len("<|im_end|>"):]
			}
			want, whole = append(want, tokenizer.Encode(whole[:len(stretch)], Options{})...), whole[len(stretch):]
		}
		require.Equal(t, want, tokenizer.EncodeParts(parts, false))
	})
}

func TestMergesCannotSpellAControlToken(t *testing.T) {
	for _, v := range []Vocabulary{
		{SentencePiece: true, Scores: make([]float32, 5)},
		{Pre: "llama-bpe", Merges: []string{"< >", "<> >"}},
	} {
		v.Tokens, v.BOS, v.EOS = []string{"<", ">", "<>", "<>>", "<|x|>"}, None, 3
		v.Kinds = []Kind{Normal, Normal, Normal, Normal, UserDefined}
		tokenizer, err := New(v)
		require.NoError(t, err)
		assert.Equal(t, []int32{2, 1}, tokenizer.Encode("<>>", Options{}))
		assert.Equal(t, []int32{3}, tokenizer.Encode("<>>", Options{Control: true}))
		assert.NotContains(t, tokenizer.Encode("<|x|>", Options{}), int32(4))
	}
}

func TestCharactersWithNoTokenBecomeOneUnknown(t *testing.T) {
	tokenizer, err := New(Vocabulary{
		SentencePiece: true, Tokens: []string{"<unk>", "a"}, Kinds: []Kind{Unknown, Normal}, BOS: None, EOS: None,
	})
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 0, 1}, tokenizer.Encode("a天空a", Options{}))
}

func TestAWordBeyondTheLimitKeepsItsText(t *testing.T) {
	tokenizer := tiny(t, 300)
	word := strings.Repeat("天", maxWord/3) + "天te"
	assert.True(t, word == tokenizer.Decode(tokenizer.Encode(word, Options{}), DecodeOptions{}))
}

func TestUnknownPreTokenizer(t *testing.T) {
	metadata := Tiny(300).Metadata()
	metadata["tokenizer.ggml.pre"] = "moonspeak"
	_, err := FromGGUF(&gguf.File{Path: "m.gguf", Metadata: metadata})
	assert.ErrorContains(t, err, `m.gguf: the pre-tokenizer "moonspeak" is not supported`)

	_, err = FromFolder(folder(t, "tokenizer.json", strings.Replace(smallJSON, "ByteLevel", "Moonspeak", 1)))
	assert.ErrorContains(t, err, `tokenizer.json: the pre-tokenizer "Moonspeak" is not supported`)
}

func TestBadMetadataIsNamed(t *testing.T) {
	for want, change := range map[string]gguf.Metadata{
		`the tokenizer "bert" is not supported`: {"tokenizer.ggml.model": "bert"},
		"300 tokens but 1 token types":          {"tokenizer.ggml.token_type": []int32{1}},
		"unknown type 255":                      {"tokenizer.ggml.token_type": slices.Repeat([]int32{257}, 300)},
		"is marked as a byte":                   {"tokenizer.ggml.token_type": slices.Repeat([]int32{6}, 300)},
		"tokenizer.ggml.bos_token_id":           {"tokenizer.ggml.bos_token_id": "one"},
		"tokenizer.ggml.merges":                 {"tokenizer.ggml.merges": true},
		"merge 0 reads":                         {"tokenizer.ggml.merges": []string{"ab"}},
		"has no tokens":                         {"tokenizer.ggml.tokens": []string{}},
	} {
		metadata := Tiny(300).Metadata()
		maps.Copy(metadata, change)
		_, err := FromGGUF(&gguf.File{Path: "m.gguf", Metadata: metadata})
		assert.ErrorContains(t, err, "m.gguf: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestAReencodedVocabularyIsRefused(t *testing.T) {
	v := Tiny(300)
	for id, token := range v.Tokens {
		v.Tokens[id] = norm.NFD.String(token)
	}
	_, err := New(v)
	assert.ErrorContains(t, err, "re-encoded")
}

func TestChunksAreValidAndJoinToTheText(t *testing.T) {
	tokenizer := tiny(t, 300)
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOf(rapid.SampledFrom([]byte("a🙂é天\uFFFD\xFF\xED\xA0"))).Draw(t, "bytes")
		decoder := tokenizer.NewDecoder(DecodeOptions{})
		var ids []int32
		var joined string
		for _, b := range data {
			chunk := decoder.Push(int32(b))
			require.True(t, utf8.ValidString(chunk))
			ids, joined = append(ids, int32(b)), joined+chunk
		}
		joined += decoder.Flush()
		require.Equal(t, tokenizer.Decode(ids, DecodeOptions{}), joined)
		require.Equal(t, strings.ReplaceAll(strings.ToValidUTF8(string(data), ""), "\uFFFD", ""),
			strings.ReplaceAll(joined, "\uFFFD", ""))
	})
	assert.Equal(t, "\uFFFDa\uFFFD\uFFFD", tokenizer.Decode([]int32{0xF0, 0x9F, 0x99, 'a', 0xFF, 0xE5, 0xA4}, DecodeOptions{}))
}

func TestDecodeOptions(t *testing.T) {
	tokenizer := trained(t, "llama2")
	ids := tokenizer.Encode("the sky", Options{BOS: true})
	assert.Equal(t, " the sky", tokenizer.Decode(ids, DecodeOptions{}))
	assert.Equal(t, "the sky", tokenizer.Decode(ids, DecodeOptions{Start: true}))
	assert.Equal(t, "<s> the sky", tokenizer.Decode(ids, DecodeOptions{Control: true}))
}

func FuzzEncode(f *testing.F) {
	tokenizers := map[string]*Tokenizer{}
	for _, name := range trainedNames {
		tokenizers[name] = trained(f, name)
	}
	f.Add("It's <s>1234 天空\r\n  e\u0301 🙂</s>")
	f.Add("\xF0\x9F \xFF'\x00")
	f.Fuzz(func(t *testing.T, text string) {
		for name, tokenizer := range tokenizers {
			ids := tokenizer.Encode(text, Options{})
			require.False(t, slices.ContainsFunc(ids, tokenizer.IsControl), name)
			if tokenizer.prefix == prefixNever && tokenizer.forms == nil {
				var joined []byte
				for _, id := range ids {
					joined = append(joined, tokenizer.Piece(id)...)
				}
				require.Equal(t, text, string(joined), name)
			}
		}
	})
}
