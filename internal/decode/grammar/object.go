package grammar

import "slices"

// property returns the schema that s has for the property of that name.
func (c *compiler) property(s *shape, name string) *value {
	var schemas []*value
	for _, p := range s.parts {
		if names := p.keywords["propertyNames"]; names != nil && !c.admits(names, &value{kind: typeString, text: name}, 0) {
			return c.nothing
		}
		var declared *value
		if properties := p.keywords["properties"]; properties != nil {
			declared = properties.members[name]
		}
		schemas = append(schemas, p.memberSchemas(declared, func(pattern *value) bool { return c.matches(pattern, name) })...)
		if p.member == name {
			schemas = append(schemas, p.memberSchema)
		}
	}
	return c.allOf(schemas...)
}

// memberSchemas returns what a part asks of a member, given its entry in "properties" and the patterns that it matches.
func (p *part) memberSchemas(declared *value, matches func(pattern *value) bool) (schemas []*value) {
	if declared != nil {
		schemas = append(schemas, declared)
	}
	for i, pattern := range p.namePatterns {
		if matches(pattern) {
			schemas = append(schemas, p.keywords["patternProperties"].children[i])
		}
	}
	if len(schemas) == 0 {
		schemas = append(schemas, p.keywords["additionalProperties"])
	}
	return schemas
}

// propertyNames lists the declared properties in order, then the others that are required or spoken of.
func (s *shape) propertyNames() (names []string, required map[string]bool) {
	required = map[string]bool{}
	add := func(name string, needed bool) {
		was, known := required[name]
		if required[name] = was || needed; !known {
			names = append(names, name)
		}
	}
	for _, properties := range s.all("properties") {
		for _, property := range properties.children {
			add(property.key, false)
		}
	}
	for _, name := range s.required {
		add(name, true)
	}
	for _, p := range s.parts {
		if p.memberSchema != nil {
			add(p.member, false)
		}
	}
	return names, required
}

// isOpen reports whether members that s does not name may be written.
func (s *shape) isOpen() bool { return s.invitesAnyName() || len(s.all("patternProperties")) > 0 }

func (s *shape) invitesAnyName() bool {
	additional := s.all("additionalProperties")
	if slices.ContainsFunc(additional, func(schema *value) bool { return !schema.isBoolean(false) }) {
		return true
	}
	declared := 0
	for _, properties := range s.all("properties") {
		declared = max(declared, len(properties.children))
	}
	return len(additional) == 0 && (len(s.all("properties", "patternProperties")) == 0 ||
		len(s.all("patternProperties")) == 0 && int(s.greatest("minProperties")) > declared)
}

// family is members whose names are not listed, and that have one schema.
type family struct {
	name   ref
	schema *value
}

// fewPatterns is how many patternProperties there may be for a name to be allowed to match several.
const fewPatterns = 3

// families sorts the names that are not listed by the patterns that they match.
func (c *compiler) families(s *shape, listed []string) (families []family) {
	var patterns []*value
	for _, p := range s.parts {
		for _, pattern := range p.namePatterns {
			if c.spend(len(patterns)/16) && !slices.Contains(textsOf(patterns), pattern.text) {
				patterns = append(patterns, pattern)
			}
		}
	}
	var groups [][]*value
	if s.invitesAnyName() {
		groups = append(groups, nil)
	}
	for _, pattern := range patterns {
		for _, group := range groups {
			if len(group) > 0 && len(patterns) <= fewPatterns {
				groups = append(groups, append(slices.Clip(group), pattern))
			}
		}
		groups = append(groups, []*value{pattern})
	}
	for _, group := range groups {
		matches := func(pattern *value) bool { return slices.Contains(textsOf(group), pattern.text) }
		var schemas []*value
		for _, p := range s.parts {
			schemas = append(schemas, p.memberSchemas(nil, matches)...)
		}
		schema := c.allOf(schemas...)
		if schema.isBoolean(false) || !c.spend(len(patterns)) {
			continue
		}
		names := &shape{types: typeString, anywhere: true, parts: []*part{{unlike: listed, unmatched: slices.DeleteFunc(slices.Clone(patterns), matches)}}}
		for _, pattern := range group {
			names.parts = append(names.parts, &part{keywords: keywordMap{"pattern": pattern}})
		}
		families = append(families, family{c.nameRule(s, names, listed), schema})
	}
	return families
}

func (c *compiler) nameRule(s, names *shape, listed []string) ref {
	names.plain = s.needsDistinctNames()
	rules := s.all("propertyNames")
	if len(rules)+len(s.all("patternProperties")) == 0 && !names.plain && c.plainFor == nil && !c.spelling.key {
		return c.otherName(listed)
	}
	var options []ref
	for _, rule := range c.casesOf(c.allOf(rules...)) {
		if rule.constants == nil && rule.types&typeString != 0 {
			options = append(options, c.string(c.merge(names, rule)))
		}
	}
	return c.either(options...)
}

