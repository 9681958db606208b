package grammar

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// longestMatch replaces a greater maxLength beside a pattern, where each length costs nodes of its own.
const longestMatch = 1024

const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	year     = `([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	date     = `(` + year + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minute + `:[0-5]\d(\.\d{1,6})?(Z|[+-]` + minute + `)`
	period   = `T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S)`
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	host     = `[a-z0-9]+(-[a-z0-9]+)*(\.[a-z0-9]+(-[a-z0-9]+)*)*\.[a-z]{2,6}`
	hexDigit = `[0-9a-fA-F]`
	uriPart  = `([\w.~/=&+:@,-]|%[0-9A-F]{2})*`
)

// formats gives, for each format, a pattern that matches its usual spellings and nothing invalid.
var formats = map[string]string{
	"date":      date,
	"time":      clock,
	"date-time": date + `T` + clock,
	"duration":  `P(\d{1,6}W|(\d{1,6}Y(\d{1,6}M(\d{1,6}D)?)?|\d{1,6}M(\d{1,6}D)?|\d{1,6}D)(` + period + `)?|` + period + `)`,
	"uuid":      hexDigit + `{8}(-` + hexDigit + `{4}){3}-` + hexDigit + `{12}`,
	"uuid4":     hexDigit + `{8}-` + hexDigit + `{4}-4` + hexDigit + `{3}-[89abAB]` + hexDigit + `{3}-` + hexDigit + `{12}`,
	"email":     `[\w+-]+(\.[\w+-]+)*@` + host,
	"hostname":  `[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?){0,5}`,
	"ipv4":      octet + `(\.` + octet + `){3}`,
	"ipv6":      hexDigit + `{1,4}(:` + hexDigit + `{1,4}){7}`,
	"uri":       `https?://` + host + `(:[1-9]\d{0,3})?(/` + uriPart + `(\?` + uriPart + `)?(#` + uriPart + `)?)?`,
}

// undisputed leaves out the characters on which dialects disagree as to "." and "\S".
var undisputed = allBut([]rune("\v\r\x1c\x1d\x1e\x1f\u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005" +
	"\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"))

// matchingString builds a string that has a pattern, a format or both.
func (c *compiler) matchingString(s *shape, least, most int32) ref {
	if most != unbounded {
		most = min(most, max(least, longestMatch))
	}
	pattern, format := s.keywords["pattern"], s.keywords["format"]
	var sources []*value
	name := fmt.Sprint("matching ", least, most)
	for _, source := range []*value{pattern, format} {
		if source != nil && c.spend(len(source.text)/16) {
			sources, name = append(sources, source), name+" "+source.key+quote(source.text)
		}
	}
	return c.rule(name, func() ref {
		m := matcher{builder: c.builder, least: least, most: most, built: map[matchPlace]ref{}}
		var start matchPlace
		for i, source := range sources {
			program := c.program(source, least)
			if program == nil || !c.spend(len(program.Inst)) {
				return deadEnd
			}
			m.programs, start.at[i] = append(m.programs, program), uint32(program.Start)
		}
		entry := m.nodeAt(start)
		for i := 0; i < len(m.unbuilt) && c.err == nil; i++ {
			c.define(m.built[m.unbuilt[i]], m.options(m.unbuilt[i])...)
		}
		return c.text(`"`, entry)
	})
}

