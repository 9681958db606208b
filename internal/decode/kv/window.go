package kv

import (
	"container/list"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// rewind is how far before a text's end, or a mark, another text can still part
// from it. A template often spells the end of a turn anew.
const rewind = 32

// frame is a page of ref.WindowPool. It has the windowed layers' share of one of
// the trie's pages, from when that is first written until no sequence sees it.
type frame struct {
	id    int32
	page  *page
	users int
	kept  bool          // a later sequence may well resume from it
	idle  *list.Element // its place among the idle frames, while it has no users
}

// frames hands out the frames of a cache. Its zero value serves one without windows.
type frames struct {
	stock
	window int // the widest
	quota  int // that hold a window and a batch
	inUse  int
	free   []*frame
	idle   list.List // of *frame, least recently used first
}

func widestWindow(cache *ref.Cache) (window int) {
	for _, state := range cache.Layers {
		window = max(window, state.Window)
	}
	return window
}

func (f *frames) init(cache *ref.Cache) {
	if cache.Pools() > ref.WindowPool {
		f.window, f.quota = widestWindow(cache), cache.Window.Least
		f.size, f.enough = cache.PagesIn(ref.WindowPool), pagesIn(idleBytes, cache, ref.WindowPool)
	}
}

// first is the first page that the next token of a text of this length sees.
func (f *frames) first(length int) int { return max(length+1-f.window, 0) / ref.PageSize }

// resume reports whether a text can go on from a length, when so many of its last pages have frames.
func (f *frames) resume(length, framed int) bool {
	return f.window == 0 || framed >= Pages(length)-f.first(length)
}

// needed is the number of frames that a sequence adds to those in use, if it
// starts from a length, with some shared pages and with room for so many cells.
func (f *frames) needed(shared []*page, length, cells int) int {
	first := f.first(length)
	needed := min(Pages(cells)-first, f.quota)
	for _, g := range shared[first:] {
		if g.frame.users > 0 {
			needed--
		}
	}
	return needed
}

// acquire gives a page one more user of its frame. An empty page gets one; not all may be in use.
func (f *frames) acquire(g *page) *frame {
	if g.frame == nil {
		g.frame = f.take()
		g.frame.page = g
	}
	held := g.frame
	if held.users++; held.users == 1 {
		f.inUse++
	}
	f.wake(held)
	return held
}

func (f *frames) take() *frame {
	if len(f.free) == 0 && f.idle.Len() > 0 && !f.roomy() {
		f.drop(f.idle.Front().Value.(*frame).page)
	}
	if n := len(f.free); n > 0 {
		last := f.free[n-1]
		f.free = f.free[:n-1]
		return last
	}
	f.touched++
	return &frame{id: int32(f.touched - 1)}
}

// release lets go of a page's frame. Unless someone has wanted it kept, it is the next to be used again.
func (f *frames) release(g *page, keep bool) {
	held := g.frame
	held.kept = held.kept || keep
	if held.users--; held.users > 0 {
		return
	}
	f.inUse--
	if held.kept && len(g.tokens) > 0 {
		held.idle = f.idle.PushBack(held)
	} else {
		f.drop(g)
	}
}

// drop takes from a page any frame that it has, which nobody may be using.
func (f *frames) drop(g *page) {
	if g.frame != nil {
		f.wake(g.frame)
		*g.frame = frame{id: g.frame.id}
		f.free, g.frame = append(f.free, g.frame), nil
	}
}

func (f *frames) wake(held *frame) {
	if held.idle != nil {
		f.idle.Remove(held.idle)
		held.idle = nil
	}
}

// window is a sequence's hold on frames: those of its pages from first to the end of the table.
type window struct {
	table []int32 // see ref.Batch.Windows
	first int
	marks []int
}

func (w *window) mark(f *frames, length int) {
	if f.window > 0 && !slices.Contains(w.marks, length) {
		w.marks = append(w.marks, length)
	}
}

// frameUpTo holds frames for the pages before end, and reports whether there were enough.
func (s *Sequence) frameUpTo(end int) bool {
	f, w := &s.pool.frames, &s.window
	for f.window > 0 && len(w.table) < end {
		g := s.pages[len(w.table)]
		if (g.frame == nil || g.frame.users == 0) && !f.holds(f.inUse+1) {
			return false
		}
		w.table = append(w.table, f.acquire(g).id)
	}
	return true
}

// slide gives back the frames that the window has left, and takes as many as a prompt can use ahead of it.
func (s *Sequence) slide() {
	f, w := &s.pool.frames, &s.window
	for ; f.window > 0 && w.first < f.first(s.length-rewind); w.first++ {
		marked := slices.ContainsFunc(w.marks, func(mark int) bool { return f.first(mark-rewind) <= w.first && w.first < Pages(mark) })
		f.release(s.pages[w.first], marked)
	}
	s.frameUpTo(min(len(s.pages), w.first+f.quota))
}

// unframe gives back the frames from a page on.
func (s *Sequence) unframe(from int) {
	for w := &s.window; len(w.table) > max(from, w.first); w.table = w.table[:len(w.table)-1] {
		s.pool.frames.release(s.pages[len(w.table)-1], true)
	}
}
