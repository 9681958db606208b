package check

import (
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/ref"
)

// A verdict is what the cases have shown of an op. A later one overrules an earlier.
type verdict int

const (
	unproven verdict = iota // each case that has it failed somewhere else
	agrees
	differs
)

func (v verdict) String() string { return [...]string{"not shown", "ok", "**differs**"}[v] }

// Verdicts are by op, and for Multiply by format too.
type Verdicts map[string]verdict

// Record takes the outcome of a case's comparison.
func (all Verdicts) Record(c *Case, err error) {
	difference, _ := errors.AsType[*Difference](err)
	for _, s := range c.sources {
		v, name := unproven, c.kindOf(s)
		if err == nil {
			v = agrees
		} else if difference != nil && difference.Op == c.describe(s) {
			v = differs
		}
		all[name] = max(all[name], v)
	}
}

func (c *Case) kindOf(s source) string {
	op := c.program.Ops[s.op]
	if multiply, ok := op.(*ref.Multiply); ok {
		for _, product := range multiply.Products {
			if product.Out == s.tensor {
				return fmt.Sprint("Multiply ", product.Matrix.Format)
			}
		}
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", op), "*ref.")
}
