package tokenizer

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// DecodeOptions choose how tokens become text.
type DecodeOptions struct {
	// Start says that the tokens begin a text, as a chat reply does, so that the space which SentencePiece puts
	// before a text is taken off again. Leave it false for tokens that continue a raw prompt.
	Start bool
	// Control writes the names of control tokens, which otherwise have no text.
	Control bool
	// Marks are control tokens whose names are written in any case.
	Marks []int32
}

// replyMarks divide a reply into its parts. They keep their text even where a model's files call them special.
var replyMarks = map[string]bool{
	"<think>": true, "</think>": true, "[THINK]": true, "[/THINK]": true, "<tool_call>": true, "</tool_call>": true,
}

// gemmaReplyMarks do so in Gemma's families alone.
var gemmaReplyMarks = map[string]bool{"<|channel>": true, "<channel|>": true, "<|tool_call>": true, "<tool_call|>": true, `<|"|>`: true}

// harmonyReplyMarks do so in a reply in channels.
var harmonyReplyMarks = map[string]bool{"<|start|>": true, "<|channel|>": true, "<|constrain|>": true, "<|message|>": true, "<|end|>": true}

// IsSilent reports whether a token adds no text to a reply.
func (t *Tokenizer) IsSilent(id int32) bool {
	if !t.IsControl(id) {
		return false
	}
	name := string(t.Piece(id))
	isMark := replyMarks[name] || t.gemma && gemmaReplyMarks[name] || t.harmony && harmonyReplyMarks[name]
	return !isMark
}

// Decoder turns tokens into text one at a time. Each chunk is valid UTF-8: the start of a character is held back
// until the rest arrives, and bytes that can never form one become U+FFFD.
type Decoder struct {
	tokenizer *Tokenizer
	options   DecodeOptions
	pending   []byte
}

// NewDecoder returns a decoder for one text.
func (t *Tokenizer) NewDecoder(options DecodeOptions) *Decoder {
	return &Decoder{tokenizer: t, options: options}
}

// Decode returns the text of tokens: a Decoder's chunks, joined.
func (t *Tokenizer) Decode(ids []int32, options DecodeOptions) string {
	d := t.NewDecoder(options)
	for _, id := range ids {
		d.take(id)
	}
	return d.release(true)
}

// Push returns the text that a token completes, which may be none.
func (d *Decoder) Push(id int32) string {
	d.take(id)
	return d.release(false)
}

// Flush ends the text. It returns U+FFFD if the last character was left unfinished.
func (d *Decoder) Flush() string { return d.release(true) }

func (d *Decoder) take(id int32) {
	t := d.tokenizer
	piece := t.Piece(id)
	switch {
	case t.IsSilent(id) && !d.options.Control && !slices.Contains(d.options.Marks, id):
		return
	case d.options.Start && len(piece) > 0 && !t.IsControl(id):
		d.options.Start = false
		if t.prefix != prefixNever {
			piece = bytes.TrimPrefix(piece, []byte{' '})
		}
	}
	d.pending = append(d.pending, piece...)
}

func (d *Decoder) release(final bool) string {
	rest := d.pending
	text := make([]byte, 0, 32)
	for len(rest) > 0 && (final || utf8.FullRune(rest)) {
		r, size := utf8.DecodeRune(rest)
		// A character that breaks off gives one U+FFFD however far it got, as Unicode recommends.
		for r == utf8.RuneError && size < len(rest) && !utf8.FullRune(rest[:size+1]) {
			size++
		}
		text, rest = utf8.AppendRune(text, r), rest[size:]
	}
	d.pending = append(d.pending[:0], rest...)
	return string(text)
}
