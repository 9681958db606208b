package grammar

import (
	"math/big"
	"slices"
)

// condition is what not, if, oneOf and dependencies come to: a value satisfies when and then, or else it
// satisfies otherwise and none of unless.
type condition struct {
	at                    *value // the keyword
	when, then, otherwise *value
	unless                []*value
}

// noneOf is the condition that each of the schemas fails.
func (c *compiler) noneOf(at *value, schemas ...*value) *condition {
	return &condition{at: at, when: c.nothing, then: c.nothing, otherwise: c.anything, unless: schemas}
}

// not returns a schema for the values that fail another.
func (c *compiler) not(at, schema *value) *value {
	switch {
	case schema.isBoolean(true):
		return c.nothing
	case schema.isBoolean(false):
		return c.anything
	case c.negations[schema] == nil:
		c.negations[schema] = c.made(&shape{types: typeAny, conditions: []*condition{c.noneOf(at, schema)}})
	}
	return c.negations[schema]
}

// conditionsOf reads a subschema's not, if and dependencies.
func (c *compiler) conditionsOf(schema *value) (conditions []*condition) {
	branch := func(name string) *value {
		if member := schema.members[name]; member != nil {
			return member
		}
		return c.anything
	}
	for _, member := range schema.children {
		if !c.counts(member) {
			continue
		}
		switch member.key {
		case "not":
			conditions = append(conditions, c.noneOf(member, c.opposite(member)))
		case "if":
			conditions = append(conditions, &condition{member, member, branch("then"), branch("else"), []*value{c.opposite(member)}})
		case "dependencies", "dependentRequired", "dependentSchemas":
			for _, then := range member.children {
				present := c.made(&shape{types: typeObject, required: []string{then.key}})
				if then.kind == typeArray {
					if !isNames(then) {
						c.refuse(then, "must be a list of names")
					}
					then = c.made(&shape{types: typeObject, required: textsOf(then.children)})
				}
				conditions = append(conditions, &condition{member, present, then, c.anything, []*value{present}})
			}
		}
	}
	for _, k := range conditions { // unfolded now, to find a schema that is defined as itself
		for _, branch := range append([]*value{k.when, k.then, k.otherwise}, k.unless...) {
			c.shapesOf(branch)
		}
	}
	return conditions
}

// casesOf returns shapes that have no conditions, and whose values all satisfy the schema.
func (c *compiler) casesOf(schema *value) []*shape {
	cases, ok := c.cases[schema]
	if !ok {
		c.settling = append(c.settling, schema)
		for _, s := range c.shapesOf(schema) {
			if _, ok := c.settled[s]; !ok {
				c.settled[s] = c.settle(s)
			}
			cases = append(cases, c.settled[s]...)
		}
		c.spend(len(cases) / 16)
		c.settling, c.cases[schema] = c.settling[:len(c.settling)-1], cases
	}
	return cases
}

// settle splits a shape into cases, one condition at a time.
func (c *compiler) settle(s *shape) (cases []*shape) {
	if s.constants != nil {
		if kept := c.constantsThat(s, func(constant *value) bool { return c.fits(s, constant, 0) }); kept != nil {
			cases = append(cases, &shape{types: kept.types, constants: kept.constants})
		} else if len(s.conditions) > 0 && len(c.settling) == 1 {
			c.blame(s.conditions[0].at)
		}
		return cases
	}
	if len(s.conditions) == 0 {
		return []*shape{s}
	}
	open := []*shape{s.only(s.written())}
	for len(open) > 0 && len(cases) < maxCases && c.spend(1) {
		next := *open[len(open)-1]
		if open = open[:len(open)-1]; len(next.conditions) == 0 || next.constants != nil {
			cases = append(cases, c.settle(&next)...)
			continue
		}
		k := next.conditions[0]
		next.conditions = next.conditions[1:]
		split := c.intersect(k.at, []*shape{&next}, c.shapesOf(k.otherwise))
		for _, schema := range k.unless {
			for _, other := range c.shapesOf(schema) {
				var rest []*shape
				for _, s := range split {
					if len(rest) < maxCases {
						rest = append(rest, c.without(k.at, s, other)...)
					}
				}
				split = rest
			}
		}
		holds := c.intersect(k.at, c.intersect(k.at, []*shape{&next}, c.shapesOf(k.when)), c.shapesOf(k.then))
		if split = append(split, c.possible(holds)...); len(split) == 0 && len(c.settling) == 1 {
			c.blame(k.at)
		}
		for _, s := range slices.Backward(split) {
			open = append(open, s)
		}
	}
	return cases
}

