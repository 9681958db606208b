package grammar

import "slices"

// discriminatorDepth is how many objects deep a property that tells two options apart may lie.
const discriminatorDepth = 3

// checkChoice refuses a oneOf unless it can be treated as anyOf, because no value satisfies two options.
func (c *compiler) checkChoice(oneOf *value) {
	beside := c.ownShape(oneOf.parent) // what it says holds for every option
	for i, a := range oneOf.children {
		for j, b := range oneOf.children {
			if c.err != nil {
				return
			}
			if i != j && !c.excludes(a, b, beside, discriminatorDepth) {
				c.refuse(oneOf, "has options %d and %d that one value may both satisfy; use anyOf, "+
					"or give them different types or a required property with different constants", min(i, j), max(i, j))
			}
		}
	}
}

// excludes reports whether it is sure that no value of the given shape satisfies both schemas.
func (c *compiler) excludes(a, b *value, within *shape, depth int) bool {
	c.spend(1)
	for _, x := range c.shapesOf(a) {
		for _, y := range c.shapesOf(b) {
			if !c.spend(1) || !c.disjoint(x, y, within, depth) {
				return false
			}
		}
	}
	return true
}

func (c *compiler) disjoint(a, b *shape, within *shape, depth int) bool {
	shared := a.types & b.types & within.types
	if constants := c.common(a.constants, b.constants); constants != nil {
		c.spend(len(constants))
		return !slices.ContainsFunc(constants, func(constant *value) bool { return constant.kind&shared != 0 })
	}
	if shared != typeObject || depth == 0 {
		return shared == 0
	}
	for _, names := range [][]string{within.required, a.required, b.required} {
		for _, name := range names {
			if c.excludes(c.property(a, name), c.property(b, name), &shape{types: typeAny}, depth-1) {
				return true
			}
		}
	}
	return false
}
