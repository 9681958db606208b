package chat

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
)

// syntax is a CallFormat, cut into the pieces that a Parser looks for.
type syntax struct {
	CallFormat
	object   callObject
	isObject bool
	mark     string

	heads        []string // the ways in which one call starts, up to what a callReader reads
	anywhere     []string // the ways in which the first call starts
	atStart      []string // more of them, for a reply that has no content yet
	needed, rest string   // Tail: what a call is not whole without, and what models may leave out
}

// idPart is an id under a mark of its own, which models leave out.
var idPart = regexp.MustCompile(`\[\w+\]` + IDHole)

func newSyntax(format CallFormat) *syntax {
	s := &syntax{CallFormat: format, mark: format.Mark(), heads: []string{format.Head}, rest: format.Tail}
	if s.object, s.isObject = format.object(); s.isObject {
		s.heads, s.rest = []string{s.object.before + "{"}, s.object.after
	} else if short := idPart.ReplaceAllString(s.Head, ""); short != s.Head {
		s.heads = append(s.heads, short)
	}
	if s.Members.Known() {
		if s.needed, s.rest = cutLastMark(s.Tail); !endsAtBracket(s.needed) {
			s.needed, s.rest = s.Tail, ""
		}
	}
	for _, head := range s.heads {
		if s.Bridge != "" {
			s.anywhere = append(s.anywhere, s.Bridge+s.Open+head)
		}
		if s.Alias != "" {
			s.anywhere = append(s.anywhere, s.Alias+head)
		}
		if s.mark == "" {
			s.atStart = append(s.atStart, s.Open+head)
		} else {
			s.anywhere = append(s.anywhere, s.Open+head)
		}
	}
	return s
}

func endsAtBracket(text string) bool {
	text = strings.TrimSpace(text)
	return text != "" && among(text[len(text)-1], ">])}`")
}

// callReader reads a call from where its head has matched. It is given the whole reply so far each time, and goes
// on from where it stopped.
type callReader struct {
	*syntax
	filling
	tools *toolSchemas
	// doubtful says that no mark opened the call, so it must give arguments; stray, that it must also name a tool.
	doubtful, stray bool

	start, at, value int // offsets in the reply: of the call, of what is unread, and of the value being read
	step             func(reply string, ended bool) verdict
	scanner          scanner
	members          []member
	arguments        string
}

func (r *callReader) begin() {
	switch {
	case r.Members.Known():
		r.step = r.readMember
	case r.isObject:
		r.at-- // the head ends with the object's brace
		fallthrough
	default:
		r.step, r.value = r.readJSON, r.at
	}
}

// read returns yes once the call is whole and valid.
func (r *callReader) read(reply string, ended bool) verdict {
	for r.step != nil {
		if v := r.step(reply, ended); v != yes {
			return v
		}
	}
	if r.stray && !r.tools.has(r.name) {
		return no
	}
	return yes
}

func (r *callReader) readJSON(reply string, _ bool) verdict {
	if r.scanner.depth == 0 {
		if r.at = skipBlank(reply, r.at); r.at == len(reply) {
			return tooShort
		}
		if r.value = r.at; reply[r.at] != '{' {
			return no
		}
	}
	if v := r.scanner.scan(reply, &r.at, ""); v != yes {
		return v
	}
	r.step, r.arguments = nil, reply[r.value:r.at]
	if r.isObject && !r.unpack() || !isJSONObject(r.arguments) {
		return no
	}
	return yes
}

// unpack takes the name and the arguments out of a call that is one object. Models mix up the families' keys, and
// some put the arguments in a string.
func (r *callReader) unpack() bool {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(r.arguments), &object) != nil || json.Unmarshal(object[r.object.nameKey], &r.name) != nil {
		return false
	}
	raw := cmp.Or(string(object[r.object.argumentsKey]), string(object["arguments"]), string(object["parameters"]))
	if r.arguments = ""; json.Unmarshal([]byte(raw), &r.arguments) != nil {
		r.arguments = raw
	}
	r.arguments = cmp.Or(r.arguments, "{}")
	// Without a mark, only the arguments tell a call from an answer in JSON that happens to have a name.
	return r.name != "" && (raw != "" || !r.doubtful)
}

func isJSONObject(text string) bool {
	return strings.HasPrefix(strings.TrimLeft(text, blank), "{") && json.Valid([]byte(text))
}

func skipBlank(text string, at int) int { return len(text) - len(strings.TrimLeft(text[at:], blank)) }
