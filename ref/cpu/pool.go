package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// pool shares a job's items among threads, the caller's included.
//
// Each thread starts with a contiguous share, so that it streams through
// memory, and then steals from the far end of the others'. A job ends when its
// items are done, not when every thread has looked in, so a slow or sleeping
// thread holds up at most the one item in its hands.
type pool struct {
	shares []share
	task   func(w *worker, item int)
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

func newPool(threads int) *pool {
	p := &pool{shares: make([]share, threads), wake: sync.Cond{L: new(sync.Mutex)}}
	for index := 1; index < threads; index++ {
		p.running.Go(func() {
			w := &worker{index: index}
			for seen := p.await(0); seen >= 0; seen = p.await(seen) {
				p.work(w)
			}
		})
	}
	return p
}

func (p *pool) threads() int { return len(p.shares) }

// run calls task once for each item, and returns when all are done.
func (p *pool) run(items int, task func(w *worker, item int)) {
	if items <= 1 || p.threads() == 1 {
		for item := range items {
			task(&p.caller, item)
		}
		return
	}
	p.task = task
	p.pending.Store(int64(items))
	for i := range p.shares {
		first, end := items*i/p.threads(), items*(i+1)/p.threads()
		p.shares[i].items.Store(uint64(end)<<32 | uint64(first))
	}
	p.announce(p.jobs.Load() + 1)
	p.work(&p.caller)
	for left := p.pending.Load(); left != 0; left = p.pending.Load() {
		if !poll(&p.pending, left) {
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
	var done int64
	for i := range p.shares {
		from := &p.shares[(w.index+i)%p.threads()]
		for item, ok := from.take(i == 0); ok; item, ok = from.take(i == 0) {
			p.task(w, item)
			done++
		}
	}
	if done > 0 {
		p.pending.Add(-done)
	}
}

// take claims the first item for the share's owner, and the last for a thief.
func (s *share) take(own bool) (item int, ok bool) {
	for {
		items := s.items.Load()
		first, end := uint32(items), uint32(items>>32)
		switch {
		case first == end:
			return 0, false
		case own && s.items.CompareAndSwap(items, items+1):
			return int(first), true
		case !own && s.items.CompareAndSwap(items, items-1<<32):
			return int(end - 1), true
		}
	}
}

// await returns the number of the first job after seen, sleeping if it is long in coming.
func (p *pool) await(seen int64) int64 {
	if !poll(&p.jobs, seen) {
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
func poll(counter *atomic.Int64, old int64) bool {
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
		runtime.Gosched()
	}
	return true
}

func (p *pool) close() {
	p.announce(-1)
	p.running.Wait()
}
