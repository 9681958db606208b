package tokenizer

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

const keyPrefix = "tokenizer.ggml."

// FromGGUF reads the tokenizer in a GGUF file's metadata.
func FromGGUF(file *gguf.File) (*Tokenizer, error) {
	architecture, _ := file.String("general.architecture") // the model's loader reports a bad one
	v, notes, err := readVocabulary(file.Metadata, architecture)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	template, _ := file.String("tokenizer.chat_template") // and the template's reader a bad template
	notes = append(notes, v.repair(template)...)
	t, err := New(v)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	t.restore(architecture, v)
	t.Notes = notes
	return t, nil
}

// restore puts back the rules of a family's tokenizer.json that GGUF has no key for.
func (t *Tokenizer) restore(architecture string, v Vocabulary) {
	switch {
	case architecture == "smollm3" && v.Pre == "smaug-bpe", t.harmony && v.Pre == "gpt-4o":
		t.wholeWords = true
	case architecture == "phi3" && v.SentencePiece:
		t.margins = map[int32]margins{}
		for id, token := range v.Tokens {
			if t.kinds[id] == Control && token != "<s>" && token != "<|endoftext|>" {
				t.margins[int32(id)] = margins{StripRight: true}
			}
		}
	}
}

func readVocabulary(m gguf.Metadata, architecture string) (v Vocabulary, notes []string, err error) {
	model, err := m.String(keyPrefix + "model")
	if err != nil {
		return v, nil, fmt.Errorf("the file has no usable tokenizer: %w", err)
	}
	if model != "gpt2" && model != "llama" && model != "gemma4" {
		return v, nil, fmt.Errorf(`the tokenizer %.60q is not supported; "gpt2" (byte-level BPE), "llama" (SentencePiece) and "gemma4" are`, model)
	}
	v.Gemma = model == "gemma4" || strings.HasPrefix(architecture, "gemma")
	v.SentencePiece = model != "gpt2" // Gemma 4's is spelled like SentencePiece, but has merges in place of scores
	if v.Tokens, err = m.Strings(keyPrefix + "tokens"); err != nil {
		return v, nil, err
	}
	if model != "gemma4" {
		v.Pre = optional(&err, m.String, "pre", "")
	}
	if model == "gpt2" && (v.Pre == "" || v.Pre == "default") {
		v.Pre = assumePre(architecture, v.Tokens)
		notes = append(notes, fmt.Sprintf("the file names no pre-tokenizer (tokenizer.ggml.pre), so %q is assumed; "+
			"if that is wrong, replies are worse, and the cure is to convert the model again", v.Pre))
	}
	for _, kind := range optional(&err, m.Ints, "token_type", nil) {
		// Type 0, "undefined", is in some old files.
		v.Kinds = append(v.Kinds, cmp.Or(Kind(min(uint(kind), math.MaxUint8)), Normal))
	}
	id := func(key string, fallback int) int32 {
		id := optional(&err, m.Int, key+"_token_id", fallback)
		if id < 0 || int64(id) == math.MaxUint32 { // two ways of saying that there is none
			return None
		}
		return int32(min(id, math.MaxInt32))
	}
	if model == "llama" {
		v.Scores = optional(&err, m.Floats, "scores", nil)
		v.AddSpacePrefix = optional(&err, m.Bool, "add_space_prefix", true)
		v.BOS, v.EOS = id("bos", 1), id("eos", 2)
	} else {
		var mergesErr error
		v.Merges, mergesErr = m.Strings(keyPrefix + "merges")
		err = cmp.Or(err, mergesErr)
		v.BOS, v.EOS = id("bos", -1), id("eos", -1)
	}
	v.Ends = []int32{id("eot", -1), id("eom", -1)}
	// The first Llama 3 files do not say that they need BOS. The families that take whole words all do need it.
	v.AddBOS = optional(&err, m.Bool, "add_bos_token", v.SentencePiece || pipelines[v.Pre].wholeWords)
	v.AddBOS = v.AddBOS || model == "gemma4" // whose first files wrongly say no
	return v, notes, err
}

// optional reads a key that may be absent, and keeps the first error in failure.
func optional[T any](failure *error, get func(string) (T, error), key string, fallback T) T {
	value, err := gguf.Or(get, keyPrefix+key, fallback)
	*failure = cmp.Or(*failure, err)
	return value
}

// Metadata returns the vocabulary as GGUF metadata, which has room for only the first two of Ends.
func (v Vocabulary) Metadata() gguf.Metadata {
	m := gguf.Metadata{
		keyPrefix + "pre":           cmp.Or(v.Pre, "default"),
		keyPrefix + "tokens":        v.Tokens,
		keyPrefix + "add_bos_token": v.AddBOS,
	}
	if v.SentencePiece {
		m[keyPrefix+"model"], m[keyPrefix+"scores"], m[keyPrefix+"add_space_prefix"] = "llama", v.Scores, v.AddSpacePrefix
	} else {
		m[keyPrefix+"model"], m[keyPrefix+"merges"] = "gpt2", v.Merges
	}
	if v.Kinds != nil {
		kinds := make([]int32, len(v.Kinds))
		for id, kind := range v.Kinds {
			kinds[id] = int32(kind)
		}
		m[keyPrefix+"token_type"] = kinds
	}
	ids := append([]int32{v.BOS, v.EOS}, v.Ends...)
	for i, name := range []string{"bos", "eos", "eot", "eom"} {
		if i < len(ids) && ids[i] != None {
			m[keyPrefix+name+"_token_id"] = uint32(ids[i])
		}
	}
	return m
}
