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
		"merges":     "fb5ecebfb21e768153bac887e03efaa5f480525acc74b5480ac5d917a5d8029e",
		"the prefix": "764753f1e91b7803e1fd38806bde76e53143b0954facc45671ad313465204ba7",
		"one score":  "b506ca62232dc340fb086cbed055661fd8fb7b05a9ea2188384ab71b90e83ca6",
		"patterns":   "a469ada85fb6aedf65aea9558eaee630b5b4b5e85eb00dfc944c4af4608f40ef",
	} {
		for got := range seen {
			if seen[got] == name {
				assert.Equal(t, want, got, name)
			}
		}
	}
}
