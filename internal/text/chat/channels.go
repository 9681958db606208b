package chat

import (
	"regexp"
	"strings"
)

// A reply in channels is a series of messages, each a header and a body:
//
//	<|start|>assistant<|channel|>NAME to=RECIPIENT <|constrain|>TYPE<|message|>BODY<|end|>
//
// The prompt opens the first header, and an end token closes the last body.
const (
	startMark, endMark       = "<|start|>", "<|end|>"
	channelMark, messageMark = "<|channel|>", "<|message|>"
	constrainMark            = "<|constrain|>"
	functions                = "functions."

	// longestHeader has room for any function's name. What runs on past it is a body that lacks its mark.
	longestHeader = 256
)

var channelMarks = []string{startMark, endMark, channelMark, messageMark, constrainMark}

// headerParts matches as much of a text as is a header. Models give its parts in any order, and repeat some.
var headerParts = regexp.MustCompile(`^(?:\s*(?:` +
	`<\|start\|>(?:assistant|[\w.]*)|` +
	`(?:(?:assistant)?<\|channel\|>\s*(analysis|commentary|final|\w*)|to=([^\s<{]*))(?: +(?:json|code)\b)?|` +
	`<\|constrain\|>\s*[\w./]*))*\s*`)

type header struct {
	channel, recipient string
	rest               string // what is no part of a header
}

func readHeader(text string) header {
	parts := headerParts.FindStringSubmatch(text)
	return header{parts[1], parts[2], strings.ReplaceAll(text[len(parts[0]):], constrainMark, "")}
}

// channelReader is a Parser's place in a reply in channels.
type channelReader struct {
	header  string // so far, unless inBody
	inBody  bool
	fresh   bool            // the body has no text yet
	written [Arguments]bool // whether a field has any

	callee    string // of a body that is arguments, which are held until it ends
	arguments []byte

	final, json     bool // the body is in that channel; it is arguments, or an answer that starts as JSON does
	quoted, escaped bool // it has stopped inside a JSON string, where a mark is only text; and after a backslash
}

// scanStrings follows a JSON body in and out of its strings. None goes on past its line.
func (r *channelReader) scanStrings(text string) {
	for _, c := range text {
		if c == '"' && !r.escaped || c == '\n' && r.quoted {
			r.quoted = !r.quoted
		}
		r.escaped = r.quoted && !r.escaped && c == '\\'
	}
}

func (p *Parser) passChannelMark(mark string) {
	r := p.channels
	switch {
	case r.inBody && (mark == messageMark || mark == constrainMark):
	case mark == messageMark:
		h := readHeader(r.header)
		if p.callee(h) != "" { // stray words would spoil its arguments
			p.openBody(header{channel: "analysis", rest: h.rest})
			h.rest = ""
		}
		p.openBody(h)
	case mark == endMark:
		p.closeMessage()
	case mark == constrainMark || mark == channelMark && !r.inBody && readHeader(r.header+mark).rest == "":
		p.writeInChannel(mark)
	default:
		p.closeMessage()
		r.header = mark
	}
}

// callee returns the function that a message calls, if any.
func (p *Parser) callee(h header) string {
	if name, found := strings.CutPrefix(h.recipient, functions); found && p.format.Calls.Known() {
		return name
	}
	return ""
}

func (p *Parser) openBody(h header) {
	r := p.channels
	r.header, r.inBody, r.fresh, p.field = "", true, true, Content
	r.final = h.channel == "final"
	if h.channel == "analysis" {
		p.field = Reasoning
	}
	if name := p.callee(h); name != "" {
		r.callee, r.arguments, p.field = name, nil, Arguments
	} else if h.recipient != "" && h.channel != "final" {
		p.writeInChannel("to=" + h.recipient + " ")
	}
	p.writeInChannel(h.rest)
}

func (p *Parser) closeMessage() {
	r := p.channels
	if h := readHeader(r.header); h.rest != "" {
		p.openBody(h)
	}
	if r.inBody && p.field == Arguments {
		p.closeChannelCall()
	}
	r.header, r.inBody = "", false
}

func (p *Parser) closeChannelCall() {
	r := p.channels
	arguments := string(r.arguments)
	if arguments == "" && p.tools.satisfied(r.callee, nil) {
		arguments = "{}"
	}
	if isJSONObject(arguments) {
		p.writeCall(ToolCall{Name: r.callee, Arguments: arguments})
		return
	}
	p.field, r.fresh = Content, true
	p.writeInChannel("to=" + functions + r.callee + " " + arguments)
}

// writeInChannel adds to the header or the body. A blank line parts the messages of one field.
func (p *Parser) writeInChannel(text string) {
	r := p.channels
	switch {
	case text == "":
	case r.inBody:
		if r.fresh {
			r.json = p.field == Arguments || r.final && strings.ContainsAny(text[:1], `{["`)
		}
		if r.json {
			r.scanStrings(text)
		}
		if r.fresh && p.field != Arguments {
			if r.written[p.field] {
				text = "\n\n" + text
			}
			r.written[p.field] = true
		}
		if r.fresh = false; p.field == Arguments {
			r.arguments = append(r.arguments, text...)
		} else {
			p.write(p.field, text)
		}
	default:
		if r.header += text; len(r.header) > longestHeader {
			p.openBody(readHeader(r.header))
		}
	}
}
