package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// text returns a value as Python's str does.
func (r *run) text(value any) Text {
	switch value := value.(type) {
	case Text:
		return value
	case undefined:
		return Text{}
	}
	p := printer{builder: builder{run: r}, comma: ", ", colon: ": "}
	p.print(value, 0)
	return p.text()
}

// toJSON is transformers' tojson filter: Python's json.dumps, with no escaping for HTML.
func (r *run) toJSON(value any, a arguments) Text {
	p := printer{builder: builder{run: r}, json: true, comma: ", ", colon: ": "}
	p.asciiOnly, p.sortKeys = truth(a.get(0, "ensure_ascii", false)), truth(a.get(3, "sort_keys", false))
	if indent := a.get(1, "indent", nil); indent != nil {
		p.lines, p.indent, p.comma = true, r.indentation(indent).s, ","
	}
	if separators := a.get(2, "separators", nil); separators != nil {
		both := r.unpack(separators, 2)
		p.comma, p.colon = as[Text](r, both[0]).s, as[Text](r, both[1]).s
	}
	p.print(value, 0)
	return p.text()
}

// indentation reads a width, or the string itself.
func (r *run) indentation(value any) Text {
	if text, ok := value.(Text); ok {
		return text
	}
	return r.repeat(Own(" "), as[int64](r, value)).(Text)
}

// printer writes values as JSON, or as Python's repr does. None of its output counts as the template's own.
type printer struct {
	builder
	json, asciiOnly, sortKeys, lines bool
	indent, comma, colon             string
}

func (p *printer) either(json, python string) {
	if p.json {
		p.writeString(json)
	} else {
		p.writeString(python)
	}
}

func (p *printer) print(value any, level int) {
	p.run.enter()
	defer p.run.leave()
	switch value := value.(type) {
	case nil:
		p.either("null", "None")
	case bool:
		if value {
			p.either("true", "True")
		} else {
			p.either("false", "False")
		}
	case int64:
		p.writeString(strconv.FormatInt(value, 10))
	case hugeInt:
		p.writeString(string(value))
	case float64:
		p.float(value)
	case Text:
		p.quote(value.s)
	case []any:
		p.sequence("[", "]", value, level, func(item any) { p.print(item, level+1) })
	case *Dict:
		pairs := p.run.pairs(value)
		if p.sortKeys {
			slices.SortFunc(pairs, p.run.compare)
		}
		p.sequence("{", "}", pairs, level, func(pair any) { p.entry(pair.([]any)[0], pair.([]any)[1], level+1) })
	default:
		if p.json || !is[undefined](value) {
			p.run.fail("cannot write %s as text or JSON", describe(value))
		}
		p.writeString("Undefined")
	}
}

func (p *printer) entry(key, value any, level int) {
	if p.json && !is[Text](key) {
		key = p.run.toJSON(key, arguments{})
	}
	p.print(key, level)
	p.writeString(p.colon)
	p.print(value, level)
}

func (p *printer) sequence(opening, closing string, items []any, level int, print func(any)) {
	p.writeString(opening)
	for i, item := range items {
		if i > 0 {
			p.writeString(p.comma)
		}
		p.newline(level + 1)
		print(item)
	}
	if len(items) > 0 {
		p.newline(level)
	}
	p.writeString(closing)
}

func (p *printer) newline(level int) {
	if p.lines {
		p.writeString("\n")
		for range level {
			p.writeString(p.indent)
		}
	}
}

func (p *printer) float(x float64) {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		p.either("NaN", "nan")
	case math.IsInf(x, 1):
		p.either("Infinity", "inf")
	case math.IsInf(x, -1):
		p.either("-Infinity", "-inf")
	case size >= 1e16 || size < 1e-4 && size != 0:
		p.writeString(strconv.FormatFloat(x, 'e', -1, 64))
	case x == math.Trunc(x):
		p.writeString(strconv.FormatFloat(x, 'f', 1, 64))
	default:
		p.writeString(strconv.FormatFloat(x, 'f', -1, 64))
	}
}

func (p *printer) quote(s string) {
	mark := '"'
	if !p.json && (!strings.Contains(s, "'") || strings.Contains(s, `"`)) {
		mark = '\''
	}
	p.writeString(string(mark))
	done := 0
	for at, c := range s {
		if escaped := p.escape(c, mark); escaped != "" {
			p.run.spend(1, stepCost/4)
			_, n := utf8.DecodeRuneInString(s[at:])
			p.writeString(s[done:at])
			p.writeString(escaped)
			done = at + n
		}
	}
	p.writeString(s[done:])
	p.writeString(string(mark))
}

// escape returns how a character is written between quotation marks, or "" if it stands for itself.
func (p *printer) escape(c, mark rune) string {
	switch {
	case c == mark || c == '\\':
		return `\` + string(c)
	case ' ' <= c && c <= '~':
		return ""
	case c == '\n' || c == '\r' || c == '\t' || p.json && (c == '\b' || c == '\f'):
		return strings.Trim(strconv.QuoteRune(c), "'")
	case p.json && c > ' ' && !p.asciiOnly, !p.json && unicode.IsPrint(c):
		return ""
	case !p.json && c <= 0xFF:
		return fmt.Sprintf(`\x%02x`, c)
	case c <= 0xFFFF:
		return fmt.Sprintf(`\u%04x`, c)
	case !p.json:
		return fmt.Sprintf(`\U%08x`, c)
	}
	high, low := utf16.EncodeRune(c)
	return fmt.Sprintf(`\u%04x\u%04x`, high, low)
}
