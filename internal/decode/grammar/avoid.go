package grammar

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// avoider follows all at once the patterns that a string must not match, and the texts that it must not be.
type avoider struct {
	*builder
	programs []*syntax.Prog
	alphabet []runeRange // the characters on which all dialects read the patterns alike
	places   []*avoidPlace
	known    map[string]int32
}

// avoidPlace is how far each pattern and text has been matched.
type avoidPlace struct {
	waiting []instruction // each for a character
	rests   []string      // of the texts
	mayEnd  bool
	moves   []avoidMove
	moved   bool
}

type instruction struct {
	program int
	at      uint32
}

// avoidMove is characters that lead to one place.
type avoidMove struct {
	set []runeRange
	to  int32
}

const matchedAlready = -1 // a place from which no string escapes

var disputedClasses = regexp.MustCompile(`\\[dDwWpP]|\(\?[a-zA-Z]*i`)

// splitLookaheads takes each (?!...) that follows the opening ^ out of a pattern, as a pattern to avoid.
// That can only narrow it, so for a schema that must fail they are dropped.
func splitLookaheads(source *value) (rest *value, unmatched []*value) {
	like := func(text string) *value {
		return &value{kind: typeString, text: text, parent: source.parent, key: source.key}
	}
	for rest = source; strings.HasPrefix(rest.text, "^(?!") && len(rest.text) <= maxPatternBytes; {
		end, depth := 0, 0
		for _, at := range brackets.FindAllStringIndex(rest.text, -1) {
			if token := rest.text[at[0]:at[1]]; token == "(" {
				depth++
			} else if token == ")" {
				if depth--; depth == 0 {
					end = at[1]
					break
				}
			}
		}
		if end == 0 || strings.IndexAny(rest.text[end:], "?*+{") == 0 {
			break
		}
		if !source.lax {
			unmatched = append(unmatched, like("^(?:"+rest.text[len("^(?!"):end]))
		}
		rest = like("^" + rest.text[end:])
	}
	return rest, unmatched
}

// brackets matches an escape, a class, or a parenthesis outside those.
var brackets = regexp.MustCompile(`\\.|\[(\\.|[^\]\\])*\]|[()]`)

// avoider returns one whose first place is 0, or nil if a pattern matches every string.
func (c *compiler) avoider(patterns []*value, texts []string) *avoider {
	a := &avoider{builder: c.builder, alphabet: allRunes, known: map[string]int32{}}
	for _, source := range patterns {
		program := c.program(source, c.expression(source))
		if program == nil {
			return nil
		}
		a.programs = append(a.programs, program)
		if a.alphabet = intersection(a.alphabet, intersection(undisputed, allBut([]rune{'\n'}))); disputedClasses.MatchString(source.text) {
			a.alphabet = intersection(a.alphabet, []runeRange{{0, utf8.RuneSelf - 1}})
		}
	}
	if a.place(nil, slices.Compact(slices.Sorted(slices.Values(texts))), true) == matchedAlready {
		return nil
	}
	return a
}

// place runs some instructions, and each program afresh, until they wait for a character.
func (a *avoider) place(pending []instruction, rests []string, atStart bool) int32 {
	for i, program := range a.programs {
		pending = append(pending, instruction{i, uint32(program.Start)})
	}
	p := &avoidPlace{rests: rests, mayEnd: !slices.Contains(rests, "")}
	var ending []instruction // those past a "$"
	for _, atEnd := range []bool{false, true} {
		seen := map[instruction]bool{}
		for len(pending) > 0 {
			in := pending[len(pending)-1]
			if pending = pending[:len(pending)-1]; seen[in] {
				continue
			}
			seen[in] = true
			inst := &a.programs[in.program].Inst[in.at]
			out := instruction{in.program, inst.Out}
			switch inst.Op {
			case syntax.InstFail:
			case syntax.InstMatch:
				if p.mayEnd = false; !atEnd {
					return matchedAlready
				}
			case syntax.InstAlt, syntax.InstAltMatch:
				pending = append(pending, out, instruction{in.program, inst.Arg})
			case syntax.InstCapture, syntax.InstNop:
				pending = append(pending, out)
			case syntax.InstEmptyWidth:
				if isEnd(inst) && !atEnd {
					ending = append(ending, out)
				} else if isEnd(inst) || atStart {
					pending = append(pending, out)
				}
			default:
				if !atEnd {
					p.waiting = append(p.waiting, in)
				}
			}
		}
		a.spend(len(seen) / 8)
		pending = ending
	}
	slices.SortFunc(p.waiting, func(x, y instruction) int { return (x.program-y.program)<<24 + int(x.at) - int(y.at) })
	name := []byte{0}
	if p.mayEnd {
		name[0] = 1
	}
	for _, in := range p.waiting {
		name = binary.AppendUvarint(binary.AppendUvarint(name, uint64(in.program+1)), uint64(in.at))
	}
	for _, rest := range rests {
		name = append(binary.AppendUvarint(append(name, 0), uint64(len(rest))), rest...)
	}
	a.spend(len(name) / 64)
	if _, ok := a.known[string(name)]; !ok {
		a.known[string(name)], a.places = int32(len(a.places)), append(a.places, p)
	}
	return a.known[string(name)]
}

// moves cuts the alphabet wherever a pattern or a text tells characters apart.
func (a *avoider) moves(from int32) []avoidMove {
	p := a.places[from]
	if p.moved {
		return p.moves
	}
	p.moved = true
	cuts := []rune{0, utf8.MaxRune + 1}
	sets := make([][]runeRange, len(p.waiting))
	for i, in := range p.waiting {
		sets[i] = runesOf(&a.programs[in.program].Inst[in.at])
		for _, r := range sets[i] {
			cuts = append(cuts, r.low, r.high+1)
		}
	}
	rests := map[rune][]string{}
	for _, rest := range p.rests {
		if r, size := utf8.DecodeRuneInString(rest); size > 0 {
			cuts, rests[r] = append(cuts, r, r+1), append(rests[r], rest[size:])
		}
	}
	a.spend(len(cuts) / 16)
	cuts = slices.Compact(slices.Sorted(slices.Values(cuts)))
	for i := 1; i < len(cuts) && a.spend(len(sets)/16); i++ {
		span := []runeRange{{cuts[i-1], cuts[i] - 1}}
		set := intersection(span, a.alphabet)
		if len(set) == 0 {
			continue
		}
		var pending []instruction
		for j, in := range p.waiting {
			if len(intersection(span, sets[j])) > 0 {
				pending = append(pending, instruction{in.program, a.programs[in.program].Inst[in.at].Out})
			}
		}
		to := a.place(pending, rests[cuts[i-1]], false)
		if j := slices.IndexFunc(p.moves, func(move avoidMove) bool { return move.to == to }); j >= 0 {
			p.moves[j].set = append(p.moves[j].set, set...)
		} else if to != matchedAlready {
			p.moves = append(p.moves, avoidMove{set, to})
		}
	}
	return p.moves
}
