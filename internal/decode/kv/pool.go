// Package kv keeps the books of a paged cache of keys and values: which pages a
// sequence holds, where the nodes of its draft tree lie, and which pages a new
// sequence can share. The cells themselves are the backend's.
//
// It is one of Lockstep's insides, with no compatibility promise.
package kv

import (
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
	tokens   []int32 // of its committed cells
	parent   *page   // nil while it has no tokens
	children []*page
	users    int
	idle     *list.Element // its place among the idle pages, while it has no users
}

// Pool hands out the pages of one cache. It serves one goroutine.
type Pool struct {
	size    int
	touched int // pages that have ever been handed out
	enough  int // once this many are touched, idle pages are reused first
	inUse   int
	root    page
	free    []*page
	idle    list.List // of *page, least recently used first; a child comes before its parent
	moves   []ref.Move
}

// NewPool returns the books for an empty cache, whose size has been planned.
func NewPool(cache *ref.Cache) *Pool {
	return &Pool{size: cache.Pages, enough: int(idleBytes / cache.PageBytes(ref.FullPool))}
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

// Cached is the length of the longest prefix of tokens that the cache holds.
func (p *Pool) Cached(tokens []int32) int {
	_, length := p.root.match(tokens)
	return length
}

// Open starts a sequence from the longest cached prefix of tokens, with pages
// for so many cells. It returns nil unless that leaves spare pages for others.
func (p *Pool) Open(tokens []int32, cells, spare int) *Sequence {
	last, length := p.root.match(tokens)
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
	if p.inUse+needed+spare > p.size {
		return nil
	}

	s := &Sequence{pool: p, length: length - partial, floor: Pages(cells)}
	for _, page := range slices.Backward(shared) {
		s.hold(page)
	}
	switch {
	case source == nil:
	case source.users == 0 && len(source.tokens) == partial:
		s.hold(source) // nobody else needs it, and nothing in it is lost
		s.length = length
	default:
		own := p.take()
		s.hold(own)
		for i, token := range tokens[s.length:length] {
			p.move(source.slot(i), own.slot(i))
			s.record(token)
		}
	}
	s.Reserve(cells - length)
	return s
}

// Forget drops every idle page, so that nothing of a finished sequence is shared.
func (p *Pool) Forget() {
	for p.idle.Len() > 0 {
		p.free = append(p.free, p.evict())
	}
}

// match finds the longest prefix of tokens below a page, and the page in which it ends.
func (g *page) match(tokens []int32) (last *page, length int) {
	last = g
	for _, child := range g.children {
		end, n := child, CommonPrefix(child.tokens, tokens)
		if n == ref.PageSize {
			var more int
			end, more = child.match(tokens[n:])
			n += more
		}
		if n > length {
			last, length = end, n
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

func (g *page) slot(offset int) int32 { return g.id*ref.PageSize + int32(offset) }

func (p *Pool) move(from, to int32) {
	if from != to {
		p.moves = append(p.moves, ref.Move{From: from, To: to})
	}
}

// take returns an empty page. Not all may be in use.
func (p *Pool) take() *page {
	if n := len(p.free); n > 0 {
		last := p.free[n-1]
		p.free = p.free[:n-1]
		return last
	}
	if p.idle.Len() > 0 && p.touched >= min(p.size, p.enough) {
		return p.evict()
	}
	p.touched++
	return &page{id: int32(p.touched - 1), tokens: make([]int32, 0, ref.PageSize)}
}

func (p *Pool) evict() *page {
	oldest := p.idle.Remove(p.idle.Front()).(*page)
	siblings := &oldest.parent.children
	*siblings = slices.DeleteFunc(*siblings, func(g *page) bool { return g == oldest })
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