// constantsThat returns s with those of its constants that pass a test, or nil if none does.
func (c *compiler) constantsThat(s *shape, test func(*value) bool) *shape {
	if !c.spend(len(s.constants) / 4) {
		return nil
	}
	kept := *s
	kept.constants = slices.DeleteFunc(slices.Clone(s.constants), func(constant *value) bool { return !test(constant) })
	switch len(kept.constants) {
	case 0:
		return nil
	case len(s.constants):
		return s
	}
	return &kept
}

// lookahead is how many objects deep the search goes for a reason that a case is impossible. What it misses is
// a dead end of the automaton, which is harmless.
const lookahead = 4

// possible drops the shapes that plainly have no value.
func (c *compiler) possible(shapes []*shape) []*shape {
	return slices.DeleteFunc(slices.Clone(shapes), func(s *shape) bool {
		switch s.types {
		case typeString:
			return s.greatest("minLength") > s.smallest("maxLength")
		case typeArray:
			return s.greatest("minItems") > s.smallest("maxItems")
		case typeObject:
			return slices.ContainsFunc(s.required, func(name string) bool { return c.isEmpty(c.property(s, name)) })
		}
		return false
	})
}

func (c *compiler) isEmpty(schema *value) bool {
	if len(c.settling) > lookahead || slices.Contains(c.settling, schema) {
		return len(c.shapesOf(schema)) == 0
	}
	return len(c.casesOf(schema)) == 0
}

// without returns narrowings of s whose values do not fit other.
func (c *compiler) without(at *value, s, other *shape) (rest []*shape) {
	if !c.spend(1) || c.disjoint(s, other, discriminatorDepth) {
		return []*shape{s}
	}
	listed := func(s *shape) {
		if kept := c.constantsThat(s, func(constant *value) bool { return !c.isOf(other, constant, 0) }); kept != nil {
			rest = append(rest, kept)
		}
	}
	if s.constants != nil {
		listed(s)
		return rest
	}
	shared := s.types & other.types
	if other.constants != nil {
		// There is no rule for avoiding an array or an object, but s may have no room for it anyway.
		other = c.constantsThat(other, func(constant *value) bool { return constant.kind&typeContainer == 0 || c.fits(s, constant, 0) })
		if other == nil {
			return []*shape{s}
		}
		shared &= other.written()
	}
	if s.types != shared {
		rest = append(rest, s.only(s.types&^shared))
	}
	if shared&(typeNull|typeBoolean) != 0 {
		words := s.only(shared & (typeNull | typeBoolean))
		words.constants = []*value{{kind: typeNull, text: "null"}, c.anything, c.nothing}
		listed(words)
	}
	own := *other // what s obeys itself cannot be broken
	own.parts = slices.DeleteFunc(slices.Clone(other.parts), func(p *part) bool {
		return slices.ContainsFunc(s.parts, func(q *part) bool { return p.schema != nil && p.schema.twin == q.schema && p.schema.lax })
	})
	for _, kind := range []types{typeNumber, typeString, typeArray, typeObject} {
		if shared&kind != 0 {
			rest = append(rest, c.breaches(at, s.only(shared&kind), &own)...)
		}
	}
	return rest
}

// breaches returns a narrowing of s, which has one type, for each way to break a rule of other.
func (c *compiler) breaches(at *value, s, other *shape) []*shape {
	var ways []*shape
	add := func(p *part) { ways = append(ways, &shape{types: s.types, parts: []*part{p}}) }
	sizes := func(least, most string) {
		if n := other.greatest(least); n > 0 {
			add(&part{keywords: keywordMap{most: integer(n - 1)}})
		}
		if n := other.smallest(most); n != unbounded {
			add(&part{keywords: keywordMap{least: integer(n + 1)}})
		}
	}
	switch s.types {
	case typeString:
		sizes("minLength", "maxLength")
		for _, pattern := range other.all("pattern") {
			add(&part{unmatched: []*value{pattern}})
		}
		if other.constants != nil {
			add(&part{unlike: textsOf(ofKind(other.constants, typeString))})
		}
	case typeArray:
		sizes("minItems", "maxItems")
		if n := other.tupleLength(); n == 0 && !c.item(other, 0).isBoolean(true) {
			add(&part{keywords: keywordMap{"contains": c.not(at, c.item(other, 0))}})
		} else {
			for i := range min(n, maxCases) {
				tuple := &value{kind: typeArray, children: append(slices.Repeat([]*value{c.anything}, i), c.not(at, c.item(other, i)))}
				add(&part{keywords: keywordMap{"prefixItems": tuple, "items": c.anything, "minItems": integer(int32(i + 1))}})
			}
		}
		for _, p := range other.parts {
			if contains := p.keywords["contains"]; contains != nil && count(p.keywords["minContains"], 1) > 0 {
				add(&part{keywords: keywordMap{"items": c.not(at, contains)}})
			}
		}
	case typeObject:
		var free bool
		if ways, free = c.memberBreaches(at, s, other); free {
			return ways
		}
		sizes("minProperties", "maxProperties")
	default:
		for _, p := range numberBreaches(other) {
			add(p)
		}
	}
	for _, k := range other.conditions {
		for _, schema := range k.unless {
			ways = append(ways, &shape{types: s.types, conditions: []*condition{
				{at, schema, c.not(at, k.then), c.not(at, k.otherwise), []*value{k.when}},
			}})
		}
	}
	found := c.possible(c.intersect(at, []*shape{s}, ways[:min(len(ways), maxAlternatives)]))
	if len(found) == 0 && s.types == typeObject { // the last resort: a member that only other speaks of
		names, _ := other.propertyNames()
		found = c.possible(c.intersect(at, []*shape{s}, c.wrongMembers(at, other, names)))
		return found[:min(len(found), 1)]
	}
	return found
}

