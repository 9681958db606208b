package engine

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/ref"
)

// grower is the machine as the pool sees it. A lack of memory is one request's trouble, and any other failure is the engine's.
type grower struct{ *Engine }

func (g grower) Grow(p *ref.Program, part ref.Part, count int) error {
	err := g.machine.Grow(p, part, count)
	if err != nil && !errors.Is(err, ref.ErrNoMemory) {
		g.fail(fmt.Errorf("the cache failed on %s: %w", g.device, err))
	}
	return err
}

// refuseForMemory ends a waiting job whose text could not be held even if it ran alone, and reports whether it did.
func (e *Engine) refuseForMemory(j *job) bool {
	err := e.pool.Lacks(len(j.tokens))
	if !errors.Is(err, ref.ErrNoMemory) {
		return false
	}
	j.err = fmt.Errorf("a text of %d tokens does not fit in memory; shorten it, or free some (%w)", len(j.tokens), err)
	e.retire(nil)
	return true
}
