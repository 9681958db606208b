// Package grammar constrains a reply to JSON that satisfies a schema, with fixed text around it if need be.
//
// A Form is compiled to a pushdown automaton over bytes, from which every dead end is removed, so a
// reply that is allowed so far can always be finished. A State is the set of places in that automaton
// to which the reply may have led. States are immutable, and their transitions are cached as they are met.
//
// This package is one of Lockstep's insides, with no compatibility promise.
package grammar

import (
	"slices"
	"strings"
)

// Form describes the text of a reply, or of a part of it.
type Form struct {
	build func(b *builder, next ref) ref
}

// Compile returns the state before a reply's first token. It may be shared by any number of replies and
// goroutines. The error names the keyword at fault and its place in the schema.
func Compile(form Form, vocabulary *Vocabulary) (*State, error) {
	b := newBuilder()
	entry := form.build(b, finish)
	b.markLive()
	for _, root := range b.roots {
		if !b.nodes[root.rule].live {
			b.subject = root.subject
			b.failf("%s", root.ifDead)
		}
	}
	b.checkDemands()
	if b.err != nil {
		return nil, b.err
	}
	m := newMachine(b.nodes, vocabulary)
	m.notes = b.notes
	return m.state([]thread{{at: entry}}), nil
}

// Schema is a JSON value that satisfies a JSON schema, given as JSON text.
func Schema(schema []byte) Form {
	return Form{func(b *builder, next ref) ref { return b.call(b.schema(schema, nil), next) }}
}

// SchemaOf is a Schema that is one of several, so its errors name its owner.
func SchemaOf(owner string, schema []byte) Form {
	return Form{func(b *builder, next ref) ref {
		b.subject = " of " + owner
		defer func() { b.subject = "" }()
		return Schema(schema).build(b, next)
	}}
}

// Object is any JSON object: OpenAI's JSON mode.
func Object() Form { return Schema([]byte(`{"type":"object"}`)) }

// Literal is exactly this text. Unlike JSON, it may be spelled with control tokens such as <tool_call>.
func Literal(text string) Form {
	return Form{func(b *builder, next ref) ref {
		for i := len(text) - 1; i >= 0; i-- {
			next = b.markup(text[i], next)
		}
		return next
	}}
}

// Space is nothing, or a few spaces and newlines.
func Space() Form {
	const longest = 4
	return Form{func(b *builder, next ref) ref {
		entry := next
		for range longest {
			entry = b.either(next, b.oneOf(" \n", entry))
		}
		return entry
	}}
}

// Until is free text up to and including the first occurrence of end, which is short.
// Only end may be spelled with control tokens.
func Until(end string) Form {
	return Form{func(b *builder, next ref) ref { return b.until(end, next) }}
}

// Sequence is each of the parts in turn.
func Sequence(parts ...Form) Form {
	return Form{func(b *builder, next ref) ref {
		for _, part := range slices.Backward(parts) {
			next = part.build(b, next)
		}
		return next
	}}
}

// Choice is any one of the options, of which there must be at least one.
func Choice(options ...Form) Form {
	return Form{func(b *builder, next ref) ref {
		if len(options) > maxAlternatives {
			b.failf("it has more than %d alternatives; offer fewer", maxAlternatives)
			return deadEnd
		}
		entries := make([]ref, len(options))
		for i, option := range options {
			entries[i] = option.build(b, next)
		}
		return b.either(entries...)
	}}
}

// Optional is the form, or nothing.
func Optional(form Form) Form { return Choice(Sequence(), form) }

// Repeat is the form once or more, with the separator between.
func Repeat(form, separator Form) Form {
	return Form{func(b *builder, next ref) ref {
		after := b.placeholder()
		entry := form.build(b, after)
		b.define(after, next, separator.build(b, entry))
		return entry
	}}
}

// until builds the Knuth-Morris-Pratt automaton of end: a node for each length of a partial match.
func (b *builder) until(end string, next ref) ref {
	matched := make([]ref, len(end), len(end)+1)
	for i := range matched {
		matched[i] = b.placeholder()
	}
	matched = append(matched, next)
	for i := range len(end) {
		after := func(c int) ref {
			seen := end[:i] + string([]byte{byte(c)})
			for !strings.HasPrefix(end, seen) {
				seen = seen[1:]
			}
			return matched[len(seen)]
		}
		edges := []ref{b.markup(end[i], matched[i+1])}
		for low, c := 0, 0; c < 256; c++ {
			if c == 255 || after(c+1) != after(c) {
				edges = append(edges, b.span(byte(low), byte(c), after(c)))
				low = c + 1
			}
		}
		b.define(matched[i], edges...)
	}
	return matched[0]
}
