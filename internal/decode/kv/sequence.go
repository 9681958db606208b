package kv

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// Node is a token that has a cell but is not committed. Node i lies i cells
// after the committed ones, so a chain that is added first needs no moves.
type Node int32

// Base stands for the committed tokens: the parent of a tree's first node.
const Base Node = -1

type node struct {
	token    int32
	parent   Node
	position int32
	path     []int32 // see ref.Row
	row      int32   // in its batch
	entry    int32   // of the journal, or ref.Nowhere
}

// Sequence is one text in the cache: committed tokens, then a tree of nodes.
type Sequence struct {
	pool      *Pool
	scope     Scope
	pages     []*page
	table     []int32 // their ids
	window    window
	recurrent recurrent
	floor     int // pages that it keeps even while they are empty
	length    int
	nodes     []node
	text      int     // how many of the first nodes are text, which is sure to be committed
	paths     []int32 // backs the nodes' paths
	chain     []Node  // scratch for pathTo
}

// Len is the number of committed tokens.
func (s *Sequence) Len() int { return s.length }

// Position returns a node's position. That of Base is the last committed one.
func (s *Sequence) Position(n Node) int {
	if n == Base {
		return s.length - 1
	}
	return int(s.nodes[n].position)
}

// ListIn adds the page tables to a batch, and returns the Row.Sequence that names them.
func (s *Sequence) ListIn(b *ref.Batch) int32 {
	b.Sequences, b.Windows = append(b.Sequences, s.table), append(b.Windows, s.window.table)
	return int32(len(b.Sequences) - 1)
}

// Mark says that another text is likely to part from this one at a length. What
// it takes to resume from there is then kept, for as long as there is room.
func (s *Sequence) Mark(length int) {
	s.window.mark(&s.pool.frames, length)
	s.recurrent.mark(length)
}

// Reserve makes room for so many more nodes, and reports whether it could.
func (s *Sequence) Reserve(nodes int) bool { return s.ReserveText(nodes) && s.reserveEntries(nodes) }

// ReserveText is Reserve for the nodes of [Batch.Extend], which may need less.
func (s *Sequence) ReserveText(nodes int) bool {
	wanted := Pages(s.length + len(s.nodes) + nodes)
	if !s.pool.holds(s.pool.inUse + wanted - len(s.pages)) {
		return false
	}
	s.growTo(wanted)
	return s.frameUpTo(wanted)
}

func (s *Sequence) growTo(pages int) {
	for len(s.pages) < pages {
		s.hold(s.pool.take())
	}
}

// add gives a token a reserved cell, and returns its node and the row that
// fills the cell. The parent's row may be in the same pass or an earlier one.
func (s *Sequence) add(n node) (Node, ref.Row) {
	parent := n.parent
	n.position = int32(s.Position(parent) + 1)
	if cell := int32(s.length + len(s.nodes)); cell != n.position {
		start := len(s.paths)
		if parent != Base {
			s.paths = append(s.paths, s.nodes[parent].path...)
		}
		s.paths = append(s.paths, cell)
		n.path = s.paths[start:]
	}
	s.nodes = append(s.nodes, n)
	return Node(len(s.nodes) - 1), ref.Row{Token: n.token, Position: n.position, Path: n.path, Keep: -1}
}

// Commit keeps the path down to a node, whose rows have run, and drops the
// rest of the tree. The path has all the nodes of [Batch.Extend], unless their pass was interrupted.
func (s *Sequence) Commit(last Node) {
	first, path := s.length, s.pathTo(last)
	for _, n := range path {
		s.pool.move(s.slot(first+int(n)), s.slot(s.length))
		s.record(s.nodes[n].token)
	}
	s.settle(path)
	s.nodes, s.paths, s.text = s.nodes[:0], s.paths[:0], 0
	s.shrink(max(s.floor, Pages(s.length)))
	s.slide()
}

// pathTo lists the nodes down to one. The list holds until the next call.
func (s *Sequence) pathTo(last Node) []Node {
	s.chain = s.chain[:0]
	for n := last; n != Base; n = s.nodes[n].parent {
		s.chain = append(s.chain, n)
	}
	slices.Reverse(s.chain)
	return s.chain
}

// Close gives the pages back. Their committed cells stay until the room is needed.
func (s *Sequence) Close() {
	s.retire()
	s.shrink(0)
}

func (s *Sequence) slot(cell int) slots { return s.pages[cell/ref.PageSize].slot(cell % ref.PageSize) }

func (s *Sequence) hold(g *page) {
	s.pool.acquire(g)
	s.pages, s.table = append(s.pages, g), append(s.table, g.id)
}

// shrink releases the last pages first, so that eviction only ever takes a leaf of the trie.
func (s *Sequence) shrink(pages int) {
	s.unframe(pages)
	for n := len(s.pages) - 1; n >= pages; n-- {
		s.pool.release(s.pages[n])
		s.pages, s.table = s.pages[:n], s.table[:n]
	}
}

// record notes that the next cell holds a token, which makes it available for sharing.
func (s *Sequence) record(token int32) {
	index := s.length / ref.PageSize
	g := s.pages[index]
	if g.parent == nil {
		g.parent, g.scope = &s.pool.root, s.scope
		if index > 0 {
			g.parent = s.pages[index-1]
		}
		g.parent.children = append(g.parent.children, g)
	}
	g.tokens = append(g.tokens, token)
	s.length++
}
