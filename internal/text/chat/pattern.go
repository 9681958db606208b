package chat

import (
	"regexp"
	"strings"
)

// A pattern is text with holes. These are the holes, each one byte.
const (
	NameHole  = "\x01" // the function's name
	IDHole    = "\x02" // the call's id
	IndexHole = "\x03" // the call's number
	KeyHole   = "\x04" // an argument's name
	TypeHole  = "\x05" // a word for an argument's type

	holes = NameHole + IDHole + IndexHole + KeyHole + TypeHole
	blank = " \t\r\n"
)

// The longest text that fills a hole, and that matches a pattern. They bound the work for one character.
const longestHole, longestMatch = 256, 1024

// verdict says whether a text starts as it was expected to.
type verdict uint8

const (
	no verdict = iota
	yes
	tooShort // to tell
)

// filling is what a text has in the holes of a pattern.
type filling struct{ name, key, kind string }

func matchExactly(mark, text string) (int, verdict) {
	switch {
	case mark == "":
	case strings.HasPrefix(text, mark):
		return len(mark), yes
	case strings.HasPrefix(mark, text):
		return 0, tooShort
	}
	return 0, no
}

// match returns the length of a pattern's match at the start of a text. White space in the pattern, and beside
// its punctuation, may be any or none.
func (f *filling) match(pattern, text string) (int, verdict) {
	if pattern = strings.Trim(pattern, blank); pattern == "" {
		return 0, no
	}
	window, trial := text[:min(len(text), longestMatch)], *f
	rest, v := trial.consume(pattern, window)
	if v == yes {
		*f = trial
	} else if len(text) >= longestMatch {
		v = no
	}
	return len(window) - len(rest), v
}

func (f *filling) consume(pattern, text string) (rest string, v verdict) {
	for i := range len(pattern) {
		c := pattern[i]
		if i > 0 && (among(pattern[i-1], blank+">],:([{") || among(c, blank+"<[]{})")) {
			text = strings.TrimLeft(text, blank)
		}
		switch {
		case among(c, blank):
		case text == "":
			return "", tooShort
		case among(c, holes):
			return f.fill(pattern[i:i+1], pattern[i+1:], text, i == 0)
		case text[0] != c:
			return "", no
		default:
			text = text[1:]
		}
	}
	return text, yes
}

// fill gives a hole the longest text that lets the rest of the pattern match.
func (f *filling) fill(hole, pattern, text string, bare bool) (rest string, v verdict) {
	fits := func(c byte) bool { return isWordByte(c) || among(c, ".:/-") }
	if hole == KeyHole {
		ends := "\n<>" + pattern[:min(1, len(pattern))]
		if bare {
			ends += `()[]{},'"`
		}
		fits = func(c byte) bool { return !among(c, ends) }
	}
	n := 0
	for n < len(text) && n < longestHole && fits(text[n]) {
		n++
	}
	if n == len(text) {
		return "", tooShort
	}
	for ; n > 0; n-- {
		if rest, v = f.consume(pattern, text[n:]); v == no {
			continue
		}
		switch hole {
		case NameHole:
			f.name = text[:n]
		case KeyHole:
			f.key = strings.TrimSpace(text[:n])
		case TypeHole:
			f.kind = text[:n]
		}
		break
	}
	return rest, v
}

func among(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_'
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// A mark looks like a control token. An atom is a mark, a word or a character: templates' texts are cut only
// between atoms.
const markSyntax = `<[^<>\s]+>|\[/?[A-Z_]+\]`

var (
	anyMark  = regexp.MustCompile(markSyntax)
	lastMark = regexp.MustCompile(`(?:` + markSyntax + `)\s*$`)
	atom     = regexp.MustCompile(markSyntax + `|\w+|(?s:.)`)
)

func commonPrefix(a, b string) string {
	as, bs, n := atom.FindAllString(a, -1), atom.FindAllString(b, -1), 0
	for n < min(len(as), len(bs)) && as[n] == bs[n] {
		n++
	}
	return strings.Join(as[:n], "")
}

func commonSuffix(a, b string) string {
	as, bs, n := atom.FindAllString(a, -1), atom.FindAllString(b, -1), 0
	for n < min(len(as), len(bs)) && as[len(as)-1-n] == bs[len(bs)-1-n] {
		n++
	}
	return strings.Join(as[len(as)-n:], "")
}

// cutLastMark parts a text from the mark that it ends with, if any.
func cutLastMark(text string) (before, mark string) {
	mark = lastMark.FindString(text)
	return text[:len(text)-len(mark)], mark
}
