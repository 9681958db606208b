package grammar

import (
	"fmt"
	"regexp"
)

// compiler turns one schema into rules.
type compiler struct {
	*builder
	root              *value
	draft             draft
	addresses         addresses
	anything, nothing *value // the schemas true and false
	scalar            *value // the schema for all but arrays and objects
	plainFor          *value // the uniqueItems within whose items rules are being built
	blamed            *value // a keyword that may be why no value can be written

	notation *Notation // or nil for JSON
	spelling spelling
	ofType   map[types]*value // the schemas that ask for a type alone

	shapes    map[*value][]*shape // of each subschema met so far
	unfolding []*value            // the subschemas whose shapes are being worked out
	cases     map[*value][]*shape // the same, with their conditions settled
	settled   map[*shape][]*shape
	settling  []*value

	products    map[string]*value // what allOf has made
	factors     map[*value][]*value
	negations   map[*value]*value
	expressions map[string]*regexp.Regexp

	schemaRules map[wanted]ref
	shapeRules  map[string]ref
	names       map[*shape]string // which also keeps the addresses in them from being used again
	unbuilt     []wanted
}

// wanted is a subschema that needs a rule.
type wanted struct{ schema, plainFor *value }

// refuse reports a fault at a place in the schema.
func (c *compiler) refuse(at *value, format string, args ...any) {
	if c.err == nil {
		c.failf("%s "+format, append([]any{at.place()}, args...)...)
	}
}

func (c *compiler) blame(keyword *value) {
	if c.blamed == nil && keyword.parent != nil {
		c.blamed = keyword
	}
}

// longestIndent bounds the white space after a newline, so that a weak model cannot stall in it.
const longestIndent = 20

// schema builds the rule for a whole schema. Subschemas wait in a queue rather than on the stack, since
// references can chain them to any depth.
func (b *builder) schema(text []byte, notation *Notation) ref {
	if !b.spend(len(text) / 16) {
		return deadEnd
	}
	root, err := parseDocument(text)
	if err != nil {
		b.failf("%w", err)
		return deadEnd
	}
	c := &compiler{
		builder: b, root: root, draft: draftOf(root), notation: notation, spelling: notation.spelling(), ofType: map[types]*value{},
		anything: &value{kind: typeBoolean, text: "true"}, nothing: &value{kind: typeBoolean, text: "false"},
		shapes: map[*value][]*shape{}, cases: map[*value][]*shape{}, products: map[string]*value{}, factors: map[*value][]*value{},
		settled: map[*shape][]*shape{}, names: map[*shape]string{},
		negations: map[*value]*value{}, expressions: map[string]*regexp.Regexp{}, schemaRules: map[wanted]ref{}, shapeRules: map[string]ref{},
	}
	c.scalar = c.made(&shape{types: typeAny &^ typeContainer})
	ruleOf := c.ruleOf
	if notation != nil {
		ruleOf = c.inNotation
	}
	rule := ruleOf(root)
	for i := 0; i < len(c.unbuilt) && b.err == nil; i++ {
		c.build(c.unbuilt[i])
	}
	ifDead := "no JSON value satisfies it; check its bounds, its required properties and that its recursion can end"
	if c.blamed != nil {
		ifDead = c.blamed.place() + " leaves no value that can be written; check that one satisfies the schema, or simplify it"
	}
	b.roots = append(b.roots, schemaRoot{rule, b.subject, ifDead})
	return rule
}

func (c *compiler) build(w wanted) {
	cases := c.casesOf(w.schema)
	if c.plainFor = w.plainFor; c.plainFor != nil {
		cases = c.plainCases(cases)
	}
	var options []ref
	for _, s := range cases {
		if c.names[s] == "" { // plain cases are copies
			c.names[s] = fmt.Sprint(c.plainFor != nil, s.name())
			c.spend(len(c.names[s]) / 64)
		}
		name := c.names[s]
		if _, ok := c.shapeRules[name]; !ok {
			c.shapeRules[name] = c.shape(s)
		}
		options = append(options, c.shapeRules[name])
	}
	c.spend(len(options))
	c.define(c.schemaRules[w], options...)
}

// name is equal for cases that can share a rule.
func (s *shape) name() string {
	name := fmt.Appendf(nil, "%d %p %d %q", s.written(), s.constants, len(s.constants), s.required)
	for _, p := range s.parts {
		name = fmt.Appendf(name, "%p", p)
	}
	return string(name)
}

// ruleOf returns the rule for a subschema, which may be yet to be built.
func (c *compiler) ruleOf(schema *value) ref { return c.ruleFor(wanted{schema, c.plainFor}) }

func (c *compiler) ruleFor(w wanted) ref {
	if _, ok := c.schemaRules[w]; !ok {
		c.schemaRules[w] = c.placeholder()
		c.unbuilt = append(c.unbuilt, w)
	}
	return c.schemaRules[w]
}

func (c *compiler) shape(s *shape) ref {
	if !c.spend(len(s.constants) + len(s.required)) {
		return deadEnd
	}
	if s.constants != nil {
		return c.constants(s)
	}
	var options []ref
	written := s.written()
	for _, form := range []struct {
		of    types
		build func(*shape) ref
	}{
		{typeNull, func(*shape) ref { return c.words([]string{"null"}, finish) }},
		{typeBoolean, func(*shape) ref { return c.words([]string{"true", "false"}, finish) }},
		{typeNumber, c.number}, {typeString, c.string}, {typeArray, c.array}, {typeObject, c.object},
	} {
		if written&form.of != 0 {
			options = append(options, form.build(s))
		}
	}
	return c.either(options...)
}

// space takes nothing, one space, or a newline and an indent.
func (c *compiler) space(next ref) ref {
	if c.plainFor != nil {
		return next
	}
	b := c.builder
	return b.call(b.rule("space", func() ref {
		indent := finish
		for range longestIndent {
			indent = b.either(finish, b.oneOf(" \t", indent))
		}
		return b.either(finish, b.text(" ", finish), b.text("\n", indent))
	}), next)
}

func (c *compiler) comma(next ref) ref { return c.text(",", c.space(next)) }

func (c *compiler) colon(next ref) ref {
	if c.plainFor == nil {
		next = c.either(next, c.text(" ", next))
	}
	return c.text(":", next)
}
