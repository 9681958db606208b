package grammar

import (
	"maps"
	"slices"
)

// Trigger is a place in free text where a form must follow.
type Trigger struct {
	Anywhere []string // the texts that set it off
	AtStart  []string // and those that do only at the start
	Form     Form
	Then     Sequel
}

// Sequel is what follows a Trigger's form.
type Sequel uint8

// The sequels.
const (
	GoOn    Sequel = iota // more free text
	Restart               // the same, as if from the start
	Stop                  // nothing
)

// Free is any text, with any control tokens, in which each trigger is followed by its form. It may end anywhere else.
func Free(triggers ...Trigger) Form {
	return Form{func(b *builder, next ref) ref {
		anywhere, atStart := &partial{at: b.placeholder()}, &partial{at: b.placeholder()}
		for _, t := range triggers {
			entry := t.Form.build(b, []ref{GoOn: anywhere.at, Restart: atStart.at, Stop: next}[t.Then])
			for _, text := range t.Anywhere {
				anywhere.add(b, text, entry)
			}
			for _, text := range t.AtStart {
				atStart.add(b, text, entry)
			}
		}
		// This is the Aho-Corasick automaton: a text that leaves the tries goes on from its longest suffix in one.
		atStart.suffix = anywhere
		for _, root := range []*partial{anywhere, atStart} {
			for queue := []*partial{root}; len(queue) > 0 && b.spend(8); queue = queue[1:] {
				queue = append(queue, queue[0].define(b, anywhere, next)...)
			}
		}
		return atStart.at
	}}
}

// partial is the start of some triggers' texts.
type partial struct {
	at       ref
	form     ref // if it is a whole text
	children map[byte]*partial
	suffix   *partial
}

func (p *partial) add(b *builder, text string, form ref) {
	for i := range len(text) {
		if p.children == nil {
			p.children = map[byte]*partial{}
		}
		if p.children[text[i]] == nil {
			p.children[text[i]] = &partial{at: b.placeholder()}
		}
		p = p.children[text[i]]
	}
	p.form = form
}

// after returns where a byte leads.
func (p *partial) after(c byte, root *partial) *partial {
	for ; p != nil; p = p.suffix {
		if child := p.children[c]; child != nil {
			return child
		}
	}
	return root
}

// define builds the node of a partial text, and returns those that are a byte longer.
func (p *partial) define(b *builder, root *partial, end ref) (longer []*partial) {
	if p.form == deadEnd && p.suffix != nil {
		p.form = p.suffix.form
	}
	if p.form != deadEnd {
		b.define(p.at, p.form)
		return nil
	}
	for _, c := range slices.Sorted(maps.Keys(p.children)) {
		p.children[c].suffix = p.suffix.after(c, root)
		longer = append(longer, p.children[c])
	}
	targets := slices.Repeat([]ref{root.at}, 256)
	for q := p; q != nil; q = q.suffix {
		for c := range q.children {
			targets[c] = p.after(c, root).at
		}
	}
	options := []ref{end}
	for low, c := 0, 0; c < 256; c++ {
		if c == 255 || targets[c+1] != targets[c] {
			options, low = append(options, b.add(node{op: opByte, low: byte(low), high: byte(c), control: true, next: targets[c]})), c+1
		}
	}
	b.define(p.at, options...)
	return longer
}

// Characters is from least to most bytes of a set.
func Characters(set string, least, most int) Form {
	return Form{func(b *builder, next ref) ref {
		entry := next
		for i := most - 1; i >= 0; i-- {
			if entry = b.oneOf(set, entry); i >= least {
				entry = b.either(next, entry)
			}
		}
		return entry
	}}
}
