package grammar

import (
	"slices"
)

// items returns the schemas that a part has for the first items, and the one for the rest or nil.
func (p *part) items() (tuple []*value, rest *value) {
	first, rest := p.keywords["prefixItems"], p.keywords["items"]
	if rest != nil && rest.kind == typeArray { // how tuples were written before 2020
		first, rest = rest, p.keywords["additionalItems"]
	}
	if first != nil {
		tuple = first.children
	}
	return tuple, rest
}

func (s *shape) hasRest() bool {
	return slices.ContainsFunc(s.parts, func(p *part) bool { _, rest := p.items(); return rest != nil })
}

func (s *shape) tupleLength() (n int) {
	for _, p := range s.parts {
		tuple, _ := p.items()
		n = max(n, len(tuple))
	}
	return n
}

// item returns the schema that s has for the item at an index.
func (c *compiler) item(s *shape, i int) *value {
	var schemas []*value
	for _, p := range s.parts {
		tuple, rest := p.items()
		if i < len(tuple) {
			schemas = append(schemas, tuple[i])
		}
		if i >= len(tuple) || c.draft < draft2020 && p.schema != nil && p.keywords["prefixItems"] != nil {
			schemas = append(schemas, rest)
		}
	}
	return c.allOf(schemas...)
}

// layout is the items of an array: one schema for each of the first, and one for the rest.
type layout struct {
	leading     []*value
	rest        *value
	least, most int32
}

func (c *compiler) array(s *shape) ref {
	n := s.tupleLength()
	l := layout{rest: c.item(s, n), least: s.greatest("minItems"), most: s.smallest("maxItems")}
	for i := range min(n, int(l.most)) {
		l.leading = append(l.leading, c.item(s, i))
	}
	if n > 0 && !s.hasRest() {
		l.most = min(l.most, max(l.least, int32(n))) // more are valid, but were not asked for
	}
	unique := s.all("uniqueItems")
	sought := slices.DeleteFunc(slices.Clone(s.parts), func(p *part) bool { return p.keywords["contains"] == nil })
	if len(sought) == 1 && n+len(unique) == 0 && l.least <= 1 && l.most == unbounded &&
		count(sought[0].keywords["minContains"], 1) == 1 && sought[0].keywords["maxContains"] == nil {
		return c.containing(l.rest, sought[0].keywords["contains"])
	}
	c.leadWith(&l, sought)
	if len(unique) > 0 && l.most > 1 {
		return c.uniqueList(unique[0], l)
	}
	return c.list(l, c.ruleOf, c.call, ungated)
}

func ungated(_, next ref) ref { return next }

// containing takes an array that has a sought item anywhere.
func (c *compiler) containing(item, sought *value) ref {
	before, after := c.placeholder(), c.placeholder()
	c.define(before, c.call(c.ruleOf(c.allOf(item, sought)), after), c.call(c.ruleOf(item), c.comma(before)))
	c.define(after, c.space(c.text("]", finish)), c.comma(c.call(c.ruleOf(item), after)))
	return c.text("[", c.space(before))
}

// leadWith puts first the items that "contains" asks for.
func (c *compiler) leadWith(l *layout, sought []*part) {
	placed := int32(0)
	for _, p := range sought {
		for range count(p.keywords["minContains"], 1) {
			if !c.spend(1) {
				return
			}
			if int(placed) == len(l.leading) {
				l.leading = append(l.leading, l.rest)
			}
			l.leading[placed] = c.allOf(l.leading[placed], p.keywords["contains"])
			placed++
		}
		c.blame(p.keywords["contains"])
	}
	l.least = max(l.least, placed)
	for _, p := range sought {
		most := count(p.keywords["maxContains"], unbounded)
		if most >= l.most {
			continue
		}
		other := c.not(p.keywords["maxContains"], c.opposite(p.keywords["contains"]))
		for len(l.leading) < int(most) && c.spend(1) {
			l.leading = append(l.leading, l.rest)
		}
		for i := int(most); i < len(l.leading); i++ {
			l.leading[i] = c.allOf(l.leading[i], other)
		}
		l.rest = c.allOf(l.rest, other)
	}
}

// list builds an array from the rule of each schema. Take calls such a rule, and gate comes before its comma.
func (c *compiler) list(l layout, ruleOf func(*value) ref, take, gate func(rule, next ref) ref) ref {
	if len(l.leading) == 0 {
		l.leading = []*value{l.rest}
	}
	if l.least > l.most {
		return deadEnd
	}
	l.leading = l.leading[:min(len(l.leading), int(l.most))]
	another := func(rule, next ref) ref { return gate(rule, c.comma(take(rule, next))) }

	closing := c.text("]", finish)
	end, item, n := c.space(closing), ruleOf(l.rest), int32(len(l.leading))
	if l.most != unbounded {
		l.most -= n
	}
	next := c.loop(max(l.least-n, 0), l.most, item, func(again ref) ref { return another(item, again) }, end)
	if n == 0 {
		return c.text("[", next)
	}
	for i := n - 1; i > 0; i-- {
		if next = another(ruleOf(l.leading[i]), next); i >= l.least {
			next = c.either(end, next)
		}
	}
	if next = take(ruleOf(l.leading[0]), next); l.least == 0 {
		next = c.either(closing, next)
	}
	return c.text("[", c.space(next))
}
