package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// loop runs rounds until the engine is closed or its device is lost.
func (e *Engine) loop() {
	defer close(e.stopped)
	for {
		failure := e.receive()
		e.retire(failure)
		if failure != nil {
			return
		}
		e.makeRoom()
		e.admit()
		e.publish(0)
		if len(e.running) == 0 {
			<-e.wake
		} else if err := e.round(); err != nil {
			e.fail(fmt.Errorf("the pass failed on %s: %w", e.device, err))
		}
	}
}

// receive takes in what other goroutines have asked for.
func (e *Engine) receive() (failure error) {
	e.mutex.Lock()
	e.waiting = append(e.waiting, e.arrivals...)
	forget := e.forget
	failure, e.arrivals, e.forget = e.failure, nil, forgetting{}
	e.mutex.Unlock()

	if forget.drafts {
		e.controller.Forget()
	}
	if forget.prompts {
		e.pool.Forget()
	}
	return failure
}

// retire ends the jobs that are over or cancelled; after a failure, all of them.
func (e *Engine) retire(failure error) {
	var ended []*job
	ends := func(j *job) bool {
		if !j.over() {
			j.err = cmp.Or(failure, j.ctx.Err())
		}
		if j.over() {
			e.suspend(j)
			ended = append(ended, j)
		}
		return j.over()
	}
	e.running, e.waiting = slices.DeleteFunc(e.running, ends), slices.DeleteFunc(e.waiting, ends)
	if len(ended) > 0 {
		e.publish(len(ended)) // first, so that whoever has a result finds its place free
	}
	for _, j := range ended {
		j.stream.close(j.result(), j.err)
	}
}

func (e *Engine) publish(ended int) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.jobs -= ended
	e.gauges.Running, e.gauges.PagesInUse, e.gauges.PagesCached = len(e.running), e.pool.InUse(), e.pool.Idle()
}

// suspend gives back what a job holds in the caches.
func (e *Engine) suspend(j *job) {
	if j.sequence != nil {
		j.sequence.Close()
		j.sequence = nil
		e.controller.End(j.tree)
	}
}

// makeRoom finds a cell for each running job's next token. When pages run out
// the youngest job goes back to the head of the queue, to be read again later.
// The cache holds a whole context, so the oldest job always gets on.
func (e *Engine) makeRoom() {
	for i := 0; i < len(e.running); {
		if e.running[i].sequence.ReserveText(1) {
			i++
			continue
		}
		last := len(e.running) - 1
		e.suspend(e.running[last])
		e.waiting = slices.Insert(e.waiting, 0, e.running[last])
		e.running = slices.Delete(e.running, last, last+1)
	}
}

// admit starts waiting jobs in order of arrival, while the cache has room for
// their texts and a page for each running job to grow into.
func (e *Engine) admit() {
	for len(e.waiting) > 0 && len(e.running) < min(e.config.Parallel, e.program.MaxGathered) {
		j := e.waiting[0]
		if e.beingRead(j.Scope, j.shareable()) {
			return
		}
		if j.sequence = e.pool.Open(j.Scope, j.tokens[:e.resumeAt(j)], len(j.tokens), len(e.running)); j.sequence == nil {
			return
		}
		j.sequence.Mark(e.pool.Seen(j.Scope, j.shareable()))
		if j.tree == nil {
			j.tree = e.controller.Begin(draft.Request{
				Settings: j.speculation(e.config.Speculation), Sampler: j.sampler, Greedy: j.Sampling.Temperature == 0,
				Scope: j.Scope, Prompt: len(j.Prompt), Recipe: j.recipe, Prediction: j.Prediction,
			})
			j.tree.Abandoned = func() bool { return j.ctx.Err() != nil || e.Health() != nil }
			j.tree.Lend = func(b *ref.Batch) (int32, error) { return e.lend(j, b) }
			j.started, j.stats.CachedTokens = e.config.Now(), j.sequence.Len()
		}
		e.waiting, e.running = slices.Delete(e.waiting, 0, 1), append(e.running, j)
	}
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
