package grammar

import (
	"maps"
	"slices"
)

// longestIndent bounds the white space after a newline, so that a weak model cannot stall in it.
const longestIndent = 20

// schema builds the rule for a whole schema. Subschemas wait in a queue rather than on the stack, since
// references can chain them to any depth.
func (b *builder) schema(text []byte) ref {
	if !b.spend(len(text) / 16) {
		return deadEnd
	}
	root, err := parseDocument(text)
	if err != nil {
		b.failf("%w", err)
		return deadEnd
	}
	c := &compiler{
		builder: b, root: root, anything: &value{kind: typeBoolean, text: "true"},
		shapes: map[*value][]*shape{}, schemaRules: map[*value]ref{}, shapeRules: map[*shape]ref{},
	}
	rule := c.ruleOf(root)
	for i := 0; i < len(c.unbuilt) && b.err == nil; i++ {
		var options []ref
		for _, s := range c.shapesOf(c.unbuilt[i]) {
			if _, ok := c.shapeRules[s]; !ok {
				c.shapeRules[s] = c.shape(s)
			}
			options = append(options, c.shapeRules[s])
		}
		b.spend(len(options))
		b.define(c.schemaRules[c.unbuilt[i]], options...)
	}
	for i := 0; i < len(c.choices); i++ {
		c.checkChoice(c.choices[i])
	}
	b.roots = append(b.roots, schemaRoot{rule, b.subject})
	return rule
}

// ruleOf returns the rule for a subschema, which may be yet to be built. No subschema allows anything.
func (c *compiler) ruleOf(schema *value) ref {
	if schema == nil {
		schema = c.anything
	}
	if _, ok := c.schemaRules[schema]; !ok {
		c.schemaRules[schema] = c.placeholder()
		c.unbuilt = append(c.unbuilt, schema)
	}
	return c.schemaRules[schema]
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
		{typeNull, func(*shape) ref { return c.text("null", finish) }},
		{typeBoolean, func(*shape) ref { return c.texts([]string{"true", "false"}, finish) }},
		{typeNumber, c.number}, {typeString, c.string}, {typeArray, c.array}, {typeObject, c.object},
	} {
		if written&form.of != 0 {
			options = append(options, form.build(s))
		}
	}
	return c.either(options...)
}

func (c *compiler) constants(s *shape) ref {
	written := s.written()
	for _, name := range slices.Sorted(maps.Keys(s.keywords)) {
		if keywords[name].about&written != 0 {
			c.refuse(s.keywords[name], "is not supported together with enum or const; remove it")
		}
	}
	var texts []string
	for _, constant := range s.constants {
		lacks := func(name string) bool { return !c.spend(1) || constant.members[name] == nil }
		if constant.kind&written != 0 && (constant.kind != typeObject || !slices.ContainsFunc(s.required, lacks)) {
			texts = append(texts, string(constant.spell(nil)))
			c.spend(len(texts[len(texts)-1]) / 16)
		}
	}
	return c.texts(texts, finish)
}

// space takes nothing, one space, or a newline and an indent.
func (b *builder) space(next ref) ref {
	return b.call(b.rule("space", func() ref {
		indent := finish
		for range longestIndent {
			indent = b.either(finish, b.oneOf(" \t", indent))
		}
		return b.either(finish, b.text(" ", finish), b.text("\n", indent))
	}), next)
}

func (b *builder) comma(next ref) ref { return b.text(",", b.space(next)) }

func (c *compiler) array(s *shape) ref {
	least, most := count(s.keywords["minItems"], 0), count(s.keywords["maxItems"], unbounded)
	tuple, rest := s.keywords["prefixItems"], s.keywords["items"]
	if rest != nil && rest.kind == typeArray { // how tuples were written before 2020
		if tuple != nil {
			c.refuse(rest, "must be a schema when there is prefixItems")
		}
		tuple, rest = rest, s.keywords["additionalItems"]
	}
	leading := []*value{rest}
	if tuple != nil && len(tuple.children) > 0 {
		if leading = tuple.children; rest == nil {
			most = min(most, max(least, int32(len(leading)))) // more are valid, but were not asked for
		}
	}
	leading = leading[:min(len(leading), int(most))]

	closing := c.text("]", finish)
	end, item, n := c.space(closing), c.ruleOf(rest), int32(len(leading))
	if most != unbounded {
		most -= n
	}
	next := c.loop(max(least-n, 0), most, item, func(again ref) ref { return c.comma(c.call(item, again)) }, end)
	if n == 0 {
		return c.text("[", next)
	}
	for i := n - 1; i > 0; i-- {
		if next = c.comma(c.call(c.ruleOf(leading[i]), next)); i >= least {
			next = c.either(end, next)
		}
	}
	if next = c.call(c.ruleOf(leading[0]), next); least == 0 {
		next = c.either(closing, next)
	}
	return c.text("[", c.space(next))
}

// property returns the schema that s has for the property of that name.
func (c *compiler) property(s *shape, name string) *value {
	if properties := s.keywords["properties"]; properties != nil && properties.members[name] != nil {
		return properties.members[name]
	}
	if additional := s.keywords["additionalProperties"]; additional != nil {
		return additional
	}
	return c.anything
}

// propertyNames lists the declared properties in order, then the others that are required.
func (s *shape) propertyNames() (names []string, required map[string]bool) {
	required = map[string]bool{}
	var declared map[string]*value
	if properties := s.keywords["properties"]; properties != nil {
		declared = properties.members
		for _, property := range properties.children {
			names = append(names, property.key)
		}
	}
	for _, name := range s.required {
		if declared[name] == nil && !required[name] {
			names = append(names, name)
		}
		required[name] = true
	}
	return names, required
}

// object writes the named properties in order. Others follow only if additionalProperties invites
// them, or if "properties" is absent.
func (c *compiler) object(s *shape) ref {
	names, required := s.propertyNames()
	if len(names) > maxProperties {
		c.failf("an object has %d properties, and the limit is %d; split it", len(names), maxProperties)
		return deadEnd
	}
	colon := func(schema *value, next ref) ref {
		next = c.call(c.ruleOf(schema), next)
		return c.text(":", c.either(next, c.text(" ", next)))
	}
	closing := c.text("}", finish)
	end := c.space(closing)

	// Working backwards: member takes one of the members that may come next, and all after it.
	member, mayClose := deadEnd, true
	additional := s.keywords["additionalProperties"]
	if !additional.isBoolean(false) && (additional != nil || s.keywords["properties"] == nil) {
		again := c.placeholder()
		member = c.call(c.otherName(names), colon(additional, again))
		c.define(again, end, c.comma(member))
	}
	for _, name := range slices.Backward(names) {
		after := c.comma(member)
		if mayClose {
			after = c.either(end, after)
		}
		this := c.text(quote(name), colon(c.property(s, name), after))
		if required[name] {
			member, mayClose = this, false
		} else {
			member = c.either(this, member)
		}
	}
	if mayClose {
		member = c.either(closing, member)
	}
	return c.text("{", c.space(member))
}
