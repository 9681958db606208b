package openai

import (
	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// chatLogprobs is the form that chat completions have.
type chatLogprobs struct {
	Content []api.TokenLogprobs `json:"content"`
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
	name := api.Spell(vocabulary.Piece(token.ID))
	var value *float64
	var best map[string]float64
	if hasScore {
		value, best = &token.Logprob, map[string]float64{name: token.Logprob}
		for _, top := range token.Top {
			name := api.Spell(vocabulary.Piece(top.Token))
			if other, taken := best[name]; !taken || top.Value > other {
				best[name] = top.Value
			}
		}
	}
	l.Tokens, l.IDs, l.Offsets = append(l.Tokens, name), append(l.IDs, token.ID), append(l.Offsets, offset)
	l.Values, l.Top = append(l.Values, value), append(l.Top, best)
}
