package accel

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/ref"
)

// knownAnswers remembers the trials that a device has passed or failed.
type knownAnswers struct {
	sync.Mutex
	verdicts map[string]error
}

// answer runs a case within the device's own limits, since those that the user
// set may be too small for it. A tiling that is not zero serves all its products.
func (p *place) answer(ctx context.Context, c *check.Case, tiling single.Tiling) error {
	err := c.Compare(ctx, func(ctx context.Context, w ref.Workload) (ref.Machine, error) {
		m, err := p.Load(ctx, w.Programs(), p.Uncapped())
		if err == nil {
			m.Pin(tiling)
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

// checkArithmetic is the known-answer test on opening a device.
func (p *place) checkArithmetic() error {
	return p.answerOrSimplify(func() error {
		for _, c := range []*check.Case{check.Halves(), check.Quick()} {
			if err := p.answer(context.Background(), c, single.Tiling{}); err != nil {
				return err
			}
		}
		return nil
	})
}

// answerOrSimplify gives a device that fails a test one more try, with its plainest kernels.
func (p *place) answerOrSimplify(test func() error) error {
	err := test()
	if differs(err) && p.Simplify() {
		return test()
	}
	return err
}

// tune chooses how a loaded machine multiplies, among the ways that give known answers.
func (p *place) tune(ctx context.Context, m *single.Machine, programs []*ref.Program, notice func(string, ...any)) error {
	p.answers.Lock()
	defer p.answers.Unlock()
	if p.answers.verdicts == nil {
		p.answers.verdicts = map[string]error{}
	}
	var passedOver error
	err := m.Tune(ctx, programs, func(t single.Trial) error {
		key := fmt.Sprint(t)
		verdict, known := p.answers.verdicts[key]
		if !known {
			verdict = p.answer(ctx, t.Case(), t.Tiling)
		}
		if verdict == nil || differs(verdict) {
			p.answers.verdicts[key] = verdict
		}
		if verdict != nil && passedOver == nil {
			passedOver = fmt.Errorf("%v: %w", t.Tiling, verdict)
		}
		return verdict
	})
	if err != nil {
		return fmt.Errorf("%s cannot be used: %w; use another --device", p.Name, err)
	}
	if passedOver != nil {
		notice("%s takes slower kernels in place of some, such as %v", p.Name, passedOver)
	}
	return nil
}
