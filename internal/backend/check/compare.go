// Package check holds a backend to the oracle on a user's machine, and names the
// first op in which they differ.
//
// It is one of Lockstep's insides, with no compatibility promise.
package check

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/ref"
)

// Case is a program, the batches to run it on, and what the oracle makes of them.
type Case struct {
	Name    string
	program *ref.Program
	batches []ref.Batch

	sources []source       // by output
	want    [][]ref.Values // by batch, then by output
}

// source is the op that writes a tensor.
type source struct {
	op     int
	tensor ref.Tensor
}

// newCase makes an output of every tensor that the program computes. The Output
// ops come last, so they come between nothing that a backend would fuse.
func newCase(name string, p *ref.Program, batches []ref.Batch) *Case {
	c := &Case{Name: name, program: p, batches: batches}
	p.Ops = slices.DeleteFunc(p.Ops, func(op ref.Op) bool { _, ok := op.(*ref.Output); return ok })
	for i, op := range p.Ops {
		if _, given := op.(*ref.Input); given {
			continue
		}
		_, writes := op.Needs().Tensors()
		for _, t := range writes {
			c.sources = append(c.sources, source{i, *t})
			p.Output(*t)
		}
	}
	return c
}

// Difference is the first bit in which a backend departs from the oracle.
type Difference struct {
	Op                      string
	Pass, Rows, Row, Column int
	Got, Want               float32
}

func (d *Difference) Error() string {
	return fmt.Sprintf("%s differs first, in pass %d of %d rows, at row %d and column %d: it gives %#08x (%g), and the oracle %#08x (%g)",
		d.Op, d.Pass, d.Rows, d.Row, d.Column, math.Float32bits(d.Got), d.Got, math.Float32bits(d.Want), d.Want)
}

// Loader loads a workload, as a ref.Backend does.
type Loader func(context.Context, ref.Workload) (ref.Machine, error)

// Compare runs the case on a backend. The error is a *Difference if that runs
// but gives other bits.
func (c *Case) Compare(ctx context.Context, load Loader, threads int) error {
	if err := c.AskOracle(ctx, threads); err != nil {
		return err
	}
	got, err := c.run(ctx, load)
	if err != nil {
		return err
	}
	for pass, outputs := range c.want {
		for i, want := range outputs {
			for at, w := range want.Data {
				if g := got[pass][i].Data[at]; math.Float32bits(g) != math.Float32bits(w) {
					return &Difference{c.describe(c.sources[i]), pass, len(c.batches[pass].Rows), at / want.Width, at % want.Width, g, w}
				}
			}
		}
	}
	return nil
}

// AskOracle works out the answers, unless they are known. Compare does so too, but its error may be the backend's.
func (c *Case) AskOracle(ctx context.Context, threads int) (err error) {
	if c.want == nil {
		c.want, err = c.run(ctx, ref.Scalar{Threads: threads}.Load)
	}
	return err
}

func (c *Case) run(ctx context.Context, load Loader) (results [][]ref.Values, err error) {
	machine, err := load(ctx, ref.Workload{Target: []*ref.Program{c.program}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()
	for _, batch := range c.batches {
		outputs, err := machine.Run(c.program, &batch)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		kept := make([]ref.Values, len(outputs))
		for i, output := range outputs {
			shape := c.program.Shapes[c.sources[i].tensor]
			kept[i] = ref.NewValues(batch.Count(shape), shape.Width)
			for r := range batch.Count(shape) {
				keepRow(kept[i].Row(r), output, r, &batch)
			}
		}
		results = append(results, kept)
	}
	return results, nil
}

// keepRow copies into a row of zeros the columns that a batch asks for.
func keepRow(dst []float32, output ref.Values, r int, b *ref.Batch) {
	switch columns, values := output.Sparse(r); {
	case columns != nil:
		for i, column := range columns {
			if column >= 0 && int(column) < len(dst) { // any other shows as a value that is missing
				dst[column] = values[i]
			}
		}
	case b.Best:
		for _, column := range b.BestColumns(values) {
			dst[column] = values[column]
		}
	default:
		copy(dst, values)
	}
}

func (c *Case) describe(s source) string {
	op := c.program.Ops[s.op]
	name := fmt.Sprintf("op %d, %s", s.op, strings.TrimPrefix(fmt.Sprintf("%T", op), "*ref."))
	needs := op.Needs()
	if needs.Products != nil {
		m := needs.Matrices()[slices.IndexFunc(*needs.Products, func(p ref.Product) bool { return p.Out == s.tensor })]
		name += fmt.Sprintf(" by %s (%v, %d×%d)", m.Name, m.Format, m.Rows, m.Cols)
	}
	if needs.Layer != nil {
		name += fmt.Sprintf(" in layer %d", *needs.Layer)
	}
	return name + ","
}

// Capped puts a soft cap on the products of a case that has not run yet. A limit of zero is none.
func (c *Case) Capped(limit float32) *Case {
	for _, op := range c.program.Ops {
		if products := op.Needs().Products; products != nil {
			for i := range *products {
				(*products)[i].Cap = limit
			}
		}
	}
	return c
}
