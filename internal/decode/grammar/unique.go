package grammar

import "slices"

// The items of a unique array are compared as texts, so they are built plain: each value has one spelling.

func (c *compiler) uniqueList(at *value, l layout) ref {
	if c.plainFor != nil { // a thread has one memory
		l.most = 1
		c.blame(at)
		return c.list(l, c.ruleOf, c.call, ungated)
	}
	for _, schema := range append(slices.Clip(l.leading), l.rest) {
		for _, s := range c.casesOf(schema) {
			names, _ := s.propertyNames()
			switch written := s.written(); {
			case len(l.leading) > 0 && written&typeContainer != 0 && written != typeAny:
				c.refuse(at, "is not supported for arrays or objects beside prefixItems or contains; remove it")
			case written == typeObject && s.constants == nil && len(names) == 0 && s.isOpen():
				c.refuse(at, "is not supported for objects with no properties; list them, or remove it")
			}
		}
	}
	ruleOf := func(schema *value) ref {
		if len(l.leading) > 0 {
			schema = c.allOf(schema, c.scalar)
		}
		return c.ruleFor(wanted{schema, at})
	}
	if l.least > 1 && l.least <= l.most {
		for i, schema := range append(slices.Clip(l.leading), l.rest) {
			if i < int(l.least) {
				c.needDistinct(at, ruleOf(schema), l.least)
			}
		}
	}
	return c.list(l, ruleOf, c.distinct, c.ifUnused)
}

// plainCases respells the constants of some cases, and refuses if two could write one array or object differently.
func (c *compiler) plainCases(cases []*shape) (plain []*shape) {
	var containers []*shape
	for _, s := range cases {
		s = s.only(s.written())
		if s.constants != nil {
			s.constants = c.plainConstants(s.constants)
		}
		if plain = append(plain, s); s.types&typeContainer == 0 {
			continue
		}
		for _, other := range containers {
			if s := s.only(s.types & typeContainer); !c.disjoint(s, other, discriminatorDepth) && !c.writesAlike(s, other) {
				c.refuse(c.plainFor, "is not supported for arrays or objects whose alternatives overlap; "+
					"give them a required property with different constants, or remove it")
			}
		}
		containers = append(containers, s)
	}
	return plain
}

func (c *compiler) plainConstants(constants []*value) []*value {
	if !c.spend(len(constants)) {
		return constants
	}
	plain := ofKind(constants, typeNull|typeBoolean|typeString)
	var others []*value
	for _, constant := range ofKind(constants, typeNumber|typeContainer) {
		if n := constant.number; n != nil {
			places, _ := n.FloatPrec()
			plain = append(plain, &value{kind: constant.kind, text: n.FloatString(places), number: n})
		} else if !slices.ContainsFunc(others, func(other *value) bool { return c.equal(constant, other) }) {
			others = append(others, constant)
		}
	}
	return append(plain, others...)
}

// writesAlike reports whether it is sure that two shapes spell any object that they share in the same way.
func (c *compiler) writesAlike(a, b *shape) bool {
	if !c.spend(1) || a.constants != nil || b.constants != nil || a.types&b.types != typeObject {
		return false
	}
	as, _ := a.propertyNames()
	bs, _ := b.propertyNames()
	c.spend(len(as) * len(bs) / 16)
	if (a.isOpen() || b.isOpen()) && (!slices.Equal(as, bs) || a.isOpen() && b.isOpen() && !slices.Equal(a.parts, b.parts)) {
		return false
	}
	as = slices.DeleteFunc(as, func(name string) bool { return !slices.Contains(bs, name) })
	bs = slices.DeleteFunc(bs, func(name string) bool { return !slices.Contains(as, name) })
	isScalar := func(schema *value) bool {
		return !slices.ContainsFunc(c.shapesOf(schema), func(s *shape) bool { return s.types&typeContainer != 0 })
	}
	return slices.Equal(as, bs) && !slices.ContainsFunc(as, func(name string) bool {
		x, y := c.property(a, name), c.property(b, name)
		return x != y && !isScalar(x) && !isScalar(y)
	})
}
