package chat

import (
	"regexp"
	"slices"
	"strings"
)

// member is an argument, or a part of one, with its value in JSON.
type member struct{ key, value string }

func joinMembers(members []member) string {
	texts := make([]string, len(members))
	for i, m := range members {
		texts[i] = quoteJSON(m.key) + ": " + m.value
	}
	return "{" + strings.Join(texts, ", ") + "}"
}

// readMember reads up to the next value, or to the call's end.
func (r *callReader) readMember(reply string, ended bool) verdict {
	r.at = skipBlank(reply, r.at)
	m, rest := r.Members, reply[r.at:]
	before, ends := m.Before, []string{r.needed}
	if len(r.members) > 0 {
		before, ends = m.Between+m.Before, append(ends, m.Between+r.needed)
	}
	n, v := r.matchAny(ends, rest, ended)
	if v == yes || ended && rest == "" && r.mayLackTail() {
		r.at += n
		r.step, r.arguments = nil, joinMembers(r.members)
		return yes
	}
	if v == no {
		n, v = r.match(before, rest)
	}
	if v == yes {
		r.at += n
		r.step = r.startValue
	}
	return v
}

// mayLackTail reports whether a reply that ends here has lost only a mark, which may have been its end token.
func (r *callReader) mayLackTail() bool {
	before, _ := cutLastMark(r.Tail)
	return isBlank(before) && r.tools.satisfied(r.name, r.members)
}

// matchAny returns the first pattern that matches, unless an earlier one still may.
func (f *filling) matchAny(patterns []string, text string, ended bool) (int, verdict) {
	for _, pattern := range patterns {
		if n, v := f.match(pattern, text); v == yes || v == tooShort && !ended {
			return n, v
		}
	}
	return 0, no
}

// startValue passes what comes before a value's first character, and chooses how to read it.
func (r *callReader) startValue(reply string, _ bool) verdict {
	m := r.Members
	openers := []string{m.Before[len(strings.TrimRight(m.Before, blank)):]}
	if m.Quote != "" {
		if r.at, openers = skipBlank(reply, r.at), []string{m.Quote}; m.Python() {
			openers = []string{`"`, "'"}
		}
	}
	r.scanner, r.step = scanner{}, r.readLiteral
	if m.Quote == "" {
		r.step = r.readString
	}
	for _, opener := range openers {
		if n, v := matchExactly(opener, reply[r.at:]); v == tooShort {
			r.step = r.startValue
			return v
		} else if v == yes {
			r.at += n
			r.scanner.quote, r.step = opener, r.readString
			break
		}
	}
	if r.value = r.at; m.Quote == "" {
		r.scanner.quote = strings.TrimSpace(strings.ReplaceAll(m.After, KeyHole, r.key))
	}
	return yes
}

func (r *callReader) readLiteral(reply string, _ bool) verdict {
	if v := r.scanner.scan(reply, &r.at, r.Members.Quote); v != yes {
		return v
	}
	return r.add(literalToJSON(reply[r.value:r.at], r.Members.Quote))
}

func (r *callReader) add(value string, valid bool) verdict {
	if !valid {
		return no
	}
	r.members, r.step = append(r.members, member{r.key, value}), r.readMember
	return yes
}

// readString reads up to a closing mark that the rest of a call follows. Any other is part of the value.
func (r *callReader) readString(reply string, ended bool) verdict {
	for s := &r.scanner; r.at < len(reply); r.at++ {
		if s.escaped || r.Members.Python() && reply[r.at] == '\\' {
			s.escaped = !s.escaped
			continue
		}
		n, v := matchExactly(s.quote, reply[r.at:])
		if v == yes {
			v = r.goesOn(reply[r.at+n:], ended)
			s.strays = s.strays || v == no
		}
		if v == yes {
			r.at += n
			return r.add(r.stringValue(reply[r.value : r.at-n]))
		}
		if v == tooShort {
			return v
		}
	}
	return tooShort
}