var (
	escapes     = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\.`)
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	beyondASCII = regexp.MustCompile(`\\x\{|[^[:ascii:]]`)
)

// unicodeClassWork is the cost of parsing a class such as \p{L}, which has hundreds of ranges.
const unicodeClassWork = 500

// program compiles the value of "pattern" or "format", to be matched against a whole string of least characters or more.
func (c *compiler) program(source *value, least int32) *syntax.Prog {
	pattern := source.text
	if source.key == "format" {
		pattern = formats[source.text]
	}
	if len(pattern) > maxPatternBytes {
		c.refuse(source, "has %d bytes, and the limit is %d; shorten it", len(pattern), maxPatternBytes)
		return nil
	}
	pattern = escapes.ReplaceAllStringFunc(pattern, func(escape string) string {
		if len(escape) == len(`\u0000`) {
			return `\x{` + escape[2:] + `}` // Go's spelling
		}
		return escape
	})
	if ignoresCase.MatchString(pattern) && beyondASCII.MatchString(pattern) { // the parser folds ranges one character at a time
		c.refuse(source, "has (?i) with characters beyond ASCII, which is not supported; list both cases")
	}
	if !c.spend(unicodeClassWork * strings.Count(strings.ToLower(pattern), `\p`)) {
		return nil
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		c.refuse(source, "is not supported (%v); use no lookaround and no backreference", err)
		return nil
	}
	// A pattern may match anywhere in the string. One with no anchor is nearly always meant to match all
	// of it, which is also valid, unless it is too short to; one with a single anchor is meant to leave the other end free.
	if strings.HasPrefix(pattern, "^") != strings.HasSuffix(pattern, "$") || reach(tree) < int64(least) {
		free := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		tree = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{free, tree, free}}
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || slices.ContainsFunc(program.Inst, func(inst syntax.Inst) bool {
		return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&(syntax.EmptyWordBoundary|syntax.EmptyNoWordBoundary) != 0
	}) {
		c.refuse(source, `is not supported; use no \b and no \B`)
		return nil
	}
	return program
}

// reach returns the most characters that an expression can match, up to unbounded.
func reach(tree *syntax.Regexp) (most int64) {
	for _, sub := range tree.Sub {
		if tree.Op == syntax.OpAlternate {
			most = max(most, reach(sub))
		} else {
			most += reach(sub)
		}
	}
	switch {
	case tree.Op == syntax.OpLiteral:
		most = int64(len(tree.Rune))
	case tree.Op == syntax.OpCharClass, tree.Op == syntax.OpAnyChar, tree.Op == syntax.OpAnyCharNotNL:
		most = 1
	case tree.Op == syntax.OpStar, tree.Op == syntax.OpPlus, tree.Op == syntax.OpRepeat && tree.Max < 0:
		most = unbounded
	case tree.Op == syntax.OpRepeat:
		most *= int64(tree.Max)
	}
	return min(most, unbounded)
}

// matcher builds the product of one or two regular expressions and a count of characters.
type matcher struct {
	*builder
	programs    []*syntax.Prog
	least, most int32
	built       map[matchPlace]ref
	unbuilt     []matchPlace
}

type matchPlace struct {
	at     [2]uint32 // in each program
	length int32     // which stops growing once it no longer matters
	atEnd  bool      // whether a "$" has been passed
}

func (m *matcher) nodeAt(place matchPlace) ref {
	if _, ok := m.built[place]; !ok {
		m.built[place] = m.placeholder()
		m.unbuilt = append(m.unbuilt, place)
	}
	return m.built[place]
}

// options moves a program that needs no character, or else all of them over one character.
func (m *matcher) options(place matchPlace) []ref {
	set, after, matched := allRunes, place, 0
	for i, program := range m.programs {
		inst := &program.Inst[place.at[i]]
		goTo := func(at uint32) ref {
			moved := place
			moved.at[i] = at
			return m.nodeAt(moved)
		}
		switch inst.Op {
		case syntax.InstFail:
			return nil
		case syntax.InstAlt, syntax.InstAltMatch:
			return []ref{goTo(inst.Out), goTo(inst.Arg)}
		case syntax.InstCapture, syntax.InstNop:
			return []ref{goTo(inst.Out)}
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&(syntax.EmptyEndText|syntax.EmptyEndLine) != 0 {
				place.atEnd = true
			} else if place.length > 0 {
				return nil
			}
			return []ref{goTo(inst.Out)}
		case syntax.InstMatch:
			matched++
		default:
			m.spend(len(inst.Rune) / 8)
			set, after.at[i] = intersection(set, runesOf(inst)), inst.Out
		}
	}
	if matched == len(m.programs) && place.length >= m.least {
		return []ref{m.text(`"`, finish)}
	}
	if matched > 0 || place.atEnd || place.length >= m.most || len(set) == 0 {
		return nil
	}
	if m.most != unbounded || place.length < max(m.least, 1) {
		after.length++
	}
	return []ref{m.character(set, m.nodeAt(after))}
}

// runesOf returns the characters that an instruction takes.
func runesOf(inst *syntax.Inst) (set []runeRange) {
	if len(inst.Rune) == 1 {
		runes := []rune{inst.Rune[0]}
		if syntax.Flags(inst.Arg)&syntax.FoldCase != 0 {
			for r := unicode.SimpleFold(runes[0]); r != runes[0]; r = unicode.SimpleFold(r) {
				runes = append(runes, r)
			}
		}
		for _, r := range slices.Sorted(slices.Values(runes)) {
			set = append(set, runeRange{r, r})
		}
		return set
	}
	for pair := range slices.Chunk(inst.Rune, 2) {
		set = append(set, runeRange{pair[0], pair[1]})
	}
	if len(set) > 0 && set[len(set)-1].high == unicode.MaxRune {
		return intersection(set, undisputed)
	}
	return set
}
