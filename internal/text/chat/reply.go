package chat

import (
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"
)

// DeltaKind says what a Delta adds to.
type DeltaKind uint8

// The kinds of Delta.
const (
	Content   DeltaKind = iota
	Reasoning           // what lies between the marks of a ReasoningFormat, or in the channel of analysis
	CallName            // starts a tool call; the text is the function's whole name
	Arguments           // all those of the latest call, as a JSON object
)

// Delta is a piece of a reply.
type Delta struct {
	Kind DeltaKind
	Text string
	Call int // for CallName and Arguments, the call's index in the reply
}

// ParserOptions describe the request that a reply answers.
type ParserOptions struct {
	Tools       bool            // it offered tools; otherwise what looks like a call is content
	Schemas     json.RawMessage // its Tools, which give the types of arguments that have no quotes
	InReasoning bool            // the Reasoning of its Prompt
	Resumed     bool            // that reasoning has text already, so white space at the reply's start counts
	Header      string          // the Header of its Prompt
}

// Parser splits a reply into content, reasoning and tool calls as it is generated. It reads one character at a
// time, so the result cannot depend on how the text was chunked. The white space around reasoning and calls is
// dropped. A call is handed out once it is whole and valid, and whatever turns out to be no call stays text.
type Parser struct {
	format Format
	reply  strings.Builder
	at     int // the reply from here on may yet be a mark or a call
	ended  bool

	field    DeltaKind // where plain text goes
	begun    bool      // content, reasoning or a call has begun
	hasText  bool      // there has been content
	trimming bool      // a mark has just passed, and the white space after it is dropped
	space    []byte    // white space, held back in case a mark follows
	calls    int
	channels *channelReader // nil unless the format has them
	callState

	pieces   []piece
	released int // how many pieces have been handed out
}

// piece is a Delta that can grow.
type piece struct {
	kind DeltaKind
	call int
	text []byte
}

// NewParser returns a parser for one reply.
func NewParser(format Format, options ParserOptions) *Parser {
	p := &Parser{format: format}
	p.tools.list = options.Schemas
	if !options.Tools {
		p.format.Calls = CallFormat{}
	}
	switch {
	case format.Channels.Known():
		p.channels = new(channelReader)
		p.read(options.Header)
		return p
	case options.InReasoning:
		p.turnTo(Reasoning)
		p.trimming = !options.Resumed
	}
	if p.format.Calls.Known() {
		p.syntax = newSyntax(format.Calls)
	}
	return p
}

// NewParser returns a parser for the reply to a prompt, whose request may have offered tools.
func (t *Template) NewParser(prompt Prompt, tools bool) *Parser {
	return NewParser(t.learnt().formatFor(tools), ParserOptions{
		Tools: tools, Schemas: prompt.tools, InReasoning: prompt.Reasoning, Resumed: prompt.Resumed, Header: prompt.Header,
	})
}

// Push reads more of the reply, which must be valid UTF-8, and returns what is now certain.
func (p *Parser) Push(text string) []Delta {
	p.read(text)
	return p.release()
}

// Flush ends the reply, and returns what was held back. A call that was cut short is text.
func (p *Parser) Flush() []Delta {
	p.ended = true
	p.advance()
	for _, call := range p.rehearsed {
		p.writeCall(call)
	}
	if p.rehearsed = nil; p.field == Content {
		p.writeText("")
	}
	if p.channels != nil {
		p.closeMessage()
	}
	return p.release()
}

// Place is where a character of a reply lies.
type Place uint8

// The places.
const (
	InAnswer  Place = iota
	Undecided       // in what may yet become a mark or a bare call
	Aside           // in reasoning, a call or a header, at a mark's end, or in the white space dropped after one
)

// Place returns where the last character lies.
func (p *Parser) Place() Place {
	held, s := p.reply.String()[p.at:], p.syntax
	switch {
	case p.field != Content, p.channels != nil && (!p.channels.inBody || p.channels.fresh && held == ""):
		return Aside
	case held == "" && p.trimming:
		return Aside
	case held == "":
		return InAnswer
	case s != nil && s.mark != "" && (p.call != nil && !p.call.stray || strings.HasPrefix(held, s.mark)):
		return Aside
	}
	return Undecided
}

