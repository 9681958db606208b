package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// repair mends what converters are known to leave out or get wrong in a GGUF file. It returns what the user should hear of.
func (v *Vocabulary) repair(template string) (notes []string) {
	size := len(v.Tokens)
	v.Kinds, v.Scores = v.Kinds[:min(len(v.Kinds), size)], v.Scores[:min(len(v.Scores), size)] // some cover the embedding's padding too
	for _, id := range []*int32{&v.BOS, &v.EOS, &v.Ends[0], &v.Ends[1]} {
		if int(*id) >= size && size > 0 {
			notes = append(notes, fmt.Sprintf("the file's BOS or end token %d is outside the vocabulary of %d tokens, and is left out", *id, size))
			*id = None
		}
	}
	if v.Kinds == nil {
		v.Kinds = slices.Repeat([]Kind{Normal}, size)
	}
	if len(v.Kinds) == size {
		v.findMarks(template)
	}
	return notes
}

// findMarks retypes the marks that a file calls Normal: the end tokens, and those that its
// template writes. If it has an end token wrong, none of its marks is taken for text.
func (v *Vocabulary) findMarks(template string) {
	var marks []int
	careless := false
	for id, token := range v.Tokens {
		if v.Kinds[id] != Normal || !strings.HasPrefix(token, "<") || !strings.ContainsFunc(token, unicode.IsLetter) {
			continue
		}
		ends := isEndName(token, v.Gemma)
		if careless = careless || ends; ends || isMark(token, v.Gemma) {
			marks = append(marks, id)
		}
	}
	for _, id := range marks {
		if careless || strings.Contains(template, v.Tokens[id]) {
			v.Kinds[id] = Control
		}
	}
}

// The likeliest pre-tokenizer of a file that names none: by the architecture, or else by a token that only one family has.
var (
	preByToken        = [][2]string{{"<|begin_of_text|>", "llama-bpe"}, {"[INST]", "tekken"}, {"<empty_output>", "smollm"}, {"<|EOT|>", "deepseek-coder"}}
	preByArchitecture = map[string]string{
		"qwen2": "qwen2", "qwen3": "qwen2", "qwen3moe": "qwen2", "qwen35": "qwen35", "qwen35moe": "qwen35",
		"gpt-oss": "gpt-4o", "lfm2": "lfm2", "smollm3": "smaug-bpe", "mistral3": "tekken",
	}
)

func assumePre(architecture string, tokens []string) string {
	pre := preByArchitecture[architecture]
	for _, sign := range preByToken {
		if pre == "" && slices.Contains(tokens, sign[0]) {
			pre = sign[1]
		}
	}
	return cmp.Or(pre, "gpt-2")
}
