package grammar

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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

// matchingString builds a string that has patterns or formats, or that must avoid some.
func (c *compiler) matchingString(s *shape, least, most int32) ref {
	if most != unbounded {
		most = min(most, max(least, longestMatch))
	}
	var sources, unmatched []*value
	var unlike []string
	for _, source := range s.all("pattern", "format") {
		if c.spend(len(sources)) && !slices.ContainsFunc(sources, func(other *value) bool { return sourceOf(other) == sourceOf(source) }) {
			sources = append(sources, source)
		}
	}
	if len(sources) > maxPatterns {
		c.refuse(sources[maxPatterns], "gives a string more than %d patterns and formats; use fewer", maxPatterns)
		return deadEnd
	}
	for _, p := range s.parts {
		unmatched, unlike = append(unmatched, p.unmatched...), append(unlike, p.unlike...)
	}
	anywhere := s.anywhere || len(slices.DeleteFunc(slices.Clone(sources), isFormat)) > 1
	name := fmt.Sprintf("matching %v %d %d %t %q %q", c.spelling, least, most, anywhere, textsOf(unmatched), unlike)
	for _, source := range sources {
		name += fmt.Sprintf(" %t %q", isFormat(source), source.text)
	}
	c.spend(len(name) / 16)
	return c.rule(name, func() ref {
		m := matcher{builder: c.builder, avoider: c.avoider(unmatched, unlike), least: least, most: most, built: map[matchPlace]ref{}}
		if m.spelling = c.spelling; most != unbounded && m.spelling.end != "" { // each partial end multiplies the lengths
			m.spelling.end = string([]rune(m.spelling.end)[:min(2, utf8.RuneCountInString(m.spelling.end))])
		}
		var start matchPlace
		for i, source := range sources {
			program := c.program(source, whole(source, c.expression(source), least, anywhere))
			if program == nil {
				return deadEnd
			}
			m.programs, start.at[i] = append(m.programs, program), uint32(program.Start)
		}
		if m.avoider == nil {
			return deadEnd
		}
		entry := m.nodeAt(start)
		for i := 0; i < len(m.unbuilt) && c.err == nil; i++ {
			c.define(m.built[m.unbuilt[i]], m.options(m.unbuilt[i])...)
		}
		return c.quoteMark(c.spelling, entry)
	})
}

// isFormat tells the value of "format" from that of "pattern", and from a key of patternProperties.
func isFormat(source *value) bool { return source.key == "format" && source.text != source.key }

func sourceOf(source *value) string {
	if isFormat(source) {
		return "^(?:" + formats[source.text] + ")$"
	}
	return source.text
}

// matches reports whether a text has a format, or matches a pattern anywhere.
func (c *compiler) matches(source *value, text string) bool {
	pattern := sourceOf(source)
	if c.expressions[pattern] == nil {
		tree := c.expression(source)
		if c.program(source, tree) == nil {
			return false
		}
		expression, err := regexp.Compile(inGoSyntax(pattern))
		if err != nil {
			c.refuse(source, "is not supported (%v)", err)
			return false
		}
		c.expressions[pattern] = expression
	}
	return c.spend(1+len(text)*len(pattern)/256) && c.expressions[pattern].MatchString(text)
}

