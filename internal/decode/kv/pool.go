// Package kv keeps the books of a paged cache of keys and values: which pages a
// sequence holds, where the nodes of its draft tree lie, and which pages a new
// sequence can share. The cells themselves are the backend's. It alone knows what
// kinds of state the layers have, and so from where a text can be resumed.
//
// It is one of Lockstep's insides, with no compatibility promise.
package kv

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// idleBytes bounds the memory that only finished sequences hold, unless running
// ones have needed more. Without it a server would in time touch every page.
const idleBytes = 1 << 30

// page is a node in a trie of the cached texts.
type page struct {
	id       int32
	scope    Scope
	tokens   []int32 // of its committed cells
	parent   *page   // nil while it has no tokens
	children []*page
	users    int
	idle     *list.Element // its place among the idle pages, while it has no users
	frame    *frame        // nil if the windowed layers have lost these cells, or there are none

	checkpoints []*snapshot // of the texts that end in it
}

// Pool hands out the pages of one cache. It serves one goroutine.
type Pool struct {
	stock  // of pages
	pools  ref.Pool
	inUse  int
	root   page
	free   []*page
	idle   list.List // of *page, least recently used first; a child comes before its parent
	frames frames
	moves  []ref.Move

	snapshots snapshots
	journal   numbers
}

// NewPool returns the books for an empty cache, whose size has been planned.
func NewPool(cache *ref.Cache) *Pool {
	p := &Pool{pools: cache.Pools(), stock: stock{size: cache.Pages, enough: pagesIn(idleBytes, cache, ref.FullPool)}}
	p.frames.init(cache)
	if cache.Recurrent() {
		p.snapshots.size, p.journal.size = cache.SnapshotCount(), cache.EntryCount()
	}
	return p
}

// pagesIn is the number of a pool's pages in some memory. Where no layer lies in them, their books still take a little.
func pagesIn(bytes int64, cache *ref.Cache, pool ref.Pool) int {
	return int(bytes / cmp.Or(cache.PageBytes(pool), 64<<10))
}

// Pages returns the number of pages that hold so many cells.
func Pages(cells int) int { return (cells + ref.PageSize - 1) / ref.PageSize }

// Size is the number of pages in the cache.
func (p *Pool) Size() int { return p.size }

// InUse is the number of pages that open sequences hold.
func (p *Pool) InUse() int { return p.inUse }

// Idle is the number of pages kept only in case a later sequence shares them.
func (p *Pool) Idle() int { return p.idle.Len() }

// TakeMoves appends the copies that are owed to dst. The next batch that uses
// the cache must carry them. Since a backend makes them in order and before
// anything else, the books can treat a copy as made as soon as it is owed.
func (p *Pool) TakeMoves(dst []ref.Move) []ref.Move {
	dst = append(dst, p.moves...)
	p.moves = p.moves[:0]
	return dst
}

// Cached is the length of the longest prefix of tokens from which a sequence in a scope can resume.
func (p *Pool) Cached(scope Scope, tokens []int32) int {
	_, length := p.root.match(scope, tokens, 0, 0, p.resumable)
	return length
}

// Seen is the length of the longest prefix of tokens that the cache knows of. It
// is more than Cached where some layer has lost its state there.
func (p *Pool) Seen(scope Scope, tokens []int32) int {
	_, length := p.root.match(scope, tokens, 0, 0, func(_ *page, length, _ int) int { return length })
	return length
}

// resumable is the greatest length, up to one that ends in a page, from which a
// text can resume there, or else 0. So many pages up to that one have frames.
func (p *Pool) resumable(g *page, length, framed int) int {
	if p.snapshots.size > 0 {
		c := g.checkpoint(length)
		if c == nil {
			return 0
		}
		length = c.length
	}
	if !p.frames.resume(length, framed) {
		return 0
	}
	return length
}

// Open starts a sequence from the longest cached prefix of tokens, with pages
// for so many cells. It returns nil unless that leaves spare pages for others.
func (p *Pool) Open(scope Scope, tokens []int32, cells, spare int) *Sequence {
	last, length := p.root.match(scope, tokens, 0, 0, p.resumable)
	checkpoint := last.checkpoint(length)
	var source *page // of a partly shared page
	partial := length % ref.PageSize
	if partial > 0 {
		source, last = last, last.parent
	}
	var shared []*page
	needed := Pages(cells)
	for ; last != &p.root; last = last.parent {
		shared = append(shared, last)
		if last.users > 0 {
			needed--
		}
	}
	slices.Reverse(shared)
	f := &p.frames
	if !p.spares(p.inUse+needed, spare) || f.window > 0 && !f.spares(f.inUse+f.needed(shared, length, cells), spare) ||
		p.snapshots.size > 0 && !p.snapshots.available() {
		return nil
	}

	s := &Sequence{pool: p, scope: scope, length: length - partial, floor: Pages(cells)}
	if p.snapshots.size > 0 {
		s.resume(checkpoint, cells) // first, since taking a page may evict the checkpoint
	}
	if f.window > 0 {
		s.window = window{table: make([]int32, f.first(length)), first: f.first(length)}
	}
	for _, page := range shared {
		s.hold(page)
	}
	s.frameUpTo(len(shared))
	if source != nil {
		s.resumeIn(source, tokens[s.length:length])
	}
	s.growTo(Pages(cells))
	s.slide()
	s.window.mark(f, cells)
	return s
}

