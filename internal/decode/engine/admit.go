package engine

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// admit starts waiting jobs. Only a short job goes past an older one for which there is no room.
func (e *Engine) admit() {
	var stuck *job
	for j := e.nextInLine(); j != nil; j = e.nextInLine() {
		if stuck != nil && stuck.serial < j.serial && !stuck.Owner.yieldsTo(j.Owner) || e.beingRead(j.Scope, j.shareable()) {
			j.Owner.skipped = e.turn
		} else if !e.refuseForMemory(j) && !e.startOrDisplace(j) {
			if j.Owner.skipped = e.turn; stuck == nil || j.serial < stuck.serial {
				stuck = j
			}
		}
	}
}

// nextInLine is the oldest waiting job of the owners that run the fewest.
func (e *Engine) nextInLine() (next *job) {
	for _, j := range e.waiting {
		if j.Owner.skipped != e.turn && (next == nil || j.Owner.running < next.Owner.running) {
			next = j
		}
	}
	return next
}

// startOrDisplace starts a job, if need be in the place of others.
func (e *Engine) startOrDisplace(j *job) bool {
	for displaced := false; !e.start(j); displaced = true {
		other := e.displaceable(j)
		if other == nil {
			if displaced { // in vain, so they get back in and are left alone for a while
				j.holdsOffUntil = e.turn + brief
			}
			return false
		}
		e.requeue(other)
	}
	return true
}

// overdue reports whether a waiting job is the oldest of all, and has given way for long enough.
// It then displaces any other. The cache holds a whole context, so it always gets on.
func (e *Engine) overdue(j *job) bool {
	return j == e.waiting[0] && (len(e.running) == 0 || j.serial < e.running[0].serial) && e.turn-j.waitsSince >= brief
}

// displaceable returns a running job that should make room for one that waits, or nil.
func (e *Engine) displaceable(j *job) *job {
	overdue := e.overdue(j)
	return e.leastEntitled(func(other *job) bool {
		switch {
		case overdue:
			return true
		case e.turn < j.holdsOffUntil:
			return false
		}
		return other.Owner.running > j.Owner.running+1 ||
			j.Owner.running == 0 && other.Owner.yieldsTo(j.Owner) && other.sequence.Len() >= other.staysUntil
	})
}

// leastEntitled is the youngest job of the owners that run the most, among those that pass a test.
func (e *Engine) leastEntitled(test func(*job) bool) (least *job) {
	for _, j := range e.running {
		if test(j) && (least == nil || j.Owner.running >= least.Owner.running) {
			least = j
		}
	}
	return least
}

// start runs a job if there is a slot, and the cache has room for its text and a page for each running job to grow into.
func (e *Engine) start(j *job) bool {
	if len(e.running) >= min(e.config.Parallel, e.program.MaxGathered) {
		return false
	}
	if j.sequence = e.pool.Open(j.Scope, j.tokens[:e.resumeAt(j)], len(j.tokens), len(e.running)); j.sequence == nil {
		return false
	}
	j.sequence.Mark(e.pool.Seen(j.Scope, j.shareable()))
	if length := j.sequence.Len(); j.tree == nil {
		e.begin(j)
	} else { // it gains at least as much as it has lost, before it is displaced again
		j.staysUntil = max(j.reached, length) + max(j.reached-length, brief)
	}
	j.Owner.running++
	e.waiting, e.running = without(e.waiting, j), with(e.running, j)
	return true
}

func (e *Engine) begin(j *job) {
	j.tree = e.controller.Begin(draft.Request{
		Settings: j.speculation(e.config.Speculation), Sampler: j.sampler, Greedy: j.Sampling.Temperature == 0,
		Scope: j.Scope, Prompt: len(j.Prompt), Recipe: j.recipe, Prediction: j.Prediction,
	})
	j.tree.Abandoned = func() bool { return j.ctx.Err() != nil || e.Health() != nil }
	j.state = j.sampler.Meter(&j.meter, j.state)
	j.tree.Lend = func(b *ref.Batch) (int32, error) { return e.lend(j, b) }
	j.started, j.stats.CachedTokens = e.config.Now(), j.sequence.Len()
}

// requeue has a running job wait. It will read again whatever the cache has lost of its text by then.
func (e *Engine) requeue(j *job) {
	e.suspend(j)
	e.running = without(e.running, j)
	e.enqueue(j)
}

func (e *Engine) enqueue(j *job) { e.waiting, j.waitsSince = with(e.waiting, j), e.turn }

// with adds a job to a list that is in order of arrival.
func with(jobs []*job, j *job) []*job {
	i, _ := slices.BinarySearchFunc(jobs, j, func(a, b *job) int { return cmp.Compare(a.serial, b.serial) })
	return slices.Insert(jobs, i, j)
}

func without(jobs []*job, j *job) []*job {
	return slices.DeleteFunc(jobs, func(other *job) bool { return other == j })
}

// mostReread is how many cached tokens the target reads again for a head that lacks a state.
const mostReread = 16

// resumeAt is how many of a job's tokens come from the cache. To go back by one for a
// head, recurrent layers may have to go back to a much earlier checkpoint, and then they do not.
func (e *Engine) resumeAt(j *job) int {
	cached := e.pool.Cached(j.Scope, j.shareable())
	if fewer := e.controller.Reusable(j.Scope, j.tokens, cached); fewer < cached && e.pool.Cached(j.Scope, j.tokens[:fewer]) >= cached-mostReread {
		return fewer
	}
	return cached
}

// worthWaiting is how many tokens a job must stand to share before it waits for another to read them.
const worthWaiting = 16

// beingRead reports whether a running job of a scope is about to cache more of these tokens.
// That job then keeps their state for the one that waits.
func (e *Engine) beingRead(scope kv.Scope, tokens []int32) bool {
	return slices.ContainsFunc(e.running, func(j *job) bool {
		if j.Scope != scope || j.unread() < worthWaiting {
			return false
		}
		common := kv.CommonPrefix(j.tokens, tokens)
		if common <= j.sequence.Len() || common < e.pool.Cached(j.Scope, tokens)+worthWaiting {
			return false
		}
		j.sequence.Mark(common)
		return true
	})
}
