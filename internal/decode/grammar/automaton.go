package grammar

import (
	"fmt"
	"math"
	"slices"
)

// Limits. Past one a schema is refused, except for the last three.
const (
	MaxSchemaBytes  = 256 << 10
	maxNesting      = 128     // levels of JSON in a schema, and links in a chain of $ref or anyOf
	maxAlternatives = 256     // of one value, once $ref, anyOf, oneOf and allOf are multiplied out
	maxProperties   = 1000    // of one object
	maxPatternBytes = 1024    // of one pattern
	maxPatterns     = 4       // and formats, of one string
	maxWork         = 500_000 // nodes built and subschemas compared, over a whole Form
	maxThreads      = 2048    // ways to go on that a State follows; it drops the later ones
	maxCases        = 64      // into which conditions split one alternative; later ones are dropped
	maxNotes        = 8       // later ones are dropped

	unbounded = math.MaxInt32
)

// ref is the index of a node.
type ref int32

const (
	deadEnd ref = iota // matches nothing
	finish             // ends the current rule
)

type op uint8

const (
	opEither op = iota // go on at any of the options
	opByte             // take a byte from low to high, and go on at next
	opCall             // run the rule at body, and go on at next
	opLoop             // go round through body from least to most times, and go on at next
	opReturn

	opRecord   // begin to record a text of the rule at item
	opRemember // end it, and go on only if it is new
	opIfUnused // go on only if the rule at item has a text that is not yet remembered
)

// node is an instruction of the automaton. A rule is just a node from which finish is reached.
type node struct {
	op          op
	low, high   byte
	control     bool // whether the byte may be part of a control token
	live        bool // whether the rule can be finished from here
	next, body  ref
	item        ref // a rule that each round of a loop calls, or finish
	least, most int32
	options     []ref
}

// builder makes an automaton back to front: each method takes the node that follows, and returns the
// node to begin at. The first error sticks, and the methods do no harm after it.
type builder struct {
	nodes   []node
	rules   map[string]ref // those that are shared, by name
	roots   []schemaRoot
	subject string // what an error says after "the JSON schema"
	demands []demand
	notes   []string
	work    int
	err     error
}

// schemaRoot is the rule of a whole schema.
type schemaRoot struct {
	rule    ref
	subject string
	ifDead  string // the error
}

func newBuilder() *builder {
	return &builder{nodes: []node{deadEnd: {op: opEither}, finish: {op: opReturn}}, rules: map[string]ref{}}
}

func (b *builder) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf("cannot use the JSON schema%s: %w", b.subject, fmt.Errorf(format, args...))
	}
}

// note records a part of a schema that has no effect.
func (b *builder) note(format string, args ...any) {
	if len(b.notes) < maxNotes {
		if line := fmt.Sprintf(format, args...); !slices.Contains(b.notes, line) {
			b.notes = append(b.notes, line)
		}
	}
}

// spend counts work against the limit, and reports whether building should go on.
func (b *builder) spend(work int) bool {
	if b.work += work; b.work > maxWork {
		b.failf("it is too complex (over %d steps to compile); shorten its patterns, enums or alternatives", maxWork)
	}
	return b.err == nil
}

func (b *builder) add(n node) ref {
	if !b.spend(1) {
		return deadEnd
	}
	b.nodes = append(b.nodes, n)
	return ref(len(b.nodes) - 1)
}

// placeholder returns a node to be defined later, which is how cycles are tied.
func (b *builder) placeholder() ref { return b.add(node{op: opEither}) }

func (b *builder) define(placeholder ref, options ...ref) {
	if b.err == nil {
		b.nodes[placeholder].options = options
	}
}

func (b *builder) either(options ...ref) ref {
	if len(options) == 1 {
		return options[0]
	}
	return b.add(node{op: opEither, options: options})
}

func (b *builder) span(low, high byte, next ref) ref {
	return b.add(node{op: opByte, low: low, high: high, next: next})
}

// markup takes a byte that a control token may supply.
func (b *builder) markup(c byte, next ref) ref {
	return b.add(node{op: opByte, low: c, high: c, control: true, next: next})
}

// oneOf takes any one byte of set.
func (b *builder) oneOf(set string, next ref) ref {
	options := make([]ref, len(set))
	for i := range options {
		options[i] = b.span(set[i], set[i], next)
	}
	return b.either(options...)
}

func (b *builder) text(text string, next ref) ref {
	for i := len(text) - 1; i >= 0 && b.err == nil; i-- {
		next = b.span(text[i], text[i], next)
	}
	return next
}

// texts takes any one of the texts, as a trie, so that a long list is not followed all at once.
func (b *builder) texts(texts []string, next ref) ref {
	var branch func(sorted []string, depth int) ref
	branch = func(sorted []string, depth int) ref {
		if len(sorted) == 1 || b.err != nil {
			return b.text(sorted[0][depth:], next)
		}
		var options []ref
		if len(sorted[0]) == depth {
			options, sorted = append(options, next), sorted[1:]
		}
		for len(sorted) > 0 {
			c, count := sorted[0][depth], 1
			for count < len(sorted) && sorted[count][depth] == c {
				count++
			}
			options, sorted = append(options, b.span(c, c, branch(sorted[:count], depth+1))), sorted[count:]
		}
		return b.either(options...)
	}
	if len(texts) == 0 {
		return deadEnd
	}
	slices.Sort(texts)
	return branch(slices.Compact(texts), 0)
}

func (b *builder) call(rule, next ref) ref { return b.add(node{op: opCall, body: rule, next: next}) }

// loop repeats what round builds, which must take a byte and may depend on no rule but item.
// It counts at run time, so its size does not depend on the bounds. A rule has one loop at a time.
func (b *builder) loop(least, most int32, item ref, round func(again ref) ref, next ref) ref {
	if least > most {
		return deadEnd
	}
	loop := b.add(node{op: opLoop, least: least, most: most, item: item, next: next})
	if body := round(loop); b.err == nil {
		b.nodes[loop].body = body
	}
	return loop
}

// rule builds a shared rule the first time its name is asked for.
func (b *builder) rule(name string, build func() ref) ref {
	rule, ok := b.rules[name]
	if !ok {
		rule = build()
		b.rules[name] = rule
	}
	return rule
}

// needs lists the nodes on which n's life depends: any one of them for opEither, otherwise all.
func (n *node) needs(scratch *[2]ref) []ref {
	*scratch = [2]ref{n.next, n.body}
	switch {
	case n.op == opEither:
		return n.options
	case n.op == opCall:
		return scratch[:]
	case n.op == opLoop && n.least > 0:
		scratch[1] = n.item
		return scratch[:]
	case n.op == opReturn:
		return nil
	}
	return scratch[:1]
}

// markLive finds the nodes from which their rule can be finished, working backwards in linear time.
func (b *builder) markLive() {
	if b.err != nil {
		return
	}
	waiting := make([][]ref, len(b.nodes))
	missing := make([]int32, len(b.nodes))
	var scratch [2]ref
	for i := range b.nodes {
		needs := b.nodes[i].needs(&scratch)
		for _, need := range needs {
			waiting[need] = append(waiting[need], ref(i))
		}
		if missing[i] = int32(len(needs)); b.nodes[i].op == opEither {
			missing[i] = 1
		}
	}
	for found := []ref{finish}; len(found) > 0; found = found[1:] {
		b.nodes[found[0]].live = true
		for _, waiter := range waiting[found[0]] {
			if missing[waiter]--; missing[waiter] == 0 {
				found = append(found, waiter)
			}
		}
	}
}
