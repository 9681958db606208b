package grammar

import (
	"slices"
	"unicode/utf8"
)

func (c *compiler) constants(s *shape) ref {
	if c.spelling != (spelling{}) {
		return c.spelledConstants(s.constants, finish)
	}
	var texts []string
	for _, constant := range s.constants {
		texts = append(texts, string(constant.spell(nil)))
		c.spend(len(texts[len(texts)-1]) / 16)
	}
	return c.texts(texts, finish)
}

// admits reports whether a constant, or the name of a property, satisfies a subschema.
func (c *compiler) admits(schema, v *value, depth int) bool {
	if depth > 2*maxNesting {
		c.refuse(schema, selfDefined)
	}
	return c.err == nil && slices.ContainsFunc(c.shapesOf(schema), func(s *shape) bool { return c.isOf(s, v, depth+1) })
}

func (c *compiler) isOf(s *shape, v *value, depth int) bool {
	return c.spend(1) && len(c.common([]*value{v}, s.constants)) > 0 && c.fits(s, v, depth)
}

// fits reports whether v obeys all of s but its constants.
func (c *compiler) fits(s *shape, v *value, depth int) bool {
	if !c.spend(len(s.parts)+len(s.conditions)) || s.types&v.kind == 0 {
		return false
	}
	admitted := func(schema *value) bool { return c.admits(schema, v, depth) }
	for _, k := range s.conditions {
		holds := admitted(k.when) && admitted(k.then)
		if !holds && (!admitted(k.otherwise) || slices.ContainsFunc(k.unless, admitted)) {
			return false
		}
	}
	switch v.kind {
	case typeInteger, typeFraction:
		return c.spend(8*len(s.parts)) && s.fitsNumber(v.number)
	case typeString:
		return c.fitsString(s, v.text)
	case typeArray:
		return c.fitsArray(s, v.children, depth)
	case typeObject:
		return s.fitsSize("minProperties", "maxProperties", len(v.children)) &&
			!slices.ContainsFunc(s.required, func(name string) bool { return !c.spend(1) || v.members[name] == nil }) &&
			!slices.ContainsFunc(v.children, func(member *value) bool { return !c.admits(c.property(s, member.key), member, depth) })
	}
	return true
}

func (s *shape) fitsSize(least, most string, n int) bool {
	return int(s.greatest(least)) <= n && n <= int(s.smallest(most))
}

func (c *compiler) fitsString(s *shape, text string) bool {
	if len(s.parts) == 0 || !c.spend(len(text)/256) {
		return true
	}
	matches := func(source *value) bool { return c.matches(source, text) }
	for _, p := range s.parts {
		if !c.spend(len(p.unlike)/16) || slices.Contains(p.unlike, text) || slices.ContainsFunc(p.unmatched, matches) {
			return false
		}
	}
	return s.fitsSize("minLength", "maxLength", utf8.RuneCountInString(text)) &&
		!slices.ContainsFunc(s.all("pattern", "format"), func(source *value) bool { return !matches(source) })
}

func (c *compiler) fitsArray(s *shape, items []*value, depth int) bool {
	unique := len(s.all("uniqueItems")) > 0
	for i, item := range items {
		if !c.admits(c.item(s, i), item, depth) || unique && len(c.common(items[i:i+1], items[:i])) > 0 {
			return false
		}
	}
	for _, p := range s.parts {
		if contains := p.keywords["contains"]; contains != nil {
			n := int32(len(slices.DeleteFunc(slices.Clone(items), func(item *value) bool { return !c.admits(contains, item, depth) })))
			if n < count(p.keywords["minContains"], 1) || n > count(p.keywords["maxContains"], unbounded) {
				return false
			}
		}
	}
	return s.fitsSize("minItems", "maxItems", len(items))
}

func ofKind(values []*value, kinds types) []*value {
	return slices.DeleteFunc(slices.Clone(values), func(v *value) bool { return v.kind&kinds == 0 })
}

func textsOf(values []*value) (texts []string) {
	for _, v := range values {
		texts = append(texts, v.text)
	}
	return texts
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
