package engine

import (
	"bytes"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat"
)

// Parts keeps a reply's stop strings out of its reasoning and its calls.
type Parts struct {
	Parser       *chat.Parser // one that nobody else uses; without it, the whole text is the answer
	ReasoningEnd string       // a stop string that holds this mark acts anywhere
	OneCall      bool         // a second call ends the reply
}

// hidden is in no UTF-8 text, and so in no stop string.
const hidden = 0xff

// stopper cuts a text at its first stop string, however it arrives in pieces.
type stopper struct {
	stops []string
	parts Parts

	held   []byte // the end of the text, which may yet become a stop string
	answer []byte // the same with all but the answer hidden, and without what is undecided
	found  string // the stop string that ended the text
}

func newStopper(stops []string, parts Parts) stopper {
	if parts.Parser == nil {
		parts.Parser = chat.NewParser(chat.Format{}, chat.ParserOptions{})
	}
	return stopper{stops: slices.Clone(stops), parts: parts}
}

// push returns the text that is now certain to be part of the reply.
func (s *stopper) push(piece string, last bool) (text string, stopped bool) {
	if len(s.stops) == 0 && !s.parts.OneCall {
		return piece, false
	}
	if stopped = s.follow(piece); last || stopped {
		last = true
		s.settle(s.parts.Parser.Flush(), chat.Aside)
	}
	end := len(s.answer)
	for _, stop := range s.stops {
		if i := bytes.Index(s.subject(stop), []byte(stop)); i >= 0 && i < end {
			end, s.found, last, stopped = i, stop, true, true
		}
	}
	if !last {
		for _, stop := range s.stops {
			end = min(end, unfinished(s.subject(stop), stop))
		}
	}
	text = string(s.held[:end])
	s.held, s.answer = s.held[end:], s.answer[end:]
	return text, stopped
}

// follow adds a piece to the text, and reports whether that has made a call too many.
func (s *stopper) follow(piece string) (tooMany bool) {
	parser := s.parts.Parser
	for _, c := range piece {
		deltas := parser.Push(string(c))
		s.settle(deltas, chat.Undecided)
		s.held = append(s.held, string(c)...)
		s.settle(nil, parser.Place())
		if s.parts.OneCall && slices.ContainsFunc(deltas, func(d chat.Delta) bool { return d.Call > 0 }) {
			return true
		}
	}
	return false
}

// settle places what was undecided: in the answer if the parser has just added to that.
func (s *stopper) settle(deltas []chat.Delta, otherwise chat.Place) {
	open := s.held[len(s.answer):]
	switch {
	case otherwise == chat.InAnswer || slices.ContainsFunc(deltas, func(d chat.Delta) bool { return d.Kind == chat.Content }):
		s.answer = append(s.answer, open...)
	case otherwise == chat.Aside:
		s.answer = append(s.answer, bytes.Repeat([]byte{hidden}, len(open))...)
	}
}

// subject is the text in which a stop string is looked for.
func (s *stopper) subject(stop string) []byte {
	if end := s.parts.ReasoningEnd; end != "" && strings.Contains(stop, end) {
		return s.held[:len(s.answer)]
	}
	return s.answer
}

// unfinished returns where a stop string may have begun at the end of a text, or else the text's length.
func unfinished(text []byte, stop string) int {
	start := max(0, len(text)-len(stop)+1)
	for start < len(text) && string(text[start:]) != stop[:len(text)-start] {
		start++
	}
	return start
}