// memberBreaches returns the ways for an object to lack a member that other requires, or to have one that it
// forbids. If one of them rules out nothing that would be written, it returns s with just that one.
func (c *compiler) memberBreaches(at *value, s, other *shape) (ways []*shape, free bool) {
	names, required := s.propertyNames()
	c.spend((1 + len(names)) * (1 + len(other.required)) / 16)
	for _, name := range other.required {
		absent := &shape{types: typeObject, parts: []*part{{member: name, memberSchema: c.nothing}}}
		if !slices.Contains(names, name) && !s.isOpen() || c.property(s, name).isBoolean(false) {
			return []*shape{c.merge(s, absent)}, true
		}
		if !required[name] {
			ways = append(ways, absent)
		}
	}
	return append(ways, c.wrongMembers(at, other, names)...), false
}

func (c *compiler) wrongMembers(at *value, other *shape, names []string) (ways []*shape) {
	for _, name := range names {
		if schema := c.property(other, name); !schema.isBoolean(true) && len(ways) < maxAlternatives {
			ways = append(ways, &shape{types: typeObject, required: []string{name}, parts: []*part{{member: name, memberSchema: c.not(at, schema)}}})
		}
	}
	return ways
}

// numberBreaches returns the ranges beyond the bounds of s, and between its constants.
func numberBreaches(s *shape) (ranges []*part) {
	beyond := func(bounds []bound, inclusive, exclusive string) {
		for _, b := range bounds {
			name := exclusive
			if b.exclusive {
				name = inclusive
			}
			ranges = append(ranges, &part{keywords: keywordMap{name: {kind: typeFraction, number: b.at}}})
		}
	}
	beyond(s.bounds("minimum", "exclusiveMinimum"), "maximum", "exclusiveMaximum")
	beyond(s.bounds("maximum", "exclusiveMaximum"), "minimum", "exclusiveMinimum")
	points := slices.DeleteFunc(ofKind(s.constants, typeNumber), func(v *value) bool { return v.number == nil })
	slices.SortFunc(points, func(a, b *value) int { return a.number.Cmp(b.number) })
	gap := keywordMap{}
	for _, point := range points {
		gap["exclusiveMaximum"] = point
		ranges, gap = append(ranges, &part{keywords: gap}), keywordMap{"exclusiveMinimum": point}
	}
	if len(points) > 0 {
		ranges = append(ranges, &part{keywords: gap})
	}
	return ranges
}

func integer(n int32) *value { return &value{kind: typeInteger, number: big.NewRat(int64(n), 1)} }

// discriminatorDepth is how many objects deep a property that tells two shapes apart may lie.
const discriminatorDepth = 3

// disjoint reports whether it is sure that no value fits both shapes.
func (c *compiler) disjoint(a, b *shape, depth int) bool {
	shared := a.types & b.types
	if constants := c.common(a.constants, b.constants); constants != nil {
		c.spend(len(constants))
		return len(ofKind(constants, shared)) == 0
	}
	if shared != typeObject || depth == 0 {
		return shared == 0
	}
	for _, names := range [][]string{a.required, b.required} {
		for _, name := range names {
			if c.excludes(c.property(a, name), c.property(b, name), depth-1) {
				return true
			}
		}
	}
	return false
}

func (c *compiler) excludes(a, b *value, depth int) bool {
	for _, x := range c.shapesOf(a) {
		for _, y := range c.shapesOf(b) {
			if !c.spend(1) || !c.disjoint(x, y, depth) {
				return false
			}
		}
	}
	return true
}
