package accel

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/ref"
)

// knownAnswers remembers the trials that a device has passed or failed.
type knownAnswers struct {
	sync.Mutex
	verdicts map[string]error
}

// answer runs a case within the device's own limits on memory, since those that the
// user set may be too small for it. A tiling that is not zero serves all its products.
func (p *place) answer(ctx context.Context, c *check.Case, tiling single.Tiling, pretence single.Pretence) error {
	limits := p.Uncapped()
	limits.GroupSize, limits.LocalMemory = p.Info.Limits.GroupSize, p.Info.Limits.LocalMemory
	err := c.Compare(ctx, func(ctx context.Context, w ref.Workload) (ref.Machine, error) {
		m, err := p.Load(ctx, w.Programs(), limits)
		if err == nil {
			m.Pin(tiling)
			m.Pretend(pretence)
		}
		return m, err
	}, 1)
	if differs(err) {
		return fmt.Errorf("it does not round as the oracle does (%w); please report that, with the output of `lockstep check`", err)
	}
	return err
}

func differs(err error) bool {
	_, ok := errors.AsType[*check.Difference](err)
	return ok
}

// hopeless reports whether other kernels would do no better.
func hopeless(ctx context.Context, err error) bool {
	return errors.Is(err, driver.ErrLost) || errors.Is(err, driver.ErrOutOfMemory) || ctx.Err() != nil
}

// checkArithmetic is the known-answer test on opening a device.
func (p *place) checkArithmetic() error {
	ctx := context.Background()
	answer := func(c *check.Case) error { return p.answer(ctx, c, single.Tiling{}, single.Pretence{}) }
	halves, quick := check.Halves(), check.Quick()
	return p.answerOrSimplify(ctx, func() error {
		err := answer(halves)
		if differs(err) {
			p.DistrustHalves()
			err = answer(halves)
		}
		if err != nil {
			return err
		}
		return answer(quick)
	})
}

// checkVariants tests the variants that programs will get of the kernels that do
// not multiply. A software driver gets none but those that it met on opening.
func (p *place) checkVariants(ctx context.Context, programs []*ref.Program) error {
	if p.Info.Kind == driver.Software {
		return nil
	}
	c := check.Miniature(programs)
	if c == nil {
		return nil
	}
	for _, pretence := range single.Pretences {
		if err := p.answer(ctx, c, single.Tiling{}, pretence); err != nil {
			return err
		}
	}
	return p.answer(ctx, check.Best(), single.Tiling{}, single.Pretence{})
}

// answerOrSimplify gives a device that fails a test, or cannot compile for it, one more try, with its plainest kernels.
func (p *place) answerOrSimplify(ctx context.Context, test func() error) error {
	err := test()
	if err != nil && !hopeless(ctx, err) && p.Simplify() {
		clear(p.answers.verdicts) // they were for other code
		first := err
		if err = test(); err == nil {
			p.notice("%s takes its plainest kernels, since with others %v", p.Name, first)
		}
	}
	return err
}

// tune chooses how a loaded machine multiplies, among the ways that give known answers.
func (p *place) tune(ctx context.Context, m *single.Machine, programs []*ref.Program) error {
	p.answers.Lock()
	defer p.answers.Unlock()
	if p.answers.verdicts == nil {
		p.answers.verdicts = map[string]error{}
	}
	var passedOver error
	try := func(t single.Trial) error {
		key := fmt.Sprint(t)
		verdict, known := p.answers.verdicts[key]
		if !known {
			verdict = p.answer(ctx, t.Case(), t.Tiling, single.Pretence{})
		}
		if verdict == nil || differs(verdict) {
			p.answers.verdicts[key] = verdict
		}
		if verdict != nil && passedOver == nil {
			passedOver = fmt.Errorf("%v: %w", t.Tiling, verdict)
		}
		return verdict
	}
	err := p.answerOrSimplify(ctx, func() error {
		passedOver = nil
		if err := p.checkVariants(ctx, programs); err != nil {
			return err
		}
		return m.Tune(ctx, programs, try)
	})
	if err != nil {
		return fmt.Errorf("%s cannot be used: %w; use another --device", p.Name, err)
	}
	if passedOver != nil {
		p.notice("%s takes slower kernels in place of some, such as %v", p.Name, passedOver)
	}
	return nil
}
