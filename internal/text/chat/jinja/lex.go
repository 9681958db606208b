package jinja

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind uint8

const (
	endToken  tokenKind = iota
	dataToken           // text outside tags
	nameToken
	stringToken
	numberToken
	signToken // an operator, a bracket, or the edge of a tag
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart    = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart    = regexp.MustCompile(`^\s*raw\s*(?:-%\}\s*|%\})`)
	rawEnd      = regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?%\})`)
	commentEnd  = regexp.MustCompile(`[-+]?#\}`)
	namePattern = regexp.MustCompile(`^[\pL_][\pL\pN_]*`)
	numeral     = regexp.MustCompile(`^\d+(_\d+)*(\.\d+)?([eE][-+]?\d+)?`)
	sign        = regexp.MustCompile(`^(\*\*|//|[=!<>]=|[-+*/%~<>=|.,:()\[\]{}])`)
)

type lexer struct {
	source string
	at     int
	line   int
	tokens []token
}

func lex(source string) []token {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l := lexer{source: strings.TrimSuffix(source, "\n"), line: 1}
	for {
		where := tagStart.FindStringIndex(l.rest())
		if where == nil {
			l.data(len(l.rest()), "{{")
			return append(l.tokens, token{endToken, "the end of the template", l.line})
		}
		opening := l.rest()[where[0]:where[1]]
		l.data(where[0], opening)
		l.skip(len(opening))
		switch raw := rawStart.FindString(l.rest()); {
		case opening[1] == '#':
			end := l.find(commentEnd, "comment")
			closing := l.rest()[end[0]:end[1]]
			l.skip(end[0])
			l.close(closing)
		case opening[1] == '%' && raw != "":
			l.skip(len(raw))
			end, rest := l.find(rawEnd, "raw block"), l.rest()
			l.data(end[0], rest[end[2]:end[3]])
			l.skip(end[4] - end[0])
			l.close(rest[end[4]:end[5]])
		case opening[1] == '%':
			l.tag("{%", "%}")
		default:
			l.tag("{{", "}}")
		}
	}
}

func (l *lexer) rest() string { return l.source[l.at:] }

func (l *lexer) skip(n int) {
	l.line += strings.Count(l.rest()[:n], "\n")
	l.at += n
}

func (l *lexer) skipSpace() { l.skip(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace))) }

func (l *lexer) emit(kind tokenKind, text string, length int) {
	l.tokens = append(l.tokens, token{kind, text, l.line})
	l.skip(length)
}

func (l *lexer) fail(format string, args ...any) {
	panic(&Error{Line: l.line, Message: fmt.Sprintf(format, args...)})
}

func (l *lexer) find(end *regexp.Regexp, what string) []int {
	where := end.FindStringSubmatchIndex(l.rest())
	if where == nil {
		l.fail("the %s is not closed", what)
	}
	return where
}

// data emits the text before a tag, less the white space that the tag's opening takes: all of it for a minus, and
// a block's indentation unless there is a plus.
func (l *lexer) data(length int, opening string) {
	text := l.rest()[:length]
	lineStart := strings.LastIndexByte(text, '\n') + 1
	switch startsLine := lineStart > 0 || l.at == 0 || l.source[l.at-1] == '\n'; {
	case strings.HasSuffix(opening, "-"):
		text = strings.TrimRightFunc(text, isSpace)
	case (opening == "{%" || opening == "{#") && startsLine && strings.TrimFunc(text[lineStart:], isSpace) == "":
		text = text[:lineStart]
	}
	if text == "" {
		l.skip(length)
	} else {
		l.emit(dataToken, text, length)
	}
}

// close passes the end of a tag and the white space that it takes: all for a minus, and a block's line end.
func (l *lexer) close(closing string) {
	l.skip(len(closing))
	if closing[0] == '-' {
		l.skipSpace()
	} else if (closing == "%}" || closing == "#}") && strings.HasPrefix(l.rest(), "\n") {
		l.skip(1)
	}
}

func (l *lexer) tag(opening, closing string) {
	l.emit(signToken, opening, 0)
	for braces := 0; ; {
		l.skipSpace()
		rest := l.rest()
		for _, end := range [...]string{closing, "-" + closing, "+" + closing} {
			if braces <= 0 && strings.HasPrefix(rest, end) {
				l.emit(signToken, closing, 0)
				l.close(end)
				return
			}
		}
		if rest == "" {
			l.fail("the tag is not closed with %s", closing)
		} else if rest[0] == '"' || rest[0] == '\'' {
			l.quoted()
		} else if name := namePattern.FindString(rest); name != "" && len(name) <= maxName {
			l.emit(nameToken, name, len(name))
		} else if digits := numeral.FindString(rest); digits != "" {
			l.emit(numberToken, digits, len(digits))
		} else if operator := sign.FindString(rest); operator != "" {
			braces += strings.Count(operator, "{") - strings.Count(operator, "}")
			l.emit(signToken, operator, len(operator))
		} else {
			l.fail("unexpected %.12q", rest)
		}
	}
}

// quoted reads a string with Python's escapes, where one that means nothing keeps its backslash.
func (l *lexer) quoted() {
	var text strings.Builder
	mark, rest := l.rest()[0], l.rest()[1:]
	for rest != "" && rest[0] != mark {
		n := 2
		switch c, _, tail, err := strconv.UnquoteChar(rest, 0); {
		case rest[0] != '\\' || len(rest) == 1:
			text.WriteByte(rest[0])
			n = 1
		case err == nil:
			text.WriteRune(c)
			n = len(rest) - len(tail)
		case rest[1] == '"' || rest[1] == '\'':
			text.WriteByte(rest[1])
		case rest[1] != '\n':
			text.WriteString(rest[:2])
		}
		rest = rest[n:]
	}
	if rest == "" {
		l.fail("the string is not closed")
	}
	l.emit(stringToken, text.String(), len(l.rest())-len(rest)+1)
}

// isSpace is Python's idea of white space.
func isSpace(c rune) bool { return unicode.IsSpace(c) || 0x1C <= c && c <= 0x1F }
