package cpu

import (
	"iter"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
)

// pool shares the items of one job after another among threads, none of which the others depend on.
//
// A job ends when its items are done, not when every thread has looked in. The code
// that starts the jobs, their script, is a coroutine, and whichever thread ends one job
// takes it on to the next. So a thread that is asleep, or whose core another program
// has, holds up only the items in its hands, and it takes care to have none then.
type pool struct {
	shares []share
	task   func(w *worker, first, end int)
	each   func(w *worker, item int)       // run's task
	ranged func(w *worker, first, end int) // which this calls

	script   func() // or nil
	leader   *worker
	resume   func() (job, bool)
	suspend  func(job) bool
	stop     func()
	finished chan struct{}

	_       cacheLine
	jobs    atomic.Int64 // started so far; negative once closed
	most    atomic.Int64 // items that a thread takes at a time
	_       cacheLine
	pending atomic.Int64 // items
	_       cacheLine

	sleepers atomic.Int32
	wake     sync.Cond
	running  sync.WaitGroup
}

// job has no items at the end of a script.
type job struct {
	items, most int
	task        func(w *worker, first, end int)
}

// worker is what one thread owns.
type worker struct {
	index     int
	yielded   time.Time
	product   tile.Product
	attention attention
	bytes     []byte
	floats    []float32
	halves    []uint16
}

// How an idle thread waits: it polls, letting other goroutines run now and
// then, for long enough to span the sampling between two passes.
const (
	pollsPerYield = 1 << 13
	patience      = 2 * time.Millisecond
)

// turn is how long a thread runs before it offers its core to any program that waits for it.
// That is less than the system's time slice, which could end in the middle of an item.
const turn = time.Millisecond

func newPool(threads int) *pool {
	p := &pool{shares: make([]share, threads), leader: new(worker), finished: make(chan struct{}, 1), wake: sync.Cond{L: new(sync.Mutex)}}
	p.ranged = func(w *worker, first, end int) {
		for item := first; item < end; item++ {
			p.each(w, item)
		}
	}
	for index := 0; index < threads && threads > 1; index++ {
		p.running.Go(func() {
			w := &worker{index: index}
			for seen := p.await(w, 0); seen >= 0; seen = p.await(w, seen) {
				p.work(w)
			}
		})
	}
	return p
}

func (p *pool) threads() int { return len(p.shares) }

// play runs a script on the pool's threads, and returns when it has ended.
func (p *pool) play(script func()) {
	if p.threads() == 1 {
		script()
		return
	}
	p.script = script
	p.start(job{1, 1, func(*worker, int, int) {}})
	<-p.finished
	p.script = nil
}

// run calls task once for each item, and returns when all are done.
func (p *pool) run(items int, task func(w *worker, item int)) {
	p.each = task
	p.runRanges(items, 1, p.ranged)
}

// runRanges is like run, with ranges of up to most items.
func (p *pool) runRanges(items, most int, task func(w *worker, first, end int)) {
	switch {
	case items <= 1 || p.threads() == 1:
		for first := 0; first < items; first += most {
			task(p.leader, first, min(first+most, items))
		}
	case p.script == nil:
		p.play(func() { p.runRanges(items, most, task) })
	default:
		p.suspend(job{items, most, task})
	}
}

// lead takes the script as far as its next job. Only the pool's goroutines touch
// the coroutine, since one that is locked to its thread, as a caller may be, could not.
func (p *pool) lead(w *worker) {
	if p.leader = w; p.resume == nil {
		p.resume, p.stop = iter.Pull(func(yield func(job) bool) {
			p.suspend = yield
			for more := true; more; more = yield(job{}) {
				p.script()
			}
		})
	}
	if next, _ := p.resume(); next.items > 0 {
		p.start(next)
		return
	}
	p.finished <- struct{}{}
	runtime.Gosched() // the caller goes on in this thread, which has a core
}

// start sets the last share last. That one is never empty, so the job cannot end, nor the next start, before all are set.
func (p *pool) start(j job) {
	p.task = j.task
	p.most.Store(int64(j.most))
	p.pending.Store(int64(j.items))
	for i := range p.shares {
		p.shares[i].set(split(j.items, p.threads(), i))
	}
	p.announce(1)
}

// announce adds to the count of jobs.
func (p *pool) announce(jobs int64) {
	p.jobs.Add(jobs)
	if p.sleepers.Load() > 0 {
		p.wake.L.Lock()
		p.wake.Broadcast()
		p.wake.L.Unlock()
	}
}

// work does items until none is left to take. It reads the task only while it
// holds an item, since the job cannot end, nor the next begin, until then.
func (p *pool) work(w *worker) {
	done := 0
	report := func() {
		if done > 0 && p.pending.Add(int64(-done)) == 0 {
			p.lead(w)
		}
		done = 0
	}
	for i := range p.shares {
		from := &p.shares[(w.index+i)%p.threads()]
		for first, end := from.take(i == 0, &p.most); first < end; first, end = from.take(i == 0, &p.most) {
			p.task(w, first, end)
			if done += end - first; w.turnIsOver() {
				report()
				w.yield()
			}
		}
	}
	report()
}

func (w *worker) turnIsOver() bool { return time.Since(w.yielded) > turn }

func (w *worker) yield() {
	host.Yield()
	w.yielded = time.Now()
}

// await returns the number of the first job after seen, sleeping if it is long in coming.
func (p *pool) await(w *worker, seen int64) int64 {
	if !w.poll(&p.jobs, seen) {
		p.wake.L.Lock()
		p.sleepers.Add(1)
		for p.jobs.Load() == seen {
			p.wake.Wait()
		}
		p.sleepers.Add(-1)
		p.wake.L.Unlock()
	}
	return p.jobs.Load()
}

// poll reports whether a counter left its old value before patience ran out.
func (w *worker) poll(counter *atomic.Int64, old int64) bool {
	var start time.Time
	for polls := 1; counter.Load() == old; polls++ {
		if polls%pollsPerYield != 0 {
			continue
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > patience {
			return false
		}
		if w.turnIsOver() {
			w.yield()
		}
		runtime.Gosched()
	}
	return true
}

func (p *pool) close() {
	p.announce(math.MinInt64)
	p.running.Wait()
	if p.stop != nil {
		p.running.Go(p.stop)
		p.running.Wait()
	}
}
