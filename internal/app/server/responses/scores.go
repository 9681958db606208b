package responses

import (
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// scores holds tokens until their text comes out. Only those of a message have a place for their log-probabilities.
type scores struct {
	vocabulary *turn.Tokenizer
	held       []turn.Token
}

func (s *scores) add(token turn.Token) {
	if !s.vocabulary.IsSilent(token.ID) {
		s.held = append(s.held, token)
	}
}

// take returns the entries for some text. Before the first of a message come reasoning, calls and marks, which it leaves out.
func (s *scores) take(text string, first bool) []api.TokenLogprobs {
	if first {
		var spelt strings.Builder
		for _, token := range s.held {
			spelt.Write(s.vocabulary.Piece(token.ID))
		}
		for before := strings.LastIndex(spelt.String(), text); before > 0; s.held = s.held[1:] {
			if before -= len(s.vocabulary.Piece(s.held[0].ID)); before < 0 {
				break
			}
		}
	}
	entries := make([]api.TokenLogprobs, len(s.held))
	for i, token := range s.held {
		entries[i] = api.NewTokenLogprobs(s.vocabulary, token)
	}
	s.held = nil
	return entries
}
