package grammar

import (
	"maps"
	"slices"
)

// shape is one alternative of a schema, with $ref, anyOf, oneOf and allOf multiplied out.
// Its subschemas stay as they were written, which is what lets them be recursive.
type shape struct {
	types     types
	constants []*value // if not nil, the value is one of these
	required  []string
	keywords  map[string]*value // the rest
}

// compiler turns one schema into rules.
type compiler struct {
	*builder
	root      *value
	anything  *value              // the schema true
	shapes    map[*value][]*shape // of each subschema met so far
	unfolding []*value            // the subschemas whose shapes are being worked out
	choices   []*value            // each oneOf, to be checked once its options are known

	schemaRules map[*value]ref
	shapeRules  map[*shape]ref
	unbuilt     []*value
}

// refuse reports a fault at a place in the schema.
func (c *compiler) refuse(at *value, format string, args ...any) {
	if c.err == nil {
		c.failf("%s "+format, append([]any{at.place()}, args...)...)
	}
}

// shapesOf returns the alternatives of a subschema. A value satisfies it if it fits any of them.
func (c *compiler) shapesOf(schema *value) []*shape {
	if shapes, ok := c.shapes[schema]; ok || c.err != nil {
		return shapes
	}
	var shapes []*shape
	switch {
	case slices.Contains(c.unfolding, schema):
		c.refuse(schema, "is defined as itself; a recursive $ref must be inside an object or an array")
	case len(c.unfolding) == maxNesting:
		c.refuse(schema, "is reached through more than %d links of $ref, anyOf, oneOf and allOf; use fewer", maxNesting)
	case schema.isBoolean(true):
		shapes = []*shape{{types: typeAny}}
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
		target := c.root.find(member.text)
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
		if member == nil {
			continue
		}
		var union []*shape
		for _, option := range c.subschemas(member) {
			if len(union) <= maxAlternatives {
				union = append(union, c.shapesOf(option)...)
			}
		}
		if member.key == "oneOf" {
			c.choices = append(c.choices, member)
		}
		shapes = c.intersect(member, shapes, union)
	}
	if schema.members["nullable"].isBoolean(true) {
		shapes = append(slices.Clip(shapes), &shape{types: typeNull})
	}
	return shapes
}

// subschemas returns the list under allOf, anyOf or oneOf, if there is one.
func (c *compiler) subschemas(member *value) []*value {
	if member == nil {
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
	s := &shape{types: typeAny, keywords: map[string]*value{}}
	for _, member := range schema.children {
		keyword, supported := keywords[member.key]
		switch {
		case isInert(member), slices.Contains([]string{"$ref", "allOf", "anyOf", "oneOf", "nullable"}, member.key):
		case member.key == "format" && member.kind == typeString && formats[member.text] == "":
			c.note("format %.40q is not checked", member.text)
		case !supported:
			c.refuse(member, "is not a supported keyword; remove it")
		case !keyword.accepts(member):
			c.refuse(member, "must be %s", keyword.usage)
		case member.key == "type":
			s.types = declaredTypes(member)
		case member.key == "enum":
			s.constants = c.common(s.constants, append([]*value{}, member.children...))
		case member.key == "const":
			s.constants = c.common(s.constants, []*value{member})
		case member.key == "required":
			for _, name := range member.children {
				s.required = append(s.required, name.text)
			}
		default:
			s.keywords[member.key] = member
		}
	}
	return s
}

// intersect returns the alternatives that fit one of as and one of bs.
func (c *compiler) intersect(at *value, as, bs []*shape) []*shape {
	if len(as)*len(bs) > maxAlternatives {
		c.refuse(at, "gives a value more than %d alternatives; use fewer, or an enum", maxAlternatives)
	}
	if !c.spend(len(as) * len(bs)) {
		return nil
	}
	if len(as) == 1 && as[0].types == typeAny && as[0].constants == nil && len(as[0].required)+len(as[0].keywords) == 0 {
		return bs // the same shapes, and so the same rules: a $ref costs nothing
	}
	var both []*shape
	for _, a := range as {
		for _, b := range bs {
			if a.types&b.types != 0 && c.spend(len(a.required)+len(b.required)) {
				both = append(both, c.merge(at, a, b))
			}
		}
	}
	return both
}

// entangled lists groups of keywords whose meaning depends on their being in one schema.
var entangled = [][]string{
	{"properties", "additionalProperties"}, {"items", "prefixItems", "additionalItems"},
	{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"},
	{"minLength"}, {"maxLength"}, {"pattern"}, {"format"}, {"minItems"}, {"maxItems"},
}

func (c *compiler) merge(at *value, a, b *shape) *shape {
	for _, group := range entangled {
		inA := slices.IndexFunc(group, func(name string) bool { return a.keywords[name] != nil })
		inB := slices.IndexFunc(group, func(name string) bool { return b.keywords[name] != nil })
		if inA >= 0 && inB >= 0 {
			c.refuse(at, "combines %q from one schema with %q from another, which is not supported; write them as one",
				group[inA], group[inB])
		}
	}
	merged := &shape{
		types: a.types & b.types, constants: c.common(a.constants, b.constants),
		required: slices.Concat(a.required, b.required), keywords: map[string]*value{},
	}
	maps.Copy(merged.keywords, a.keywords)
	maps.Copy(merged.keywords, b.keywords)
	return merged
}

// common intersects two lists of constants, where nil is no restriction.
func (c *compiler) common(as, bs []*value) []*value {
	if as == nil {
		return bs
	}
	if bs == nil {
		return as
	}
	both := []*value{}
	for _, a := range as {
		if slices.ContainsFunc(bs, func(b *value) bool { return c.equal(a, b) }) {
			both = append(both, a)
		}
		if c.err != nil {
			break
		}
	}
	return both
}

// equal compares as JSON schema does: numbers by value, and objects in any order.
func (c *compiler) equal(a, b *value) bool {
	if !c.spend(1) || a.kind != b.kind || len(a.children) != len(b.children) {
		return false
	}
	if x, y := a.number, b.number; x != nil && y != nil {
		return x.Num().Cmp(y.Num()) == 0 && x.Denom().Cmp(y.Denom()) == 0 // both are in lowest terms
	}
	for i, child := range a.children {
		other := b.children[i]
		if a.kind == typeObject {
			other = b.members[child.key]
		}
		if other == nil || !c.equal(child, other) {
			return false
		}
	}
	return a.text == b.text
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
	for name := range s.keywords {
		implied |= keywords[name].about
	}
	if len(s.required) > 0 {
		implied |= typeObject
	}
	if s.types == typeAny && implied != 0 {
		return implied
	}
	return s.types
}
