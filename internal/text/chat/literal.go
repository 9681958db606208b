package chat

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// scanner finds the end of a literal that arrives piece by piece.
type scanner struct {
	depth   int
	quote   string // that ends the string it is in, if any
	escaped bool
	strays  bool // the string has held that quote as text
}

// scan moves an offset to the literal's end. Its strings are JSON's, or else those of Members with that Quote.
func (s *scanner) scan(text string, at *int, quote string) verdict {
	python := Members{Quote: quote}.Python()
	for ; *at < len(text); *at++ {
		c, mark := text[*at], quote
		if s.quote != "" {
			mark = s.quote
		} else if c == '"' || python && c == '\'' {
			mark = string(c)
		}
		n, v := matchExactly(mark, text[*at:])
		switch {
		case s.escaped || len(s.quote) == 1 && c == '\\':
			s.escaped = !s.escaped
		case v == tooShort:
			return v
		case v == yes:
			if *at += n - 1; s.quote == "" {
				s.quote = mark
			} else {
				s.quote = ""
			}
		case s.quote != "":
			if quote == "" && c < ' ' {
				return no
			}
		case among(c, "{[("):
			s.depth++
		case s.depth == 0 && !isWordByte(c) && !among(c, "+-."):
			return yes
		case among(c, "}])"):
			if s.depth--; s.depth == 0 {
				*at++
				return yes
			}
		case among(c, "<`"):
			return no
		}
	}
	return tooShort
}

// literalToJSON reads a value in JSON, in Python, or with strings between two of a mark and bare keys.
func literalToJSON(text, quote string) (value string, valid bool) {
	if len(quote) <= 1 {
		quote = ""
	}
	var out strings.Builder
	var open []byte // brackets
	wantsKey := false
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimLeft(text, blank) {
		c, n := text[0], 1
		switch {
		case quote != "" && strings.HasPrefix(text, quote):
			inner, _, closed := strings.Cut(text[len(quote):], quote)
			if n = len(inner) + 2*len(quote); !closed {
				return "", false
			}
			out.WriteString(quoteJSON(inner))
		case c == '"' || c == '\'':
			for ; n < len(text) && text[n] != c; n++ {
				if text[n] == '\\' {
					n++
				}
			}
			if n++; n > len(text) {
				return "", false
			}
			out.WriteString(quoteJSON(unescape(text[1 : n-1])))
		case among(c, "{[("):
			open = append(open, c)
			out.WriteByte("{[["[strings.IndexByte("{[(", c)])
		case among(c, "}])") && len(open) > 0:
			open = open[:len(open)-1]
			out.WriteByte("}]]"[strings.IndexByte("}])", c)])
		case c == ':':
			out.WriteString(": ")
		case c == ',':
			if rest := strings.TrimLeft(text[1:], blank); rest == "" || !among(rest[0], "}])") {
				out.WriteString(", ")
			}
		case wantsKey && quote != "":
			if n = strings.IndexByte(text, ':'); n < 0 {
				return "", false
			}
			out.WriteString(quoteJSON(strings.TrimSpace(text[:n])))
		default:
			word := scalar.FindString(text)
			if n = len(word); n == 0 {
				return "", false
			}
			if out.WriteString(pythonWords.Replace(word)); scalar.MatchString(strings.TrimLeft(text[n:], blank)) {
				return "", false
			}
		}
		wantsKey = among(c, "{,") && len(open) > 0 && open[len(open)-1] == '{'
		text = text[n:]
	}
	return out.String(), json.Valid([]byte(out.String()))
}

var (
	scalar      = regexp.MustCompile(`^[\w.+-]+`)
	pythonWords = strings.NewReplacer("True", "true", "False", "false", "None", "null")
	escape      = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4})+|\\(?:x[[:xdigit:]]{2}|U[[:xdigit:]]{8}|["'\\/bfnrt])`)
)

// unescape reads the escapes of Python and JSON. As in Python, an unknown one keeps its backslash.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(e string) string {
		switch e[1] {
		case 'u':
			var units []uint16
			for digits := range strings.SplitSeq(e[2:], `\u`) {
				unit, _ := strconv.ParseUint(digits, 16, 16)
				units = append(units, uint16(unit))
			}
			return string(utf16.Decode(units))
		case '"', '\'', '/':
			return e[1:]
		}
		c, _, _, err := strconv.UnquoteChar(e, 0)
		if err != nil {
			return e
		}
		return string(c)
	})
}

func quoteJSON(text string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	return strings.TrimSuffix(out.String(), "\n")
}
