package engine

import (
	"cmp"
	"fmt"
	"slices"
)

// loop runs rounds until the engine is closed or its device is lost.
func (e *Engine) loop() {
	defer close(e.stopped)
	for e.turn = 1; ; e.turn++ {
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
	if failure = e.Health(); failure != nil {
		e.drawing.Wait()
	}
	e.mutex.Lock()
	arrivals, done, forget := e.arrivals, e.done, e.forget
	e.arrivals, e.done, e.forget = nil, nil, forgetting{}
	e.mutex.Unlock()

	if forget.drafts {
		e.controller.Forget()
	}
	if forget.prompts {
		e.pool.Forget()
	}
	for _, a := range done {
		e.takeBack(a)
	}
	for _, j := range arrivals {
		e.pool.Retry()
		if j.Sampling.Choice == 0 || j.Owner.read == 0 { // the other choices will find their prompt in the cache
			j.Owner.read += len(j.tokens) - e.pool.Cached(j.Scope, j.shareable())
		}
		e.enqueue(j)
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
		j.reached = max(j.reached, j.sequence.Len())
		j.Owner.running--
		j.sequence.Close()
		j.sequence = nil
		e.controller.End(j.tree)
	}
}

// makeRoom finds a cell for each running job's next token. When pages run out, some job has to wait again.
func (e *Engine) makeRoom() {
	for slices.ContainsFunc(e.running, func(j *job) bool { return !j.sequence.ReserveText(1) }) {
		e.requeue(e.leastEntitled(func(*job) bool { return true }))
	}
}
