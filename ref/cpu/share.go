package cpu

import "sync/atomic"

type cacheLine [128]byte

// share is the items that one thread starts with: a contiguous range, so that it
// streams through memory. Threads that have finished theirs steal from its far end.
type share struct {
	items atomic.Uint64 // the first in the low half, the end in the high
	_     cacheLine
}

func (s *share) set(first, end int) { s.items.Store(uint64(end)<<32 | uint64(first)) }

// take claims some of the first items for the share's owner, and of the last for a thief.
// It takes fewer as the share runs out, so that fast and slow cores finish together.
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
