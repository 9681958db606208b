package grammar

import (
	"fmt"
	"slices"
)

// shape is one alternative of a schema, with $ref, anyOf, oneOf and allOf multiplied out.
// Its subschemas stay as they were written, which is what lets them be recursive.
type shape struct {
	types      types
	constants  []*value // if not nil, the value is one of these
	required   []string
	parts      []*part // the rest, all of which hold
	conditions []*condition

	plain    bool // whether each string is to have just one spelling
	anywhere bool // whether a pattern with no anchor may match a part of a string
}

type keywordMap = map[string]*value

// part is the keywords of one subschema, whose meanings depend on each other, or a rule that a condition leads to.
type part struct {
	schema       *value
	keywords     keywordMap
	namePatterns []*value // the keys of patternProperties

	unmatched    []*value // patterns that a string does not match
	unlike       []string // and what it is not
	member       string   // a property which, if it is there,
	memberSchema *value   // satisfies this
}

// only returns a copy of s with other types.
func (s *shape) only(kinds types) *shape {
	narrowed := *s
	narrowed.types = kinds
	return &narrowed
}

// all returns the values that s has for some keywords.
func (s *shape) all(names ...string) (members []*value) {
	for _, name := range names {
		for _, p := range s.parts {
			if member := p.keywords[name]; member != nil {
				members = append(members, member)
			}
		}
	}
	return members
}

// greatest returns the tightest of a lower bound on a count.
func (s *shape) greatest(name string) (n int32) {
	for _, p := range s.parts {
		n = max(n, count(p.keywords[name], 0))
	}
	return n
}

// smallest returns the tightest of an upper bound on a count.
func (s *shape) smallest(name string) int32 {
	n := int32(unbounded)
	for _, p := range s.parts {
		n = min(n, count(p.keywords[name], unbounded))
	}
	return n
}

const selfDefined = "is defined as itself; a recursive $ref must be inside an object or an array"

// shapesOf returns the alternatives of a subschema. A value satisfies it if it fits any of them.
func (c *compiler) shapesOf(schema *value) []*shape {
	if shapes, ok := c.shapes[schema]; ok || c.err != nil {
		return shapes
	}
	var shapes []*shape
	switch {
	case slices.Contains(c.unfolding, schema):
		c.refuse(schema, selfDefined)
	case len(c.unfolding) == maxNesting:
		c.refuse(schema, "is reached through more than %d links of $ref, anyOf, oneOf and allOf; use fewer", maxNesting)
	case schema.isBoolean(true):
		shapes = []*shape{{types: typeAny}}
	case c.factors[schema] != nil:
		shapes = []*shape{{types: typeAny}}
		for _, factor := range c.factors[schema] {
			shapes = c.intersect(factor, shapes, c.shapesOf(factor))
		}
	case schema.kind == typeObject:
		c.unfolding = append(c.unfolding, schema)
		shapes = c.unfold(schema)
		c.unfolding = c.unfolding[:len(c.unfolding)-1]
	case !schema.isBoolean(false):
		c.refuse(schema, `must be a schema: an object such as {"type": "string"}, true or false`)
	}
	c.shapes[schema] = shapes
	return shapes
}

func (c *compiler) unfold(schema *value) []*shape {
	shapes := []*shape{c.ownShape(schema)}
	if member := schema.members["$ref"]; member != nil {
		target := c.target(member)
		if target == nil {
			c.refuse(member, `is %.100q, which is not in this schema; use a reference such as "#/$defs/Name"`, member.text)
			return nil
		}
		shapes = c.intersect(member, shapes, c.shapesOf(target))
	}
	for _, part := range c.subschemas(schema.members["allOf"]) {
		shapes = c.intersect(part.parent, shapes, c.shapesOf(part))
	}
	for _, member := range []*value{schema.members["anyOf"], schema.members["oneOf"]} {
		if c.counts(member) {
			shapes = c.intersect(member, shapes, c.union(member))
		}
	}
	shapes = c.withUnevaluated(schema, shapes)
	if schema.members["nullable"].isBoolean(true) {
		shapes = append(slices.Clip(shapes), &shape{types: typeNull})
	}
	return shapes
}