var (
	escapes     = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\.`)
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	beyondASCII = regexp.MustCompile(`\\x\{|[^[:ascii:]]`)
)

// unicodeClassWork is the cost of parsing a class such as \p{L}, which has hundreds of ranges.
const unicodeClassWork = 500

func inGoSyntax(pattern string) string {
	return escapes.ReplaceAllStringFunc(pattern, func(escape string) string {
		if len(escape) == len(`\u0000`) {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	})
}

// expression parses a pattern or a format, or refuses it and returns nil.
func (c *compiler) expression(source *value) *syntax.Regexp {
	pattern := sourceOf(source)
	if len(pattern) > maxPatternBytes {
		c.refuse(source, "has %d bytes, and the limit is %d; shorten it", len(pattern), maxPatternBytes)
		return nil
	}
	pattern = inGoSyntax(pattern)
	if ignoresCase.MatchString(pattern) && beyondASCII.MatchString(pattern) { // the parser folds ranges one character at a time
		c.refuse(source, "has (?i) with characters beyond ASCII, which is not supported; list both cases")
	}
	if !c.spend(unicodeClassWork * strings.Count(strings.ToLower(pattern), `\p`)) {
		return nil
	}
	tree, err := syntax.Parse(brackets.ReplaceAllStringFunc(pattern, c.agreedClass(ignoresCase.MatchString(pattern))), syntax.Perl)
	if err != nil {
		c.refuse(source, "is not supported (%v); use no backreference, and no lookaround but (?!...) after the first ^", err)
		return nil
	}
	return tree
}

var unicodeClasses = strings.NewReplacer(`\\`, `\\`, `\d`, `\p{Nd}`, `\D`, `\P{Nd}`, `\w`, `\pL\pN_`, `\W`, `\pC\pM\pP\pS\pZ`)

// agreedClass returns a function that takes out of a class such as \W or [^\d] the letters and digits beyond ASCII,
// on which dialects disagree.
func (c *compiler) agreedClass(folded bool) func(class string) string {
	return func(class string) string {
		bracketed := class
		if class[0] != '[' {
			bracketed = "[" + class + "]"
		}
		wide := unicodeClasses.Replace(bracketed)
		if wide == bracketed {
			return class
		}
		tree, err := syntax.Parse(class, syntax.Perl)
		if err != nil || tree.Op != syntax.OpCharClass || !slices.Contains(tree.Rune, unicode.MaxRune) || !c.spend(unicodeClassWork) {
			return class
		}
		other, err := syntax.Parse(wide, syntax.Perl)
		if err != nil || other.Op != syntax.OpCharClass || folded && !c.spend(20*unicodeClassWork) {
			return class
		}
		agreed := &syntax.Regexp{Op: syntax.OpCharClass}
		for _, r := range intersection(runesOf(&syntax.Inst{Rune: tree.Rune}), runesOf(&syntax.Inst{Rune: other.Rune})) {
			agreed.Rune = append(agreed.Rune, r.low, r.high)
		}
		return agreed.String()
	}
}

// whole returns an expression for a whole string of least characters or more.
//
// A pattern may match anywhere in the string. One with no anchor is nearly always meant to match all
// of it, which is also valid, unless it is too short to; one with a single anchor is meant to leave the other end free.
func whole(source *value, tree *syntax.Regexp, least int32, anywhere bool) *syntax.Regexp {
	if tree == nil || isFormat(source) {
		return tree
	}
	if strings.HasPrefix(source.text, "^") != strings.HasSuffix(source.text, "$") || reach(tree) < int64(least) || anywhere {
		free := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		return &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{free, tree, free}}
	}
	return tree
}

func (c *compiler) program(source *value, tree *syntax.Regexp) *syntax.Prog {
	if tree == nil {
		return nil
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || slices.ContainsFunc(program.Inst, func(inst syntax.Inst) bool {
		return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&(syntax.EmptyWordBoundary|syntax.EmptyNoWordBoundary) != 0
	}) {
		c.refuse(source, `is not supported; use no \b and no \B`)
		return nil
	}
	if !c.spend(len(program.Inst)) {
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

// matcher builds the product of some regular expressions, an avoider and a count of characters.
type matcher struct {
	*builder
	programs    []*syntax.Prog
	avoider     *avoider
	spelling    spelling
	least, most int32
	built       map[matchPlace]ref
	unbuilt     []matchPlace
}

type matchPlace struct {
	at      [maxPatterns]uint32 // in each program
	avoided int32               // the place in the avoider
	ending  int32               // how much of the spelling's end has been matched
	length  int32               // which stops growing once it no longer matters
	atEnd   bool                // whether a "$" has been passed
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
			if isEnd(inst) {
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
	var options []ref
	if matched == len(m.programs) && place.length >= m.least && m.avoider.places[place.avoided].mayEnd {
		options = append(options, m.quoteMark(m.spelling, finish))
	}
	if matched > 0 || place.atEnd || place.length >= m.most || len(set) == 0 {
		return options
	}
	if m.most != unbounded || place.length < max(m.least, 1) {
		after.length++
	}
	for _, move := range m.avoider.moves(place.avoided) {
		for _, both := range m.spelling.moves(intersection(set, move.set), place.ending) {
			after.avoided, after.ending = move.to, both.to
			options = append(options, m.characterIn(m.spelling, both.set, m.nodeAt(after)))
		}
	}
	return options
}

func isEnd(inst *syntax.Inst) bool {
	return syntax.EmptyOp(inst.Arg)&(syntax.EmptyEndText|syntax.EmptyEndLine) != 0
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