// goesOn reports whether a text is what follows a value.
func (r *callReader) goesOn(text string, ended bool) verdict {
	m, trial := r.Members, r.filling
	next := []string{m.Between + m.Before, r.needed, m.Between + r.needed}
	if m.Python() { // a bracket alone is too common in a string
		next[1] += atom.FindString(r.Close)
		next = append(next, r.needed+r.Separator+r.Head)
	}
	rest := strings.TrimLeft(text[:min(len(text), longestMatch)], blank)
	if len(text) >= longestMatch && rest == "" {
		return no
	}
	if ended && (rest == "" || rest == r.needed) {
		return yes
	}
	_, v := trial.matchAny(next, rest, ended || len(text) >= longestMatch)
	return v
}

// unparted is two of Python's arguments without their comma.
var unparted = regexp.MustCompile(`['"]\s*\w+=['"]`)

// stringValue turns the text between a value's marks into JSON.
func (r *callReader) stringValue(text string) (value string, valid bool) {
	m := r.Members
	switch {
	case (!m.Python() || r.scanner.strays) && r.swallowsCall(text):
		return "", false
	case m.Python():
		return quoteJSON(unescape(text)), !r.scanner.strays || !unparted.MatchString(text)
	case m.Quote != "":
		return quoteJSON(text), true
	}
	text = strings.TrimSuffix(text, m.After[:skipBlank(m.After, 0)])
	if inner, found := strings.CutPrefix(text, "<![CDATA["); found && m.cdata && strings.HasSuffix(inner, "]]>") {
		return quoteJSON(strings.TrimSuffix(inner, "]]>")), true
	}
	if r.kind != "" && r.kind == m.Types.String && r.tools.typesOf(r.name, r.key).has(typeString) {
		return quoteJSON(text), true
	}
	return r.typed(text, r.key), true
}

// typed turns a value without quotes into JSON. The path leads to it from the arguments.
func (r *callReader) typed(text string, path ...string) string {
	types, m := r.tools.typesOf(r.name, path...), r.Members
	if r.kind != "" && r.kind != m.Types.String {
		types.strings = nil
	}
	parts, nested := m.splitNested(text)
	const deepest = 32
	if !nested || len(path) > deepest || text == "" && types.has(typeString) {
		return types.read(text)
	}
	isList := types.has(typeArray) && !slices.ContainsFunc(parts, func(part member) bool { return part.key != m.item })
	if text == "" && !isList && !types.has(typeObject) {
		return "null"
	}
	items := make([]string, len(parts))
	for i, part := range parts {
		if isList {
			part.key = anyItem
		}
		items[i] = r.typed(part.value, append(path, part.key)...)
		parts[i].value = items[i]
	}
	if isList {
		return "[" + strings.Join(items, ", ") + "]"
	}
	return joinMembers(parts)
}

// splitNested cuts a list or an object that is written as members into its parts, whose values stay text.
func (m Members) splitNested(text string) (parts []member, ok bool) {
	for m.item != "" && !isBlank(text) {
		var f filling
		text = strings.TrimLeft(text, blank)
		n, v := f.match(m.Before, text)
		if v != yes {
			return nil, false
		}
		before, after := text[:n], strings.ReplaceAll(m.After, KeyHole, f.key)
		end := n
		for depth := 1; depth > 0; {
			inner, _, closed := strings.Cut(text[end:], after)
			if !closed {
				return nil, false
			}
			depth, end = depth+strings.Count(inner, before)-1, end+len(inner)+len(after)
		}
		parts, text = append(parts, member{f.key, text[n : end-len(after)]}), text[end:]
	}
	return parts, m.item != ""
}

// swallowsCall reports whether a value holds the end of one call and the start of another: it lacks its own end.
func (r *callReader) swallowsCall(text string) bool {
	trial, seam := filling{}, r.Tail+r.Separator+r.Head+r.Members.Before
	for at := range len(text) {
		if _, v := trial.match(seam, text[at:]); v == yes {
			return true
		}
	}
	return false
}
