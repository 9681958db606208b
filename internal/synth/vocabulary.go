package synth

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/gguf"
)

// The vocabulary of a written model. Token i below 256 is the byte i, so any
// text has one token a byte. After the control tokens come the fillers " t260",
// " t261" and so on, which no text is tokenized to.
const (
	EndOfText       = 256 // <|endoftext|>
	StartOfTurn     = 257 // <|im_start|>
	EndOfTurn       = 258 // <|im_end|>, the end token
	LeastVocabulary = 260
)

const chatTemplate = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// vocabulary returns the tokenizer's keys for a model of so many tokens.
func vocabulary(size int) gguf.Metadata {
	const normal, control = 1, 3
	tokens, kinds := append(byteTokens(), "<|endoftext|>", "<|im_start|>", "<|im_end|>"), make([]int32, size)
	// llama.cpp insists on a merge. This one joins two bytes that UTF-8 never has.
	tokens = append(tokens, tokens[0xFE]+tokens[0xFF])
	for id := len(tokens); id < size; id++ {
		tokens = append(tokens, fmt.Sprintf("%st%d", tokens[' '], id))
	}
	for id := range kinds {
		kinds[id] = normal
	}
	kinds[EndOfText], kinds[StartOfTurn], kinds[EndOfTurn] = control, control, control
	return gguf.Metadata{
		"tokenizer.ggml.model":         "gpt2",
		"tokenizer.ggml.pre":           "gpt-2",
		"tokenizer.ggml.tokens":        tokens,
		"tokenizer.ggml.token_type":    kinds,
		"tokenizer.ggml.merges":        []string{tokens[0xFE] + " " + tokens[0xFF]},
		"tokenizer.ggml.bos_token_id":  uint32(EndOfText),
		"tokenizer.ggml.eos_token_id":  uint32(EndOfTurn),
		"tokenizer.ggml.add_bos_token": false,
		"tokenizer.chat_template":      chatTemplate,
	}
}

// byteTokens spells each byte as byte-level BPE does: the visible characters of
// Latin-1 stand for themselves, and the others take code points from 256 up.
func byteTokens() []string {
	tokens, spare := make([]string, 256), rune(256)
	for b := range rune(256) {
		if b > ' ' && b < 0x7F || b > 0xA0 && b != 0xAD {
			tokens[b] = string(b)
		} else {
			tokens[b] = string(spare)
			spare++
		}
	}
	return tokens
}
