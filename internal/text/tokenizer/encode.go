package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Options choose how Encode reads a text.
type Options struct {
	BOS     bool // start with BOS if the model expects it, unless the text already does
	Control bool // read the names of control tokens as those tokens, and not as text
}

// Part is a stretch of a prompt.
type Part struct {
	Text    string
	Control bool // control tokens may come from it; false for anything that a user supplied
}

// Encode returns the tokens of a text.
func (t *Tokenizer) Encode(text string, options Options) []int32 {
	return t.EncodeParts([]Part{{Text: text, Control: options.Control}}, options.BOS)
}

// EncodeParts returns the tokens of the parts' joined text, so that merges cross their boundaries. A control
// token is read only where its whole name lies in parts that allow it. For bos, see [Options].
func (t *Tokenizer) EncodeParts(parts []Part, bos bool) []int32 {
	var joined strings.Builder
	var allowed []span
	for _, part := range parts {
		start := joined.Len()
		if t.spaceRuns {
			part.Text = strings.ReplaceAll(part.Text, string(spaceMark), " ")
		}
		joined.WriteString(part.Text)
		if last := len(allowed) - 1; part.Control && last >= 0 && allowed[last].end == start {
			allowed[last].end = joined.Len()
		} else if part.Control {
			allowed = append(allowed, span{start, joined.Len()})
		}
	}
	e := encoder{Tokenizer: t, ids: make([]int32, 0, joined.Len()/4+2)}
	if bos = bos && t.addBOS; bos {
		e.ids = append(e.ids, t.bos)
	}
	e.encode(joined.String(), allowed)
	if bos && len(e.ids) > 1 && e.ids[1] == t.bos {
		return e.ids[1:]
	}
	return e.ids
}

// span is a range of byte offsets.
type span struct{ start, end int }

// encoder holds the result and the scratch space of one call.
type encoder struct {
	*Tokenizer
	ids     []int32
	symbols []symbol
	queue   queue
}

// encode cuts the added tokens out of text, leftmost and longest first, and encodes what lies between them.
func (e *encoder) encode(text string, allowed []span) {
	done := 0
	for at := 0; at < len(text); at++ {
		if at < done || !e.added.starts[text[at]] {
			continue
		}
		for len(allowed) > 0 && allowed[0].end <= at {
			allowed = allowed[1:]
		}
		controlEnd := at
		if len(allowed) > 0 && allowed[0].start <= at {
			controlEnd = allowed[0].end
		}
		id, end := e.addedAt(text, at, controlEnd)
		if id == None {
			continue
		}
		before := text[done:at]
		if e.margins[id].StripLeft {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if e.margins[id].StripRight {
			end += run(text[end:], unicode.IsSpace)
		}
		e.plain(before, done == 0)
		e.ids = append(e.ids, id)
		done = end
	}
	e.plain(text[done:], done == 0)
}

// addedAt returns the longest added token at an offset, and its end. A control token must end by controlEnd.
func (e *encoder) addedAt(text string, at, controlEnd int) (found int32, end int) {
	found = None
	for id, length := range e.added.prefixes(text[at:]) {
		if e.IsControl(id) && at+length > controlEnd {
			continue
		}
		if e.margins[id].SingleWord {
			before, _ := utf8.DecodeLastRuneInString(text[:at])
			after, _ := utf8.DecodeRuneInString(text[at+length:])
			if isWordRune(before) || isWordRune(after) {
				continue
			}
		}
		found, end = id, at+length
	}
	return found, end
}

func isWordRune(r rune) bool { return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Pc) }

// plain encodes text that has no added tokens; first says that it starts the prompt.
func (e *encoder) plain(text string, first bool) {
	if text == "" {
		return
	}
	for _, form := range e.forms {
		text = form.String(text)
	}
	if e.sentencePiece {
		text = strings.ReplaceAll(text, string(spaceMark), " ")
	}
	if e.prefix.applies(text, first) {
		text = " " + text
	}
	if e.sentencePiece && !e.spaceInside {
		// No merge can join a word to the space after it, and short words merge faster than one long one.
		for text != "" {
			n := spacedWord(text)
			e.split(text[:n], e.splitters)
			text = text[n:]
		}
		return
	}
	e.split(text, e.splitters)
}

// maxWord bounds the scratch space of merging, which is about 75 bytes for each byte of a word. A longer word is
// merged in stretches, so its tokens may differ from other tokenizers' where two stretches meet.
const maxWord = 4 << 20

// split cuts text by each splitter in turn, and encodes the words that are left.
func (e *encoder) split(text string, splitters []splitter) {
	if len(splitters) == 0 {
		for ; len(text) > maxWord; text = text[maxWord:] {
			e.word(text[:maxWord])
		}
		e.word(text)
		return
	}
	for text != "" {
		n := splitters[0].first(text)
		e.split(text[:n], splitters[1:])
		text = text[n:]
	}
}
