package engine

import (
	"errors"
	"runtime"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// allowance is what the loop spends on one draw, or on one round of a job's drafts, in units of a sample.Meter.
const allowance = 1 << 15

// errCostly says that a draw needs more than that.
var errCostly = errors.New("the draw is too costly for the loop")

// aside is a draw that is made off the loop. Until it is done its job holds no slot, and only that goroutine touches the job.
type aside struct {
	job    *job
	logits sample.Logits
	choice choice
	err    error
}

// setAside starts the draws that the pass has left undone.
func (e *Engine) setAside() {
	for _, a := range e.undone {
		e.suspend(a.job)
		e.running = without(e.running, a.job)
		e.drawing.Go(func() {
			e.drawAside(a)
			e.mutex.Lock()
			defer e.mutex.Unlock()
			e.done = append(e.done, a)
			e.nudge()
		})
	}
	e.undone = slices.Delete(e.undone, 0, len(e.undone))
}

// drawAside takes turns with other such draws, an allowance at a time, so that together they keep one thread busy at most.
func (e *Engine) drawAside(a *aside) {
	j := a.job
	e.drawer <- struct{}{}
	j.meter = sample.Meter{Renew: func() {
		if !j.tree.Abandoned() {
			<-e.drawer
			runtime.Gosched()
			e.drawer <- struct{}{}
			j.meter.Left = allowance
		}
	}}
	a.choice, a.err = j.choose(a.logits)
	j.meter.Renew = nil
	<-e.drawer
}

// takeBack has a job go on from a draw that was made aside. If that was abandoned, the job is about to end.
func (e *Engine) takeBack(a *aside) {
	j := a.job
	if a.err == nil {
		e.deliver(j, []Token{j.take(a.choice, a.logits, e.config.Tokenizer)})
	} else if !errors.Is(a.err, errCostly) {
		j.err = a.err
	}
	e.enqueue(j)
}