// union returns the alternatives of an anyOf or a oneOf.
func (c *compiler) union(member *value) (union []*shape) {
	for i, option := range c.subschemas(member) {
		if len(union) > maxAlternatives {
			break
		}
		shapes := c.shapesOf(option)
		if member.key == "oneOf" && c.spend(len(member.children)/16) {
			others := slices.Delete(slices.Clone(c.opposite(member).children), i, i+1)
			shapes = c.intersect(member, shapes, []*shape{{types: typeAny, conditions: []*condition{c.noneOf(member, others...)}}})
		}
		union = append(union, shapes...)
	}
	return union
}

// withUnevaluated applies unevaluatedProperties and unevaluatedItems to what each shape does not speak of.
// What only a condition speaks of is taken as unevaluated, which is too strict for a schema that must fail.
func (c *compiler) withUnevaluated(schema *value, shapes []*shape) []*shape {
	properties, items := schema.members["unevaluatedProperties"], schema.members["unevaluatedItems"]
	if properties == nil && items == nil || schema.lax {
		return shapes
	}
	var closed []*shape
	for _, s := range shapes {
		p := &part{keywords: keywordMap{}}
		if properties != nil && len(s.all("additionalProperties")) == 0 {
			names, patterns := &value{members: keywordMap{}}, &value{}
			for _, declared := range s.all("properties") {
				for _, property := range declared.children {
					names.members[property.key] = c.anything
				}
			}
			for _, other := range s.parts {
				p.namePatterns = append(p.namePatterns, other.namePatterns...)
			}
			if patterns.children = slices.Repeat([]*value{c.anything}, len(p.namePatterns)); len(patterns.children) > 0 {
				p.keywords["patternProperties"] = patterns
			}
			p.keywords["properties"], p.keywords["additionalProperties"] = names, properties
			c.spend(len(names.members) + len(p.namePatterns))
		}
		if n := s.tupleLength(); items != nil && !s.hasRest() && c.spend(n) {
			if c.draft < draft2020 && len(s.all("prefixItems")) > 0 {
				n = 0
			}
			p.keywords["prefixItems"], p.keywords["items"] = &value{children: slices.Repeat([]*value{c.anything}, n)}, items
		}
		closed = append(closed, c.merge(s, &shape{types: typeAny, parts: []*part{p}}))
	}
	return closed
}

// subschemas returns the list under allOf, anyOf or oneOf, if there is one.
func (c *compiler) subschemas(member *value) []*value {
	if !c.counts(member) {
		return nil
	}
	if member.kind != typeArray || len(member.children) == 0 {
		c.refuse(member, "must be a list of one schema or more")
		return nil
	}
	return member.children
}

// ownShape checks a subschema's keywords, and gathers those that involve no other alternatives.
func (c *compiler) ownShape(schema *value) *shape {
	s, p := &shape{types: typeAny}, &part{schema: schema, keywords: keywordMap{}}
	for _, member := range schema.children {
		keyword, known := keywords[member.key]
		switch {
		case isInert(member), !c.counts(member):
		case slices.Contains(unsupported, member.key), c.draft == draft3 && slices.Contains(onlyInDraft3, member.key):
			c.refuse(member, "is not a supported keyword; remove it")
		case !known:
			c.note("%.40q is not known", member.key)
		case !keyword.accepts(member):
			c.refuse(member, "must be %s", keyword.usage)
		case keyword.about == 0:
		case member.key == "format" && formats[member.text] == "":
			c.note("format %.40q is not checked", member.text)
		case member.key == "type":
			s.types = declaredTypes(member)
		case member.key == "enum":
			s.constants = c.common(s.constants, append([]*value{}, member.children...))
		case member.key == "const":
			s.constants = c.common(s.constants, []*value{member})
		case member.key == "required":
			s.required = textsOf(member.children)
		case member.key == "items" && member.kind == typeArray && schema.members["prefixItems"] != nil:
			c.refuse(member, "must be a schema when there is prefixItems")
		case member.key == "pattern":
			p.keywords[member.key], p.unmatched = splitLookaheads(member)
		default:
			p.keywords[member.key] = member
		}
	}
	if patterns := p.keywords["patternProperties"]; patterns != nil {
		for _, child := range patterns.children {
			p.namePatterns = append(p.namePatterns, &value{kind: typeString, text: child.key, parent: patterns, key: child.key})
		}
	}
	if len(p.keywords) > 0 {
		s.parts = []*part{p}
	}
	s.conditions = c.conditionsOf(schema)
	return s
}