// Message returns the reply so far. Its calls have no IDs.
func (p *Parser) Message() Message {
	var content, reasoning strings.Builder
	var names []string
	arguments := make([][]byte, p.calls)
	for _, piece := range p.pieces {
		switch piece.kind {
		case Content:
			content.Write(piece.text)
		case Reasoning:
			reasoning.Write(piece.text)
		case CallName:
			names = append(names, string(piece.text))
		case Arguments:
			arguments[piece.call] = append(arguments[piece.call], piece.text...)
		}
	}
	message := Message{Role: "assistant", Content: content.String(), Reasoning: reasoning.String()}
	for i, name := range names {
		message.ToolCalls = append(message.ToolCalls, ToolCall{Name: name, Arguments: string(arguments[i])})
	}
	return message
}

func (p *Parser) read(text string) {
	for _, c := range text {
		p.reply.WriteRune(c)
		p.advance()
	}
}

// advance reads on until it needs more of the reply.
func (p *Parser) advance() {
	for p.call != nil || p.at < p.reply.Len() {
		step := p.readText
		if p.call != nil {
			step = p.readCall
		}
		if !step() {
			return
		}
	}
}

// readText passes a mark, the head of a call or a character, unless it cannot yet tell which is here.
func (p *Parser) readText() bool {
	rest := p.reply.String()[p.at:]
	c, n := utf8.DecodeRuneInString(rest)
	if !unicode.IsSpace(c) {
		if v := p.passMarkup(rest); v != no {
			return v == yes
		}
	}
	switch {
	case unicode.IsSpace(c) && (p.trimming || p.rehearsed != nil):
	case p.rehearsed != nil:
		p.takeAsText(p.at, p.at)
		return true
	case unicode.IsSpace(c) && p.awaitsMark():
		p.space = append(p.space, rest[:n]...)
	default:
		p.writeText(rest[:n])
	}
	if p.at += n; p.inList {
		p.leaveBrokenList()
	}
	return true
}

// awaitsMark reports whether a mark may come next, before which white space is dropped.
func (p *Parser) awaitsMark() bool {
	return p.field == Reasoning && p.channels == nil || p.format.Reasoning.Known() && !p.begun ||
		p.syntax != nil && (p.syntax.anywhere != nil || !p.hasText)
}

// passMarkup acts on the mark or the head of a call that a text starts with, if any.
func (p *Parser) passMarkup(rest string) verdict {
	v := no
	try := func(next verdict) bool {
		if v = next; v == tooShort && p.ended {
			v = no
		}
		return v != no
	}
	pass := func(mark string, act func()) bool {
		n, found := matchExactly(mark, rest)
		if found == yes {
			p.at += n
			act()
		}
		return try(found)
	}
	f, opening := &p.format, p.field == Content && (!p.hasText || p.afterCall)
	switch {
	case p.channels != nil:
		for _, mark := range channelMarks {
			if p.channels.quoted || pass(mark, func() { p.passChannelMark(mark) }) {
				break
			}
		}
	case p.field == Reasoning && p.rehearsed == nil && pass(f.Reasoning.End, func() { p.turnTo(Content) }):
	case !p.begun && pass(f.Reasoning.Start, func() { p.turnTo(Reasoning) }):
	case opening && pass(f.answerStart, func() { p.turnTo(Content); p.hasText, p.afterCall = true, false }):
	case opening && pass(f.Calls.Lead, func() { p.begun = true }):
	case p.syntax != nil && (try(p.openCall(rest)) || try(p.passCloser(rest))):
	case p.field == Content && pass(f.answerEnd, func() { p.trimming = true }):
	}
	return v
}

func (p *Parser) turnTo(field DeltaKind) {
	p.field, p.space, p.trimming, p.begun = field, nil, true, true
}

// writeText adds to the content or the reasoning, after any white space that was held back.
func (p *Parser) writeText(text string) {
	if p.channels != nil {
		p.writeInChannel(text)
		return
	}
	p.write(p.field, string(p.space)+text)
	p.space, p.trimming, p.begun, p.afterCall = p.space[:0], false, true, false
	p.hasText = p.hasText || p.field == Content
}

func (p *Parser) write(kind DeltaKind, text string) {
	if text == "" {
		return
	}
	if n := len(p.pieces); n == p.released || p.pieces[n-1].kind != kind {
		p.pieces = append(p.pieces, piece{kind: kind})
	}
	last := &p.pieces[len(p.pieces)-1]
	last.text = append(last.text, text...)
	if kind == CallName || kind == Arguments {
		last.call = p.calls - 1
	}
}

func (p *Parser) release() (deltas []Delta) {
	for _, piece := range p.pieces[p.released:] {
		deltas = append(deltas, Delta{Kind: piece.kind, Text: string(piece.text), Call: piece.call})
	}
	p.released = len(p.pieces)
	return deltas
}
