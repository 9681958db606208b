package device

import (
	"context"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// verdicts has, for each tier but the oracle, the outcome of its known answers. They run when it is first asked for.
var verdicts = newVerdicts()

func newVerdicts() map[string]func() error {
	all, tiers := map[string]func() error{}, cpu.Tiers()
	for _, tier := range tiers[:len(tiers)-1] {
		all[tier] = sync.OnceValue(func() error { return answer(tier) })
	}
	return all
}

func answer(tier string) error {
	backend, err := cpu.New(tier, 1)
	if err != nil {
		return err
	}
	for _, c := range check.Tier() {
		if err := c.Compare(context.Background(), backend.Load, 1); err != nil {
			return fmt.Errorf("it fails its known answers (%w); please send us `lockstep check --report FILE`", err)
		}
	}
	return nil
}

func (s Settings) verdict(tier string) error {
	if verdict, ok := verdicts[tier]; ok && !s.Unchecked {
		return verdict()
	}
	return nil
}

// openTier opens the named tier, or with no name the fastest that gives its known answers.
func (s Settings) openTier(name string) (ref.Backend, error) {
	if name == "" {
		name = s.bestTier()
	} else if err := s.verdict(name); err != nil {
		return nil, fmt.Errorf("cpu:%s cannot be used: %w; --device cpu takes the fastest tier that works", name, Blame("cpu:"+name, err))
	}
	return cpu.New(name, s.Threads)
}

func (s Settings) bestTier() (tier string) {
	for _, tier = range cpu.Tiers() {
		err := s.verdict(tier)
		if err == nil {
			break
		}
		s.Noticef("cpu:%s is not used: %v", tier, err)
	}
	return tier
}
