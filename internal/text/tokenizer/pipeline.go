package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// pipeline is what happens to a text before its words are merged.
type pipeline struct {
	margins    map[int32]margins
	forms      []norm.Form
	prefix     spacePrefix
	splitters  []splitter
	wholeWords bool // a word that is itself a token is not merged: tokenizer.json's ignore_merges
}

// spacePrefix says which of the stretches between added tokens get a space before them.
type spacePrefix uint8

const (
	prefixNever   spacePrefix = iota
	prefixAlways              // all: SentencePiece itself
	prefixMissing             // those that do not start with one
	prefixFirst               // the start of the prompt, if it does not start with one
)

func (p spacePrefix) applies(text string, first bool) bool {
	return p == prefixAlways || !strings.HasPrefix(text, " ") && (p == prefixMissing || p == prefixFirst && first)
}

// pipelines holds the byte-level pipelines by GGUF's names for them.
var pipelines = func() map[string]pipeline {
	byName := map[string]pipeline{}
	name := func(p pipeline, names ...string) {
		for _, name := range names {
			byName[name] = p
		}
	}
	var (
		nfc = []norm.Form{norm.NFC}
		cjk = mustCompile("[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+")
	)
	name(pipeline{splitters: []splitter{gpt2Words}}, "gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "trillion")
	name(pipeline{splitters: []splitter{gpt2Words}, forms: nfc}, "olmo", "mpt")
	name(pipeline{splitters: []splitter{digit, gpt2Words}}, "smollm", "starcoder", "refact", "codeshell", "minerva-7b")
	name(pipeline{splitters: []splitter{llama3Words}, wholeWords: true},
		"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "midm-2.0", "lfm2")
	name(pipeline{splitters: []splitter{llama3Words}}, "dbrx", "smaug-bpe")
	name(pipeline{splitters: []splitter{qwen2Words}, forms: nfc}, "qwen2", "deepseek-r1-qwen")
	name(pipeline{splitters: []splitter{qwen35Words}, forms: nfc}, "qwen35")
	name(pipeline{splitters: []splitter{qwen2Words}}, "stablelm2", "megrez")
	name(pipeline{splitters: []splitter{tekkenWords}, wholeWords: true}, "tekken")
	name(pipeline{splitters: []splitter{gpt4oWords}}, "gpt-4o")
	name(pipeline{splitters: []splitter{newline, mustCompile(`\s?\p{L}+`), mustCompile(`\s?\p{P}+`), cjk, digit}},
		"deepseek-coder")
	name(pipeline{splitters: []splitter{
		newline, mustCompile(`\s?[\p{Lu}\p{Ll}\p{Lt}]+`), mustCompile("\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+"),
		mustCompile(`\s+$`), cjk, digit,
	}}, "deepseek-llm")
	return byName
}()

// namedPipeline returns the pipeline that a vocabulary names. SentencePiece need name none.
func namedPipeline(v Vocabulary) (pipeline, error) {
	p, known := pipelines[v.Pre]
	unnamed := v.SentencePiece && (v.Pre == "" || v.Pre == "default")
	switch {
	case !known && !unnamed:
		return p, fmt.Errorf("the pre-tokenizer %.60q is not supported; these are: %s",
			v.Pre, strings.Join(slices.Sorted(maps.Keys(pipelines)), ", "))
	case v.SentencePiece && v.AddSpacePrefix:
		return pipeline{prefix: prefixAlways}, nil
	case v.SentencePiece:
		return pipeline{}, nil
	}
	return p, nil
}
