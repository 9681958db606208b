package grammar

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// runeRange is the characters from low to high. A set of characters is a sorted list of them.
type runeRange struct{ low, high rune }

var (
	allRunes = []runeRange{{0, utf8.MaxRune}}
	// A JSON string has these as they are, and the others below 0x80 escaped. Surrogates are not characters.
	plainRunes   = []runeRange{{' ', '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, 0xd7ff}, {0xe000, utf8.MaxRune}}
	escapedRunes = []runeRange{{0, ' ' - 1}, {'"', '"'}, {'\\', '\\'}}
)

func intersection(as, bs []runeRange) (both []runeRange) {
	for len(as) > 0 && len(bs) > 0 {
		if low, high := max(as[0].low, bs[0].low), min(as[0].high, bs[0].high); low <= high {
			both = append(both, runeRange{low, high})
		}
		if as[0].high < bs[0].high {
			as = as[1:]
		} else {
			bs = bs[1:]
		}
	}
	return both
}

// allBut returns every character but the given ones, which are sorted.
func allBut(runes []rune) (rest []runeRange) {
	low := rune(0)
	for _, r := range append(slices.Clip(runes), utf8.MaxRune+1) {
		if low < r {
			rest = append(rest, runeRange{low, r - 1})
		}
		low = r + 1
	}
	return rest
}

// escape gives the one spelling that names, constants and patterns use for a character.
func escape(r rune) string {
	if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
		return `\` + `"\bfnrt`[i:i+1]
	}
	if r < ' ' {
		return fmt.Sprintf(`\u%04x`, r)
	}
	return string(r)
}

func quote(text string) string {
	quoted := []byte{'"'}
	for _, r := range text {
		quoted = append(quoted, escape(r)...)
	}
	return string(append(quoted, '"'))
}

func (c *compiler) string(s *shape) ref {
	if c.spelling.python && s.plain {
		return c.spelled(spelling{}, func() ref { return c.spelledString(s) })
	}
	return c.eachWay(func() ref { return c.spelledString(s) })
}

func (c *compiler) spelledString(s *shape) ref {
	least, most := s.greatest("minLength"), s.smallest("maxLength")
	if c.spelling.key {
		least, most = max(least, 1), min(most, longestKey)
	}
	if len(s.all("pattern", "format")) > 0 || slices.ContainsFunc(s.parts, func(p *part) bool { return len(p.unmatched)+len(p.unlike) > 0 }) {
		return c.matchingString(s, least, most)
	}
	if s.plain || c.plainFor != nil || c.spelling != (spelling{}) {
		return c.rule(fmt.Sprint("plain ", c.spelling, least, most), func() ref { return c.plainString(c.spelling, least, most) })
	}
	return c.rule(fmt.Sprint("string ", least, most), func() ref { return c.text(`"`, c.restOfString(least, most)) })
}

// restOfString takes from least to most characters, spelled in any way, and the closing quote.
func (b *builder) restOfString(least, most int32) ref {
	character := func(next ref) ref {
		hex := func(next ref) ref {
			return b.either(b.span('0', '9', next), b.span('a', 'f', next), b.span('A', 'F', next))
		}
		lastTwo := hex(hex(next))
		lowSurrogate := b.text(`\u`, b.oneOf("dD", b.oneOf("cdefCDEF", lastTwo)))
		code := b.either(
			b.oneOf("0123456789abcefABCEF", hex(lastTwo)),
			b.oneOf("dD", b.either(b.span('0', '7', lastTwo), b.oneOf("89abAB", hex(hex(lowSurrogate))))),
		)
		return b.either(b.encoded(plainRunes, next), b.text(`\`, b.either(b.oneOf(`"\/bfnrt`, next), b.text("u", code))))
	}
	return b.loop(least, most, finish, character, b.text(`"`, finish))
}

// character takes one character of a set, as escape spells it.
func (b *builder) character(set []runeRange, next ref) ref {
	if len(set) == 1 && set[0].low == set[0].high && utf8.ValidRune(set[0].low) {
		return b.text(escape(set[0].low), next)
	}
	b.spend(len(set) / 4)
	name := []byte("characters ")
	for _, r := range set {
		name = binary.AppendVarint(binary.AppendVarint(name, int64(r.low)), int64(r.high))
	}
	return b.call(b.rule(string(name), func() ref {
		var escapes []string
		for _, r := range intersection(set, escapedRunes) {
			for c := r.low; c <= r.high; c++ {
				escapes = append(escapes, escape(c))
			}
		}
		return b.either(b.encoded(intersection(set, plainRunes), finish), b.texts(escapes, finish))
	}), next)
}

// encoded takes the UTF-8 of one character of a set that has no surrogates. It splits each range until
// every byte of the encoding varies independently of the others.
func (b *builder) encoded(set []runeRange, next ref) ref {
	var options []ref
	var add func(low, high rune)
	add = func(low, high rune) {
		if cut, ok := utf8Cut(low, high); ok {
			add(low, cut)
			add(cut+1, high)
			return
		}
		from, to, entry := string(low), string(high), next
		for i := len(from) - 1; i >= 0; i-- {
			entry = b.span(from[i], to[i], entry)
		}
		options = append(options, entry)
	}
	for _, r := range set {
		add(r.low, r.high)
	}
	return b.either(options...)
}

// utf8Cut returns the last character of the first part, if the range must be split.
func utf8Cut(low, high rune) (rune, bool) {
	for _, longest := range []rune{0x7f, 0x7ff, 0xffff} {
		if low <= longest && longest < high {
			return longest, true
		}
	}
	for trailing := 1; trailing < utf8.RuneLen(low); trailing++ {
		switch mask := rune(1)<<(6*trailing) - 1; {
		case low&^mask == high&^mask:
		case low&mask != 0:
			return low | mask, true
		case high&mask != mask:
			return high&^mask - 1, true
		}
	}
	return 0, false
}

// otherName returns the rule for a string that is none of the names. It follows their trie, and once
// it has left that, anything may follow.
func (b *builder) otherName(names []string) ref {
	free := b.rule("rest of string", func() ref { return b.restOfString(0, unbounded) })
	var branch func(sorted []string) ref
	branch = func(sorted []string) ref {
		var options []ref
		if !b.spend(len(sorted)) {
			return deadEnd
		} else if sorted[0] == "" {
			sorted = sorted[1:]
		} else {
			options = append(options, b.text(`"`, finish))
		}
		var taken []rune
		for len(sorted) > 0 {
			r, size := utf8.DecodeRuneInString(sorted[0])
			var rests []string
			for len(sorted) > 0 && strings.HasPrefix(sorted[0], string(r)) {
				rests, sorted = append(rests, sorted[0][size:]), sorted[1:]
			}
			options, taken = append(options, b.text(escape(r), branch(rests))), append(taken, r)
		}
		return b.either(append(options, b.character(allBut(taken), free))...)
	}
	if len(names) == 0 {
		return b.text(`"`, free)
	}
	return b.text(`"`, branch(slices.Sorted(slices.Values(names))))
}
