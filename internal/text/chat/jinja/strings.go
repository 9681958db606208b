package jinja

import (
	"slices"
	"strings"
	"unicode"
)

var stringMethods = []string{
	"strip", "lstrip", "rstrip", "lower", "upper", "capitalize", "title", "startswith", "endswith",
	"split", "rsplit", "splitlines", "replace", "join", "find", "rfind", "count", "format",
}

func (r *run) stringMethod(name string, text Text, a arguments) any {
	switch name {
	case "strip", "lstrip", "rstrip":
		return r.strip(text, a.get(0, "chars", nil), name != "rstrip", name != "lstrip")
	case "lower", "upper", "capitalize", "title":
		return r.changeCase(name, text)
	case "startswith", "endswith":
		return r.hasEdge(text, a.need(0, "prefix"), name == "startswith")
	case "split", "rsplit":
		return r.split(text, a.get(0, "sep", nil), as[int64](r, a.get(1, "maxsplit", int64(-1))), name == "rsplit")
	case "splitlines":
		return r.lines(text)
	case "replace":
		old, count := as[Text](r, a.need(0, "old")), as[int64](r, a.get(2, "count", int64(-1)))
		return r.joinValues(r.split(text, old, count, false), as[Text](r, a.need(1, "new")))
	case "join":
		return r.joinValues(r.items(a.need(0, "iterable")), text)
	case "format":
		return r.fillBraces(text, a.positional)
	}
	r.spend(len(text.s), 1)
	part := as[Text](r, a.need(0, "sub")).s
	at := strings.Index(text.s, part)
	switch {
	case name == "count":
		return int64(strings.Count(text.s, part))
	case at < 0:
		return int64(-1)
	case name == "rfind":
		at = strings.LastIndex(text.s, part)
	}
	return int64(r.length(text.Slice(0, at)))
}

func (r *run) joinValues(values []any, separator Text) Text {
	r.spend(len(values), stepCost)
	texts := make([]Text, len(values))
	for i, value := range values {
		texts[i] = r.text(value)
	}
	return r.join(texts, separator)
}

// strip removes white space, or else the given characters.
func (r *run) strip(text Text, characters any, left, right bool) Text {
	strips := func(c rune) bool {
		r.spend(size(characters)+4, 1)
		if characters == nil {
			return isSpace(c)
		}
		return strings.ContainsRune(as[Text](r, characters).s, c)
	}
	if right {
		text = text.Slice(0, len(strings.TrimRightFunc(text.s, strips)))
	}
	if left {
		text = text.Slice(len(text.s)-len(strings.TrimLeftFunc(text.s, strips)), len(text.s))
	}
	return text
}

func (r *run) changeCase(how string, text Text) Text {
	r.spend(len(text.s), 8)
	first, inWord := true, false
	return text.rewritten(strings.Map(func(c rune) rune {
		upper := how == "upper" || how == "capitalize" && first || how == "title" && !inWord
		first, inWord = false, unicode.IsLetter(c)
		if upper {
			return unicode.ToUpper(c)
		}
		return unicode.ToLower(c)
	}, text.s))
}

// hasEdge reports whether text starts, or ends, with a string or with any of a list.
func (r *run) hasEdge(text Text, edges any, start bool) bool {
	if !is[[]any](edges) {
		edges = []any{edges}
	}
	return slices.ContainsFunc(r.items(edges), func(edge any) bool {
		r.spend(size(edge)+stepCost, 1)
		s := as[Text](r, edge).s
		return start && strings.HasPrefix(text.s, s) || !start && strings.HasSuffix(text.s, s)
	})
}

// split cuts text at a separator, or at runs of white space if that is none, at most limit times unless negative.
func (r *run) split(text Text, separator any, limit int64, fromRight bool) []any {
	r.spend(len(text.s), 1)
	find := func(s string) (int, int) {
		if fromRight {
			return strings.LastIndexFunc(s, isSpace), 0
		}
		return strings.IndexFunc(s, isSpace), 0
	}
	if separator != nil {
		mark := as[Text](r, separator).s
		if mark == "" {
			r.fail("the string to split at or replace is empty")
		}
		find = func(s string) (int, int) {
			if fromRight {
				return strings.LastIndex(s, mark), len(mark)
			}
			return strings.Index(s, mark), len(mark)
		}
	}
	var parts []any
	for ; ; limit-- {
		r.spend(1, stepCost)
		if separator == nil {
			if text = r.strip(text, nil, !fromRight, fromRight); text.s == "" {
				break
			}
		}
		at, length := find(text.s)
		if at < 0 || limit == 0 {
			parts = append(parts, text)
			break
		}
		before, after := text.Slice(0, at), text.Slice(at+length, len(text.s))
		if fromRight {
			parts, text = append(parts, r.strip(after, nil, separator == nil, false)), before
		} else {
			parts, text = append(parts, before), after
		}
	}
	if fromRight {
		slices.Reverse(parts)
	}
	return parts
}

// lines cuts text at line ends, which it drops.
func (r *run) lines(text Text) []any {
	var lines []any
	for r.spend(len(text.s), 1); text.s != ""; {
		r.spend(1, stepCost)
		end, next := len(text.s), len(text.s)
		if at := strings.IndexAny(text.s, "\r\n"); at >= 0 {
			if end, next = at, at+1; strings.HasPrefix(text.s[at:], "\r\n") {
				next++
			}
		}
		lines, text = append(lines, text.Slice(0, end)), text.Slice(next, len(text.s))
	}
	return lines
}

// fillBraces is str.format for the plain field {}.
func (r *run) fillBraces(pattern Text, values []any) Text {
	b := builder{run: r}
	for i, part := range r.split(pattern, Own("{}"), -1, false) {
		if i > len(values) || strings.ContainsAny(part.(Text).s, "{}") {
			r.fail("format supports only {}, with a value for each")
		}
		if i > 0 {
			b.write(r.text(values[i-1]))
		}
		b.write(part.(Text))
	}
	return b.text()
}

func (r *run) indent(text Text, a arguments) Text {
	margin, newline := r.indentation(a.get(0, "width", int64(4))), Own("\n")
	b := builder{run: r}
	for i, line := range r.lines(r.concat(text, newline)) {
		if i > 0 {
			b.write(newline)
		}
		if i == 0 && truth(a.get(1, "first", false)) || i > 0 && (truth(line) || truth(a.get(2, "blank", false))) {
			b.write(margin)
		}
		b.write(line.(Text))
	}
	return b.text()
}