// resumeIn commits some tokens with which a cached page begins.
func (s *Sequence) resumeIn(source *page, tokens []int32) {
	if source.users == 0 && len(source.tokens) == len(tokens) {
		s.hold(source) // nobody else needs it, and nothing in it is lost
		s.frameUpTo(len(s.pages))
		s.length += len(tokens)
		return
	}
	from := source.slot(0) // now, since taking a page may evict it
	s.hold(s.pool.take())
	s.frameUpTo(len(s.pages))
	for i, token := range tokens {
		s.pool.move(from.plus(i), s.slot(s.length))
		s.record(token)
	}
}

// Forget drops every idle page, so that nothing of a finished sequence is shared.
func (p *Pool) Forget() {
	for p.idle.Len() > 0 {
		p.free = append(p.free, p.evict())
	}
}

// match finds the longest prefix of tokens that ends in or below a page and can
// be resumed, and the page in which it ends. The page ends at depth, and so many
// up to it have frames.
func (g *page) match(scope Scope, tokens []int32, depth, framed int, resumable func(g *page, length, framed int) int) (last *page, length int) {
	last = g
	for _, child := range g.children {
		if child.scope != scope {
			continue
		}
		n, run := CommonPrefix(child.tokens, tokens[depth:]), 0
		if child.frame != nil {
			run = framed + 1
		}
		if n > 0 && depth+n > length {
			if from := resumable(child, depth+n, run); from > length {
				last, length = child, from
			}
		}
		if n == ref.PageSize {
			if end, more := child.match(scope, tokens, depth+n, run, resumable); more > length {
				last, length = end, more
			}
		}
	}
	return last, length
}

// CommonPrefix is the number of tokens with which both a and b begin.
func CommonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// slots is where a cell lies in each pool.
type slots [ref.MaxPools]int32

func (s slots) plus(cells int) slots {
	for pool := range s {
		s[pool] += int32(cells)
	}
	return s
}

func (g *page) slot(offset int) (at slots) {
	if at[ref.FullPool] = g.id * ref.PageSize; g.frame != nil {
		at[ref.WindowPool] = g.frame.id * ref.PageSize
	}
	return at.plus(offset)
}

func (p *Pool) move(from, to slots) {
	for pool := range p.pools {
		if from[pool] != to[pool] {
			p.moves = append(p.moves, ref.Move{From: from[pool], To: to[pool], Pool: pool})
		}
	}
}

// take returns an empty page. Not all may be in use.
func (p *Pool) take() *page {
	if n := len(p.free); n > 0 {
		last := p.free[n-1]
		p.free = p.free[:n-1]
		return last
	}
	if p.idle.Len() > 0 && !p.roomy() {
		return p.evict()
	}
	p.touched++
	return &page{id: int32(p.touched - 1), tokens: make([]int32, 0, ref.PageSize)}
}

func (p *Pool) evict() *page {
	oldest := p.idle.Remove(p.idle.Front()).(*page)
	siblings := &oldest.parent.children
	*siblings = slices.DeleteFunc(*siblings, func(g *page) bool { return g == oldest })
	p.frames.drop(oldest)
	for len(oldest.checkpoints) > 0 {
		p.snapshots.drop(oldest.checkpoints[0])
	}
	oldest.idle, oldest.parent, oldest.tokens = nil, nil, oldest.tokens[:0]
	return oldest
}

func (p *Pool) acquire(g *page) {
	if g.users++; g.users == 1 {
		p.inUse++
	}
	if g.idle != nil {
		p.idle.Remove(g.idle)
		g.idle = nil
	}
}

func (p *Pool) release(g *page) {
	if g.users--; g.users > 0 {
		return
	}
	p.inUse--
	if len(g.tokens) == 0 {
		p.free = append(p.free, g)
	} else {
		g.idle = p.idle.PushBack(g)
	}
}
