package chat

import (
	"encoding/json"
	"unicode"
	"unicode/utf8"
)

// callReader follows the JSON object of what may be a tool call. If the name comes before the arguments, as it
// nearly always does, they are streamed; otherwise the call is handed out when the object closes.
type callReader struct {
	held        []byte // all that has been read, which becomes content if this is no call
	objectStart int    // offsets in held
	stringStart int

	depth             int
	inString, escaped bool
	key               string // of the member being read, or empty between members
	lastString, name  string

	announced, streaming bool
}

// Models of either family sometimes use the other's key.
func isArgumentsKey(key string) bool { return key == "arguments" || key == "parameters" }

func (p *Parser) readCall(c rune) {
	r := p.call
	if r.depth == 0 && c != '{' && !unicode.IsSpace(c) {
		p.abandonCall()
		p.read(c)
		return
	}
	if c == '{' && r.depth == 1 && !r.inString && !r.announced && r.name != "" && isArgumentsKey(r.key) {
		p.announce(r.name)
		r.streaming = true
	}
	r.follow(c)
	if r.streaming {
		p.write(Arguments, string(c))
		r.streaming = r.depth > 1
	}
	if r.depth == 0 && !unicode.IsSpace(c) {
		p.closeCall()
	}
}

// follow keeps track of strings and brackets, and of the members of the outermost object.
func (r *callReader) follow(c rune) {
	at := len(r.held)
	r.held = utf8.AppendRune(r.held, c)
	switch {
	case r.escaped:
		r.escaped = false
	case r.inString:
		r.escaped, r.inString = c == '\\', c != '"'
		if !r.inString && r.depth == 1 && json.Unmarshal(r.held[r.stringStart:], &r.lastString) == nil && r.key == "name" {
			r.name = r.lastString
		}
	case c == '"':
		r.inString, r.stringStart = true, at
	case c == '{' || c == '[':
		if r.depth++; r.depth == 1 {
			r.objectStart = at
		}
	case c == '}' || c == ']':
		r.depth--
	case c == ':' && r.depth == 1:
		r.key = r.lastString
	case c == ',' && r.depth == 1:
		r.key = ""
	}
}

func (p *Parser) announce(name string) {
	p.calls++
	p.write(CallName, name)
	p.call.announced, p.space, p.trimming = true, nil, true
}

func (p *Parser) closeCall() {
	r := p.call
	if !r.announced {
		// Without a tag, only the arguments tell a call from an answer in JSON that happens to have a name.
		arguments, given, valid := r.arguments()
		if !valid || r.name == "" || !given && p.format.Calls.Prefix == "" {
			p.abandonCall()
			return
		}
		p.announce(r.name)
		p.write(Arguments, arguments)
	}
	p.call = nil
}

// arguments reads them from the whole object. Some models put them in a string.
func (r *callReader) arguments() (arguments string, given, valid bool) {
	var object struct{ Arguments, Parameters json.RawMessage }
	if json.Unmarshal(r.held[r.objectStart:], &object) != nil {
		return "", false, false
	}
	raw := object.Arguments
	if raw == nil {
		raw = object.Parameters
	}
	if json.Unmarshal(raw, &arguments) != nil {
		arguments = string(raw)
	}
	if arguments == "" {
		arguments = "{}"
	}
	return arguments, raw != nil, true
}

func (p *Parser) abandonCall() {
	p.writeText(string(p.call.held))
	p.call = nil
}