// made returns a schema that is not in the document.
func (c *compiler) made(s *shape) *value {
	schema := &value{}
	c.shapes[schema] = []*shape{s}
	return schema
}

// allOf returns a schema for the values that satisfy each of some others, where nil allows anything.
// The same ones give the same schema, so that recursion comes to an end.
func (c *compiler) allOf(schemas ...*value) *value {
	var factors []*value
	var name []byte
	for _, schema := range schemas {
		if schema.isBoolean(false) {
			return c.nothing
		}
		flat := c.factors[schema]
		if flat == nil && schema != nil && !schema.isBoolean(true) {
			flat = []*value{schema}
		}
		for _, factor := range flat {
			if c.spend(len(factors)) && !slices.Contains(factors, factor) {
				factors = append(factors, factor)
			}
		}
	}
	switch len(factors) {
	case 0:
		return c.anything
	case 1:
		return factors[0]
	}
	for _, factor := range factors {
		name = fmt.Appendf(name, "%p", factor)
	}
	if c.products[string(name)] == nil {
		product := &value{parent: factors[0].parent, key: factors[0].key}
		c.products[string(name)], c.factors[product] = product, factors
	}
	return c.products[string(name)]
}

// intersect returns the alternatives that fit one of as and one of bs.
func (c *compiler) intersect(at *value, as, bs []*shape) []*shape {
	if len(as)*len(bs) > maxAlternatives {
		c.refuse(at, "gives a value more than %d alternatives; use fewer, or an enum", maxAlternatives)
	}
	if !c.spend(len(as) * len(bs)) {
		return nil
	}
	if len(as) == 1 && as[0].types == typeAny && as[0].constants == nil && len(as[0].required)+len(as[0].parts)+len(as[0].conditions) == 0 {
		return bs // the same shapes, and so the same rules: a $ref costs nothing
	}
	var both []*shape
	for _, a := range as {
		for _, b := range bs {
			if a.types&b.types != 0 && c.err == nil {
				both = append(both, c.merge(a, b))
			}
		}
	}
	return both
}

func (c *compiler) merge(a, b *shape) *shape {
	merged := a.only(a.types & b.types)
	merged.constants = c.common(a.constants, b.constants)
	merged.required, merged.parts, merged.conditions = slices.Concat(a.required, b.required), joined(a.parts, b.parts), joined(a.conditions, b.conditions)
	c.spend(len(merged.required) + (len(a.parts)+len(a.conditions))*(1+len(b.parts)+len(b.conditions))/8)
	return merged
}

// joined returns as, and then what is new in bs.
func joined[T comparable](as, bs []T) []T {
	return slices.Concat(as, slices.DeleteFunc(slices.Clone(bs), func(b T) bool { return slices.Contains(as, b) }))
}

// written returns the types that are generated for s. With no "type", keywords show which is meant.
func (s *shape) written() types {
	var implied types
	if s.constants != nil {
		for _, constant := range s.constants {
			implied |= constant.kind
		}
		return s.types & implied
	}
	for _, p := range s.parts {
		for name := range p.keywords {
			implied |= keywords[name].about
		}
	}
	if len(s.required) > 0 {
		implied |= typeObject
	}
	if s.types == typeAny && implied != 0 {
		return implied
	}
	return s.types
}