// needsDistinctNames reports whether a name that is written twice could leave an object too few members.
func (s *shape) needsDistinctNames() bool {
	return int(s.greatest("minProperties")) > 1+len(slices.Compact(slices.Sorted(slices.Values(s.required))))
}

func (c *compiler) object(s *shape) ref { return c.members(s, false) }

// members writes the named properties in order, and then any others that are invited: in braces, or in the notation.
func (c *compiler) members(s *shape, inNotation bool) ref {
	names, required := s.propertyNames()
	if rules := s.all("propertyNames"); len(rules) > 0 && s.isOpen() {
		for _, rule := range c.casesOf(c.allOf(rules...)) {
			for _, name := range textsOf(ofKind(rule.constants, typeString)) {
				if _, known := required[name]; !known {
					names, required[name] = append(names, name), false
				}
			}
		}
	}
	if len(names) > maxProperties {
		c.failf("an object has %d properties, and the limit is %d; split it", len(names), maxProperties)
		return deadEnd
	}
	m := memberList{
		compiler: c, names: names, required: required, inNotation: inNotation,
		least: s.greatest("minProperties"), most: s.smallest("maxProperties"), built: map[memberPlace]ref{},
	}
	if outer := c.spelling; !inNotation || !c.notation.NamedOnly {
		if inNotation || outer.marked() {
			c.spelling = bareKey
		}
		m.families, c.spelling = c.families(s, names), outer
	}
	for i, name := range names {
		if m.schemas = append(m.schemas, c.property(s, name)); required[name] {
			m.optionalFrom = i + 1
		}
	}
	if len(m.families) == 0 && int(m.most) >= len(names) {
		m.most = unbounded
	}
	if m.most != unbounded {
		m.most = min(m.most, max(m.least, maxProperties))
	}
	if len(m.families) > 0 && s.needsDistinctNames() && c.plainFor == nil {
		m.families, m.distinctNames = m.families[:1], true
		c.needDistinct(s.all("minProperties")[0], m.families[0].name, m.least)
	}
	closing := finish
	if m.end = finish; !inNotation {
		closing = c.text("}", finish)
		m.end = c.space(closing)
	}
	first := m.from(memberPlace{})
	for i := 0; i < len(m.unbuilt) && c.err == nil; i++ {
		c.define(m.built[m.unbuilt[i]], m.options(m.unbuilt[i])...)
	}
	if m.mayClose(memberPlace{}) {
		first = c.either(closing, first)
	}
	if inNotation {
		return first
	}
	return c.text("{", c.space(first))
}

// memberList builds the members of an object, and counts them if it must.
type memberList struct {
	*compiler
	names         []string
	schemas       []*value
	required      map[string]bool
	optionalFrom  int // the index after that of the last required name
	families      []family
	distinctNames bool
	inNotation    bool
	least, most   int32
	end           ref
	built         map[memberPlace]ref
	unbuilt       []memberPlace
}

type memberPlace struct {
	index   int   // of the first name that may still come
	written int32 // which stops growing once it no longer matters
}

func (m *memberList) mayClose(place memberPlace) bool {
	return place.index >= m.optionalFrom && place.written >= m.least
}

// from takes one of the members that may come next, and all after it.
func (m *memberList) from(place memberPlace) ref {
	if place.written >= m.most {
		return deadEnd
	}
	if _, ok := m.built[place]; !ok {
		m.built[place] = m.placeholder()
		m.unbuilt = append(m.unbuilt, place)
	}
	return m.built[place]
}

func (m *memberList) options(place memberPlace) (options []ref) {
	next := memberPlace{min(place.index+1, len(m.names)), place.written}
	if m.most != unbounded || place.written < m.least {
		next.written++
	}
	comma := m.comma
	if m.inNotation {
		comma = m.between
	}
	after := comma(m.from(next))
	if m.distinctNames && place.index == len(m.names) {
		after = m.ifUnused(m.families[0].name, after)
	} else if m.plainFor != nil && place.index == len(m.names) {
		after = deadEnd // two could come in either order
	}
	if m.mayClose(next) {
		after = m.either(m.end, after)
	}
	if place.index < len(m.names) {
		name := m.names[place.index]
		if options = append(options, m.listed(name, m.schemas[place.index], after)); !m.required[name] {
			options = append(options, m.from(memberPlace{next.index, place.written}))
		}
		return options
	}
	take := m.call
	if m.distinctNames {
		take = m.distinct
	}
	for _, f := range m.families {
		if m.inNotation {
			options = append(options, Literal(m.notation.BeforeKey).build(m.builder, take(f.name, m.memberValue("", f.schema, after))))
		} else {
			options = append(options, take(f.name, m.colon(m.call(m.ruleOf(f.schema), after))))
		}
	}
	return options
}

func (m *memberList) listed(name string, schema *value, next ref) ref {
	if m.inNotation {
		return m.namedMember(name, schema, next)
	}
	return m.key(name, m.colon(m.call(m.ruleOf(schema), next)))
}
