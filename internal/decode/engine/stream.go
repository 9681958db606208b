package engine

import (
	"context"
	"iter"
	"strings"
	"sync"
)

// Stream is a reply on its way. It buffers the whole reply, which the context
// bounds, so a slow reader holds up nobody else.
type Stream struct {
	cancel context.CancelFunc

	mutex   sync.Mutex
	changed sync.Cond
	tokens  []Token
	read    int
	prompt  []Token
	scored  bool // prompt is complete
	done    bool
	result  Result
	err     error
}

func newStream(cancel context.CancelFunc) *Stream {
	s := &Stream{cancel: cancel}
	s.changed.L = &s.mutex
	return s
}

// Tokens yields each token that is drawn, an end token included. Leaving the
// loop early cancels the request. Result then tells how it ended.
func (s *Stream) Tokens() iter.Seq[Token] {
	return func(yield func(Token) bool) {
		defer s.cancel()
		for {
			if token, ok := s.next(); !ok || !yield(token) {
				return
			}
		}
	}
}

func (s *Stream) next() (Token, bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.read == len(s.tokens) {
		if s.done {
			return Token{}, false
		}
		s.changed.Wait()
	}
	s.read++
	return s.tokens[s.read-1], true
}

// PromptLogprobs waits until the prompt has been read, and returns its tokens
// from the second on. It returns nil if they were not asked for or the request failed first.
func (s *Stream) PromptLogprobs() []Token {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for !s.scored && !s.done {
		s.changed.Wait()
	}
	return s.prompt
}

// Result waits for the end of the reply. With an error it returns what there is so far.
func (s *Stream) Result() (Result, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for !s.done {
		s.changed.Wait()
	}
	return s.result, s.err
}

func (s *Stream) update(change func()) {
	s.mutex.Lock()
	change()
	s.mutex.Unlock()
	s.changed.Broadcast()
}

func (s *Stream) send(tokens []Token) { s.update(func() { s.tokens = append(s.tokens, tokens...) }) }

func (s *Stream) sendPrompt(tokens []Token) { s.update(func() { s.prompt, s.scored = tokens, true }) }

func (s *Stream) close(result Result, err error) {
	s.update(func() {
		var text strings.Builder
		for _, token := range s.tokens {
			text.WriteString(token.Text)
		}
		result.Text = text.String()
		s.result, s.err, s.done = result, err, true
	})
	s.cancel()
}
