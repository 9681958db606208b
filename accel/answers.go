package accel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// knownAnswers remembers the products that a device has got right.
type knownAnswers struct {
	sync.Mutex
	passed map[string]bool
}

// answer runs a case within the device's own limits, since those that the user
// set may be too small for it.
func (p *place) answer(ctx context.Context, c *check.Case) error {
	err := c.Compare(ctx, func(ctx context.Context, w ref.Workload) (ref.Machine, error) {
		return p.Load(ctx, w.Programs(), p.Uncapped())
	}, 1)
	if _, differs := errors.AsType[*check.Difference](err); differs {
		return fmt.Errorf("it does not round as the oracle does (%w); please report that, with the output of `lockstep check`", err)
	}
	return err
}

// checkArithmetic is the known-answer test on opening a device.
func (p *place) checkArithmetic() error { return p.answer(context.Background(), check.Quick()) }

// checkProducts tests each kernel that the programs will multiply with. That
// compiles them too, which would otherwise slow a pass that the engine times.
func (p *place) checkProducts(ctx context.Context, programs []*ref.Program) error {
	p.answers.Lock()
	defer p.answers.Unlock()
	for _, program := range programs {
		for _, op := range program.Ops {
			multiply, ok := op.(*ref.Multiply)
			if !ok {
				continue
			}
			var formats []quant.Format
			for _, product := range multiply.Products {
				formats = append(formats, product.Matrix.Format)
			}
			slices.Sort(formats)
			formats = slices.Compact(formats)
			// Two spans, the second as short as the matrix's last.
			cols := program.Shapes[multiply.X].Width
			cols = min(cols, ref.MatrixSpan+(cols-1)%ref.MatrixSpan+1)
			var rows []int
			for _, count := range single.TileRows {
				rows = slices.Compact(append(rows, min(count, max(program.MaxRows, 1))))
			}
			key := fmt.Sprint(formats, cols%ref.MatrixSpan == 0, rows)
			if p.answers.passed[key] {
				continue
			}
			if err := p.answer(ctx, check.Product(formats, cols, rows)); err != nil {
				return fmt.Errorf("%s cannot be used: %w; use another --device", p.Name, err)
			}
			if p.answers.passed == nil {
				p.answers.passed = map[string]bool{}
			}
			p.answers.passed[key] = true
		}
	}
	return nil
}
