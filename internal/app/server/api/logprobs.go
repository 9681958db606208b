package api

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// TokenLogprobs is a token and its best alternatives, in OpenAI's form.
type TokenLogprobs struct {
	logprob
	Top []logprob `json:"top_logprobs"`
}

type logprob struct {
	ID      int32   `json:"id"`
	Token   string  `json:"token"`
	Bytes   []int   `json:"bytes"`
	Logprob float64 `json:"logprob"`
}

// NewTokenLogprobs converts a token that was scored.
func NewTokenLogprobs(vocabulary *turn.Tokenizer, token turn.Token) TokenLogprobs {
	entry := TokenLogprobs{newLogprob(vocabulary, token.ID, token.Logprob), make([]logprob, len(token.Top))}
	for i, top := range token.Top {
		entry.Top[i] = newLogprob(vocabulary, top.Token, top.Value)
	}
	return entry
}

// newLogprob gives a control token no text, so that a reply's bytes join to its content.
func newLogprob(vocabulary *turn.Tokenizer, id int32, value float64) logprob {
	var piece []byte
	if !vocabulary.IsSilent(id) {
		piece = vocabulary.Piece(id)
	}
	return logprob{ID: id, Token: Spell(piece), Bytes: ByteValues(piece), Logprob: value}
}

// ByteValues keeps JSON from writing bytes in base64.
func ByteValues(text []byte) []int {
	values := make([]int, len(text))
	for i, b := range text {
		values[i] = int(b)
	}
	return values
}

// Spell writes a token that is part of a character as OpenAI does: bytes:\xf0\x9f.
func Spell(piece []byte) string {
	if utf8.Valid(piece) {
		return string(piece)
	}
	var text strings.Builder
	text.WriteString("bytes:")
	for _, b := range piece {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return text.String()
}
