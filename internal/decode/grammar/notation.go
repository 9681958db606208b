package grammar

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Notation is a way to write an object as its members alone, as the arguments of some tool calls are:
//
//	BeforeKey KEY before VALUE after Between BeforeKey KEY before VALUE after
type Notation struct {
	BeforeKey, Between string
	// Around returns the text on either side of a value. Kind is JSON's name for its type, or empty with a Quote.
	Around func(key, kind string) (before, after string)
	// Quote is a quotation mark if values are Python's literals. Any other mark goes around each string in place
	// of quotes and escapes, and keys are then bare. With none, a member that is a string is written as it is, and
	// cannot hold the text after it; any other is in JSON or Python.
	Quote string
	// NamedOnly allows no member that the schema does not name, as when Around needs the key.
	NamedOnly bool
}

// MembersOf is a SchemaOf an object, in a notation.
func MembersOf(owner string, schema []byte, notation Notation) Form {
	return Form{func(b *builder, next ref) ref {
		b.subject = " of " + owner
		defer func() { b.subject = "" }()
		return b.call(b.schema(schema, &notation), next)
	}}
}

func (n *Notation) spelling() spelling {
	switch {
	case n == nil:
		return spelling{}
	case len(n.Quote) > 1:
		return spelling{quote: n.Quote, end: n.Quote}
	}
	return spelling{python: true}
}

// inNotation builds the rule for the whole of a schema, of which only the objects count.
func (c *compiler) inNotation(schema *value) ref {
	var options []ref
	for _, s := range c.casesOf(schema) {
		for _, constant := range ofKind(s.constants, typeObject) {
			entry := finish
			for i, child := range slices.Backward(constant.children) {
				if entry = c.namedMember(child.key, c.made(&shape{types: child.kind, constants: []*value{child}}), entry); i > 0 {
					entry = c.between(entry)
				}
			}
			options = append(options, entry)
		}
		if s.constants == nil && s.types&typeObject != 0 {
			options = append(options, c.members(s, true))
		}
	}
	return c.either(options...)
}

func (c *compiler) between(next ref) ref { return Literal(c.notation.Between).build(c.builder, next) }

// namedMember takes a member. It refuses a name that would be read as the notation's own punctuation.
func (c *compiler) namedMember(name string, schema *value, next ref) ref {
	n := c.notation
	before, _ := n.Around(name, "string")
	punctuation := "\n<>" + before[:min(1, len(before))]
	if n.Quote != "" {
		punctuation += `()[]{},'"`
	}
	if schema.isBoolean(false) {
		return deadEnd
	}
	if name == "" || len(name) > utf8.UTFMax*longestKey || name != strings.TrimSpace(name) || strings.ContainsAny(name, punctuation) {
		c.failf("the name %.40q cannot be written in this model's calls; use a short one without spaces or punctuation", name)
		return deadEnd
	}
	return Literal(n.BeforeKey).build(c.builder, c.text(name, c.memberValue(name, schema, next)))
}

var kindNames = []struct {
	kind types
	name string
}{
	{typeString, "string"}, {typeNumber, "number"}, {typeBoolean, "boolean"}, {typeNull, "null"}, {typeArray, "array"}, {typeObject, "object"},
}

// memberValue takes all of a member that follows its key.
func (c *compiler) memberValue(key string, schema *value, next ref) ref {
	around := func(kind string, rule func(after string) ref) ref {
		before, after := c.notation.Around(key, kind)
		return Literal(before).build(c.builder, c.call(rule(after), Literal(after).build(c.builder, next)))
	}
	if c.notation.Quote != "" {
		return around("", func(string) ref { return c.ruleOf(schema) })
	}
	var written types
	for _, s := range c.casesOf(schema) {
		written |= s.written()
	}
	var options []ref
	for _, k := range kindNames {
		if written&k.kind == 0 {
			continue
		}
		if c.ofType[k.kind] == nil {
			c.ofType[k.kind] = c.made(&shape{types: k.kind})
		}
		narrowed := c.allOf(schema, c.ofType[k.kind])
		options = append(options, around(k.name, func(after string) ref {
			if k.kind == typeString {
				return c.unquoted(narrowed, strings.TrimSpace(after))
			}
			return c.ruleOf(narrowed)
		}))
	}
	return c.either(options...)
}

// unquoted returns the rule for the strings of a schema, written as they are before an end.
func (c *compiler) unquoted(schema *value, end string) ref {
	var options []ref
	for _, s := range c.casesOf(schema) {
		name := fmt.Sprintf("unquoted %q %s", end, s.name())
		if _, ok := c.shapeRules[name]; !ok {
			c.shapeRules[name] = c.spelled(spelling{end: end}, func() ref { return c.shape(s) })
		}
		options = append(options, c.shapeRules[name])
	}
	return c.either(options...)
}
