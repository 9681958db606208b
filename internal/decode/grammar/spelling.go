package grammar

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// spelling is a way to write values. The zero value is JSON's.
type spelling struct {
	python bool   // Python's words and single quotes may stand for JSON's
	quote  string // around a string, if not JSON's
	end    string // if a string has no escapes, the mark that it cannot hold
	key    bool   // a string is a bare key
}

// longestKey is how many characters a bare key may have.
const longestKey = 64

var (
	singleQuoted = spelling{quote: "'"}
	bareKey      = spelling{key: true}

	validRunes = []runeRange{{0, 0xd7ff}, {0xe000, utf8.MaxRune}}
	// keyRunes leaves out white space and all that a notation could use as punctuation.
	keyRunes = []runeRange{{'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0xc0, 0x167f}, {0x3041, 0xd7ff}}
)

// marked reports whether strings lie between marks, and keys are bare.
func (sp spelling) marked() bool { return sp.end != "" && sp.quote != "" }

// spelled builds something in another spelling.
func (c *compiler) spelled(sp spelling, build func() ref) ref {
	outer := c.spelling
	c.spelling = sp
	defer func() { c.spelling = outer }()
	return build()
}

// eachWay builds a string with each kind of quote that is allowed.
func (c *compiler) eachWay(build func() ref) ref {
	if !c.spelling.python {
		return build()
	}
	if c.plainFor != nil {
		return c.spelled(spelling{}, build)
	}
	return c.either(c.spelled(spelling{}, build), c.spelled(singleQuoted, build))
}

// words takes one of JSON's words, or Python's for it.
func (c *compiler) words(words []string, next ref) ref {
	if c.spelling.python && c.plainFor == nil {
		for word, python := range map[string]string{"true": "True", "false": "False", "null": "None"} {
			if slices.Contains(words, word) {
				words = append(words, python)
			}
		}
	}
	return c.texts(words, next)
}

func (b *builder) quoteMark(sp spelling, next ref) ref {
	if sp == (spelling{}) {
		return b.text(`"`, next)
	}
	return Literal(sp.quote).build(b, next)
}

// characterIn takes one character of a set, in its one spelling.
func (b *builder) characterIn(sp spelling, set []runeRange, next ref) ref {
	switch {
	case sp == singleQuoted:
		options := []ref{b.character(intersection(set, allBut([]rune(`"'`))), next)}
		for _, spelled := range []string{`\'`, `"`, `\"`} {
			if r := rune(spelled[len(spelled)-1]); len(intersection(set, []runeRange{{r, r}})) > 0 {
				options = append(options, b.text(spelled, next))
			}
		}
		return b.either(options...)
	case sp.key:
		set = intersection(set, keyRunes)
	case sp.end == "":
		return b.character(set, next)
	}
	if set = intersection(set, validRunes); len(set) == 1 && set[0].high < utf8.RuneSelf {
		return b.encoded(set, next)
	}
	b.spend(len(set) / 4)
	return b.call(b.rule(fmt.Sprint("unescaped ", set), func() ref { return b.encoded(set, finish) }), next)
}

// moves sorts a set of characters by how many bytes of the end have been matched after each. None completes it.
func (sp spelling) moves(set []runeRange, matched int32) (moves []avoidMove) {
	var taken []rune
	for _, r := range slices.Compact(slices.Sorted(slices.Values([]rune(sp.end)))) {
		seen := sp.end[:matched] + string(r)
		for !strings.HasPrefix(sp.end, seen) {
			seen = seen[1:]
		}
		one := intersection(set, []runeRange{{r, r}})
		if seen == "" || one == nil {
			continue
		}
		if taken = append(taken, r); seen != sp.end {
			moves = append(moves, avoidMove{one, int32(len(seen))})
		}
	}
	if rest := intersection(set, allBut(taken)); rest != nil {
		moves = append(moves, avoidMove{rest, 0})
	}
	return moves
}

// plainString takes from least to most characters, each in its one spelling. It has a loop for each length of a
// partial end, and they share one count.
func (b *builder) plainString(sp spelling, least, most int32) ref {
	loops, closing := map[int32]ref{}, b.quoteMark(sp, finish)
	var from func(matched int32) ref
	from = func(matched int32) ref {
		if loop, ok := loops[matched]; ok {
			return loop
		}
		return b.loop(least, most, finish, func(again ref) ref {
			loops[matched] = again
			var options []ref
			for _, move := range sp.moves(allRunes, matched) {
				options = append(options, b.characterIn(sp, move.set, from(move.to)))
			}
			return b.either(options...)
		}, closing)
	}
	return b.quoteMark(sp, from(0))
}

// strings takes one of some strings.
func (c *compiler) strings(texts []string, next ref) ref {
	return c.eachWay(func() ref {
		sp := c.spelling
		var spelled []string
		for _, text := range texts {
			if sp.end == "" {
				text = quote(text)
				if text = text[1 : len(text)-1]; sp == singleQuoted {
					text = strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`).Replace(text)
				}
			} else if strings.Contains(text, sp.end) {
				continue
			}
			spelled = append(spelled, text)
			c.spend(len(text) / 16)
		}
		return c.quoteMark(sp, c.texts(spelled, c.quoteMark(sp, next)))
	})
}

// key takes the name of a member of an object.
func (c *compiler) key(name string, next ref) ref {
	isBare := name != "" && !strings.ContainsFunc(name, func(r rune) bool { return intersection(keyRunes, []runeRange{{r, r}}) == nil })
	if c.spelling.marked() && isBare {
		return c.text(name, next)
	}
	return c.strings([]string{name}, next)
}

// spelledConstants takes one of some constants in a spelling other than JSON's.
func (c *compiler) spelledConstants(constants []*value, next ref) ref {
	options := []ref{
		c.strings(textsOf(ofKind(constants, typeString)), next),
		c.words(textsOf(ofKind(constants, typeNull|typeBoolean|typeNumber)), next),
	}
	for _, constant := range ofKind(constants, typeContainer) {
		brackets := map[types]string{typeArray: "[]", typeObject: "{}"}[constant.kind]
		entry := c.text(brackets[1:], next)
		for i, child := range slices.Backward(constant.children) {
			if entry = c.spelledConstants([]*value{child}, entry); constant.kind == typeObject {
				entry = c.key(child.key, c.colon(entry))
			}
			if i > 0 {
				entry = c.comma(entry)
			}
		}
		options = append(options, c.text(brackets[:1], entry))
	}
	return c.either(options...)
}
