package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
)

// pool shares a job's items among threads, the caller's included.
//
// Each thread starts with a contiguous share, so that it streams through
// memory, and then steals from the far end of the others'. A job ends when its
// items are done, not when every thread has looked in, so a slow or sleeping
// thread holds up at most the items in its hands. It takes fewer at a time as
// a share runs out, so that fast and slow cores finish together.
type pool struct {
	shares []share
	task   func(w *worker, first, end int)
	most   atomic.Int64 // items that a thread takes at a time
	each   func(w *worker, item int)
	single func(w *worker, first, end int) // the task that calls each
	caller worker

	_       cacheLine
	jobs    atomic.Int64 // started so far; negative once closed
	_       cacheLine
	pending atomic.Int64 // items
	_       cacheLine

	sleepers atomic.Int32
	wake     sync.Cond
	running  sync.WaitGroup
}

type cacheLine [128]byte

// share is a range of items: the first in the low half, the end in the high.
type share struct {
	items atomic.Uint64
	_     cacheLine
}

// worker is what one thread owns.
type worker struct {
	index     int
	yielded   time.Duration // when it last offered its core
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

// turn is how long a thread works before it offers its core to any program that
// waits for it. That is less than the system's time slice, so the thread loses its
// core between items, where the others can do without it, and not within one.
const turn = time.Millisecond

var epoch = time.Now()

func newPool(threads int) *pool {
	p := &pool{shares: make([]share, threads), wake: sync.Cond{L: new(sync.Mutex)}}
	p.single = func(w *worker, first, end int) {
		for item := first; item < end; item++ {
			p.each(w, item)
		}
	}
	for index := 1; index < threads; index++ {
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

// run calls task once for each item, and returns when all are done.
func (p *pool) run(items int, task func(w *worker, item int)) {
	p.each = task
	p.runRanges(items, 1, p.single)
}

// runRanges is like run, with ranges of up to most items.
func (p *pool) runRanges(items, most int, task func(w *worker, first, end int)) {
	if items <= 1 || p.threads() == 1 {
		for first := 0; first < items; first += most {
			task(&p.caller, first, min(first+most, items))
		}
		return
	}
	p.task = task
	p.most.Store(int64(most))
	p.pending.Store(int64(items))
	for i := range p.shares {
		first, end := items*i/p.threads(), items*(i+1)/p.threads()
		p.shares[i].items.Store(uint64(end)<<32 | uint64(first))
	}
	p.announce(p.jobs.Load() + 1)
	p.work(&p.caller)
	for left := p.pending.Load(); left != 0; left = p.pending.Load() {
		if !p.caller.poll(&p.pending, left) {
			time.Sleep(patience / 20) // the system has taken a thread off its CPU; lend it this one
		}
	}
}

func (p *pool) announce(job int64) {
	p.jobs.Store(job)
	if p.sleepers.Load() > 0 {
		p.wake.L.Lock()
		p.wake.Broadcast()
		p.wake.L.Unlock()
	}
}

// work does items until none is left to take. It reads the task only while it
// holds an item, since the job cannot end, nor the next begin, until then.
func (p *pool) work(w *worker) {
	var done int
	for i := range p.shares {
		from := &p.shares[(w.index+i)%p.threads()]
		for first, end := from.take(i == 0, &p.most); first < end; first, end = from.take(i == 0, &p.most) {
			p.task(w, first, end)
			if done += end - first; w.turnIsOver() {
				p.pending.Add(int64(-done))
				done = 0
				w.yield()
			}
		}
	}
	if done > 0 {
		p.pending.Add(int64(-done))
	}
}

// turnIsOver is never true of the caller, without whom no job can start.
func (w *worker) turnIsOver() bool { return w.index > 0 && time.Since(epoch)-w.yielded > turn }

func (w *worker) yield() {
	host.Yield()
	w.yielded = time.Since(epoch)
}

// take claims some of the first items for the share's owner, and of the last for a thief.
func (s *share) take(own bool, most *atomic.Int64) (first, end int) {
	for {
		items := s.items.Load()
		first, end = int(uint32(items)), int(items>>32)
		count := min((end-first+2)/3, int(most.Load()))
		switch {
		case count == 0:
			return 0, 0
		case own && s.items.CompareAndSwap(items, items+uint64(count)):
			return first, first + count
		case !own && s.items.CompareAndSwap(items, items-uint64(count)<<32):
			return end - count, end
		}
	}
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
	p.announce(-1)
	p.running.Wait()
}
