package chat

import (
	"strings"
	"unicode/utf8"
)

// callState is a Parser's place among calls.
type callState struct {
	syntax *syntax // nil unless tools were offered
	tools  toolSchemas
	call   *callReader

	inList    bool // Open has passed, and Close has not
	afterCall bool // no text has come since a call
	// rehearsed are calls in the reasoning, from an offset on. They count only if the reply ends with them.
	rehearsed      []ToolCall
	rehearsalStart int
	reread         int // bytes read again, after what turned out to be no call
}

// openCall starts to read a call, if one starts here.
func (p *Parser) openCall(rest string) verdict {
	s := p.syntax
	if p.reread > 8*p.reply.Len()+1<<16 { // which keeps the time linear, whatever the reply
		return no
	}
	var head filling
	n, v := head.matchAny(s.anywhere, rest, p.ended)
	if v == no && p.field == Content && (!p.hasText || p.afterCall) {
		n, v = head.matchAny(s.atStart, rest, p.ended)
	}
	if v == no && p.inList && p.afterCall {
		n, v = head.matchAny(s.heads, rest, p.ended)
	}
	stray := v == no && p.inList && !p.afterCall && s.Open != "" // after a broken call
	if stray {
		n, v = head.match(s.Separator+s.heads[0], rest)
	}
	if v == yes {
		p.inList = p.inList || p.field == Content
		p.call = &callReader{
			syntax: s, filling: head, tools: &p.tools, doubtful: stray || s.mark == "", stray: stray, start: p.at, at: p.at + n,
		}
		p.call.begin()
	}
	return v
}

// passCloser drops what a syntax has after a call. A reply may end after any bracket of that.
func (p *Parser) passCloser(rest string) verdict {
	s := p.syntax
	if !p.afterCall {
		return no
	}
	closers := []string{s.Close + s.ending, s.Close, s.rest, s.Separator}
	if !p.inList {
		closers = []string{s.ending}
	}
	for i, closer := range closers {
		n, v := new(filling).match(closer, rest)
		if v == tooShort && p.ended && endsAtBracket(rest) {
			n, v = len(rest), yes
		}
		if v == yes {
			p.at, p.inList = p.at+n, i >= 2
		}
		if v == yes || v == tooShort && !p.ended {
			return v
		}
	}
	return no
}

// leaveBrokenList notes the end of a list whose last call was none.
func (p *Parser) leaveBrokenList() {
	if _, mark := cutLastMark(p.syntax.Close); mark != "" && strings.HasSuffix(p.reply.String()[:p.at], mark) {
		p.inList = false
	}
}

// readCall goes on with the open call, and reports whether that is settled.
func (p *Parser) readCall() bool {
	r := p.call
	v := r.read(p.reply.String(), p.ended)
	if v == tooShort && !p.ended {
		return false
	}
	p.call = nil
	if v != yes {
		p.takeAsText(r.start, r.at)
		return true
	}
	call := ToolCall{Name: r.name, Arguments: r.arguments}
	if p.at, p.afterCall, p.inList = r.at, true, true; p.field == Content {
		p.writeCall(call)
		p.space, p.trimming, p.begun = nil, true, true
		return true
	}
	if p.rehearsed == nil {
		p.rehearsalStart = r.start
	}
	p.rehearsed = append(p.rehearsed, call)
	return true
}

// takeAsText goes back to the start of what was no call, or only a rehearsal, and takes a character of it as text.
func (p *Parser) takeAsText(start, reached int) {
	if p.rehearsed != nil {
		start, p.rehearsed, p.inList = p.rehearsalStart, nil, false
	}
	rest := p.reply.String()[start:]
	_, n := utf8.DecodeRuneInString(rest)
	p.writeText(rest[:n])
	p.at, p.reread = start+n, p.reread+reached-start
}

func (p *Parser) writeCall(call ToolCall) {
	p.calls++
	p.write(CallName, call.Name)
	p.write(Arguments, call.Arguments)
}
