package chat

import (
	"slices"
	"strings"
	"unicode"
)

// DeltaKind says what a Delta adds to.
type DeltaKind uint8

// The kinds of Delta.
const (
	Content   DeltaKind = iota
	Reasoning           // what lies between the marks of a ReasoningFormat, or in the channel of analysis
	CallName            // starts a tool call; the text is the function's whole name
	Arguments           // of the latest call
)

// Delta is a piece of a reply.
type Delta struct {
	Kind DeltaKind
	Text string
	Call int // for CallName and Arguments, the call's index in the reply
}

// ParserOptions describe the request that a reply answers.
type ParserOptions struct {
	Tools       bool   // it offered tools; otherwise what looks like a call is content
	InReasoning bool   // the Reasoning of its Prompt
	Header      string // likewise
}

// Parser splits a reply into content, reasoning and tool calls as it is generated. It reads one character at a
// time, so the result cannot depend on how the text was chunked. The white space around reasoning and calls is
// dropped, and whatever turns out to be no call stays content.
type Parser struct {
	format Format

	field    DeltaKind // where plain text goes
	begun    bool      // content, reasoning or a call has begun
	hasText  bool      // there has been content
	trimming bool      // a mark has just passed, and the white space after it is dropped
	space    []byte    // white space, held back in case a mark follows
	partial  string    // the start of what may be a mark
	call     *callReader
	calls    int
	channels *channelReader // nil unless the format has them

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
	if !options.Tools {
		p.format.Calls = CallFormat{}
	}
	if options.InReasoning {
		p.pass(format.Reasoning.Start)
	}
	if format.Channels.Known() {
		p.channels = new(channelReader)
		for _, c := range options.Header {
			p.read(c)
		}
	}
	return p
}

// NewParser returns a parser for the reply to a prompt, whose request may have offered tools.
func (t *Template) NewParser(prompt Prompt, tools bool) *Parser {
	return NewParser(t.format, ParserOptions{Tools: tools, InReasoning: prompt.Reasoning, Header: prompt.Header})
}

// Push reads more of the reply, which must be valid UTF-8, and returns what is now certain.
func (p *Parser) Push(text string) []Delta {
	for _, c := range text {
		p.read(c)
	}
	return p.release()
}

// Flush ends the reply, and returns what was held back. A call that was cut short keeps the arguments it had.
func (p *Parser) Flush() []Delta {
	if p.call != nil && !p.call.announced {
		p.abandonCall()
	}
	if p.partial != "" || p.field == Content {
		p.writeText(p.partial)
	}
	if p.channels != nil {
		p.closeMessage()
	}
	p.partial, p.call = "", nil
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
	switch {
	case p.field != Content:
		return Aside
	case p.call != nil && !p.call.announced && p.format.Calls.Prefix == "":
		return Undecided
	case p.call != nil || p.channels != nil && (!p.channels.inBody || p.channels.fresh && p.partial == ""):
		return Aside
	case p.partial != "":
		return Undecided
	case p.trimming:
		return Aside
	}
	return InAnswer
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

// marks returns the marks that mean something here. None holds the first character of another.
func (p *Parser) marks() (marks []string) {
	if p.channels != nil {
		if p.channels.quoted {
			return nil
		}
		return channelMarks
	}
	if p.field == Reasoning {
		return []string{p.format.Reasoning.End}
	}
	if p.format.Reasoning.Known() && !p.begun {
		marks = append(marks, p.format.Reasoning.Start)
	}
	afterCall := p.calls > 0 && p.trimming
	switch tagged := p.format.Calls.Prefix != ""; {
	case tagged && afterCall:
		return append(marks, callStart, callEnd)
	case tagged:
		return append(marks, callStart)
	case afterCall:
		return append(marks, pythonTag, "{", ";")
	case p.format.Calls.Known() && !p.hasText: // a bare call must start the reply
		return append(marks, pythonTag, "{")
	}
	return marks
}

func (p *Parser) read(c rune) {
	if p.call != nil {
		p.readCall(c)
		return
	}
	marks, candidate := p.marks(), p.partial+string(c)
	switch {
	case slices.Contains(marks, candidate):
		p.partial = ""
		p.pass(candidate)
	case slices.ContainsFunc(marks, func(mark string) bool { return strings.HasPrefix(mark, candidate) }):
		p.partial = candidate
	case p.partial != "":
		p.writeText(p.partial)
		p.partial = ""
		p.read(c)
	case unicode.IsSpace(c) && p.trimming:
	case unicode.IsSpace(c) && len(marks) > 0 && p.channels == nil:
		p.space = append(p.space, candidate...)
	default:
		p.writeText(candidate)
	}
}

// pass acts on a mark.
func (p *Parser) pass(mark string) {
	if p.channels != nil {
		p.passChannelMark(mark)
		return
	}
	p.begun = true
	switch mark {
	case p.format.Reasoning.Start:
		p.field, p.space, p.trimming = Reasoning, nil, true
	case p.format.Reasoning.End:
		p.field, p.space, p.trimming = Content, nil, true
	case callStart:
		p.call = &callReader{held: []byte(mark)}
	case pythonTag:
		p.call = &callReader{}
	case "{":
		p.call = &callReader{}
		p.readCall('{')
	}
}

// writeText adds to the content or the reasoning, after any white space that was held back.
func (p *Parser) writeText(text string) {
	if p.channels != nil {
		p.writeInChannel(text)
		return
	}
	p.write(p.field, string(p.space)+text)
	p.space, p.trimming, p.begun = p.space[:0], false, true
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
