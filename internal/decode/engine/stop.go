package engine

import "strings"

// stopper cuts a text at its first stop string, however it arrives in pieces.
type stopper struct {
	stops []string
	held  string // the end of the text, which may yet become a stop string
}

// push returns the text that is now certain to be part of the reply.
func (s *stopper) push(piece string) (text string, stopped bool) {
	text = s.held + piece
	end := len(text)
	for _, stop := range s.stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, stopped = min(end, i), true
		}
	}
	if stopped {
		s.held = ""
		return text[:end], true
	}
	for _, stop := range s.stops {
		for start := max(0, len(text)-len(stop)+1); start < end; start++ {
			if strings.HasPrefix(stop, text[start:]) {
				end = start
			}
		}
	}
	s.held = text[end:]
	return text[:end], false
}
