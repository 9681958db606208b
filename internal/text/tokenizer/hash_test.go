package tokenizer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/unicode/norm"
)

func TestTheHashFollowsEveryRule(t *testing.T) {
	pieces := func(v *Vocabulary) { v.SentencePiece, v.Merges, v.Scores = true, nil, make([]float32, len(v.Tokens)) }
	seen := map[string]string{}
	add := func(name string, change func(v *Vocabulary), settle func(t *Tokenizer)) {
		v := Tiny(300)
		change(&v)
		tok, err := New(v)
		require.NoError(t, err, name)
		settle(tok)
		require.Empty(t, seen[tok.Hash()], name)
		seen[tok.Hash()] = name
	}
	for name, change := range map[string]func(v *Vocabulary){
		"merges":     func(*Vocabulary) {},
		"scores":     pieces,
		"one piece":  func(v *Vocabulary) { v.Tokens[256] = "<|other|>" },
		"one merge":  func(v *Vocabulary) { v.Merges = v.Merges[1:] },
		"the order":  func(v *Vocabulary) { v.Merges[0], v.Merges[1] = v.Merges[1], v.Merges[0] },
		"one kind":   func(v *Vocabulary) { v.Kinds[0] = UserDefined },
		"one score":  func(v *Vocabulary) { pieces(v); v.Scores[280] = -1 },
		"the prefix": func(v *Vocabulary) { pieces(v); v.AddSpacePrefix = true },
		"digits":     func(v *Vocabulary) { v.Pre = "smollm" },
		"words":      func(v *Vocabulary) { v.Pre = "dbrx" },
		"whole":      func(v *Vocabulary) { v.Pre = "llama3" },
		"NFC":        func(v *Vocabulary) { v.Pre = "olmo" },
		"patterns":   func(v *Vocabulary) { v.Pre = "deepseek-coder" },
		"BOS":        func(v *Vocabulary) { v.BOS = 257 },
		"added BOS":  func(v *Vocabulary) { v.AddBOS = true },
		"EOS":        func(v *Vocabulary) { v.EOS = 256 },
		"ends":       func(v *Vocabulary) { v.Ends = []int32{7} },
		"Gemma":      func(v *Vocabulary) { v.Gemma = true },
	} {
		add(name, change, func(*Tokenizer) {})
	}
	for name, settle := range map[string]func(t *Tokenizer){
		"NFKD":        func(t *Tokenizer) { t.forms = []norm.Form{norm.NFKD} },
		"a pattern":   func(t *Tokenizer) { t.splitters = []splitter{mustCompile("a")} },
		"another":     func(t *Tokenizer) { t.splitters = []splitter{mustCompile("b")} },
		"lstrip":      func(t *Tokenizer) { t.margins = map[int32]margins{257: {StripLeft: true}} },
		"rstrip":      func(t *Tokenizer) { t.margins = map[int32]margins{257: {StripRight: true}} },
		"single word": func(t *Tokenizer) { t.margins = map[int32]margins{257: {SingleWord: true}} },
	} {
		add(name, func(*Vocabulary) {}, settle)
	}

	// Receipts hold these, so they never change.
	for name, want := range map[string]string{
		"merges":     "9c0cc6660cc4f81705422e699db2a09c798056290067c25d5050dad6554c279b",
		"the prefix": "d3cb7da171354b404fbe3cdd8da6d6979ef58ca6e79871fd60b3a95a1e934617",
		"one score":  "d4b2e44931c1b6d213b07b54b3f1dfa0923331fb750fe0f14db002def941771a",
		"patterns":   "08e481a1ae300544baa588471240be2398a9678d6bd55345d6c0e6f45c9ed6b7",
	} {
		for got := range seen {
			if seen[got] == name {
				assert.Equal(t, want, got, name)
			}
		}
	}
}
