package openai

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// chatLogprobs is the form that chat completions have.
type chatLogprobs struct {
	Content []tokenLogprobs `json:"content"`
}

type tokenLogprobs struct {
	logprob
	Top []logprob `json:"top_logprobs"`
}

type logprob struct {
	ID      int32   `json:"id"`
	Token   string  `json:"token"`
	Bytes   []int   `json:"bytes"`
	Logprob float64 `json:"logprob"`
}

func newTokenLogprobs(vocabulary *turn.Tokenizer, token turn.Token) tokenLogprobs {
	entry := tokenLogprobs{newLogprob(vocabulary, token.ID, token.Logprob), make([]logprob, len(token.Top))}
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
	entry := logprob{ID: id, Token: spell(piece), Bytes: make([]int, len(piece)), Logprob: value}
	for i, b := range piece {
		entry.Bytes[i] = int(b)
	}
	return entry
}

// spell writes a token that is part of a character as OpenAI does: bytes:\xf0\x9f.
func spell(piece []byte) string {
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

// textLogprobs is the form that plain completions have: lists with an item for each token.
type textLogprobs struct {
	Tokens  []string             `json:"tokens"`
	IDs     []int32              `json:"token_ids"`
	Values  []*float64           `json:"token_logprobs"`
	Top     []map[string]float64 `json:"top_logprobs"`
	Offsets []int                `json:"text_offset"`
}

// add lists the token itself among the best, as OpenAI does. Harnesses compare the two to tell if it was greedy.
func (l *textLogprobs) add(vocabulary *turn.Tokenizer, token turn.Token, hasScore bool, offset int) {
	name := spell(vocabulary.Piece(token.ID))
	var value *float64
	var best map[string]float64
	if hasScore {
		value, best = &token.Logprob, map[string]float64{name: token.Logprob}
		for _, top := range token.Top {
			name := spell(vocabulary.Piece(top.Token))
			if other, taken := best[name]; !taken || top.Value > other {
				best[name] = top.Value
			}
		}
	}
	l.Tokens, l.IDs, l.Offsets = append(l.Tokens, name), append(l.IDs, token.ID), append(l.Offsets, offset)
	l.Values, l.Top = append(l.Values, value), append(l.Top, best)
}

func (l *textLogprobs) from(i int) textLogprobs {
	return textLogprobs{l.Tokens[i:], l.IDs[i:], l.Values[i:], l.Top[i:], l.Offsets[i:]}
}
