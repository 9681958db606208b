package conformance

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// The bounds of a script.
const (
	scriptSequences = 2
	scriptPasses    = 5
	scriptRows      = 20
)

// script makes random batches over several sequences, in scattered pages: runs
// of tokens, trees that grow over several passes, and commits of one path. It
// shares no code with the engine's bookkeeping.
type script struct {
	noise
	vocabulary int
	sequences  [scriptSequences]sequence
	entries    []int // of the journal, not yet used
}

type sequence struct {
	pages     [ref.MaxPools][]int32 // nil in a pool that the cache lacks
	committed []int32               // tokens
	tree      []node                // node i is in cell len(committed)+i
	walker    walker
}

type node struct {
	token  int32
	parent int // −1 for a root
	entry  int32
}

// newScript sizes the cache for a script whose first sequence starts with depth tokens.
func newScript(n noise, cache *ref.Cache, vocabulary, depth int) *script {
	each := (depth+scriptPasses*scriptRows)/ref.PageSize + 1
	cache.Pages, cache.MinPages = each*scriptSequences, each*scriptSequences
	s := &script{noise: n, vocabulary: vocabulary}
	for i, page := range n.Perm(cache.Pages) {
		pages := &s.sequences[i/each].pages[ref.FullPool]
		*pages = append(*pages, int32(page))
	}
	s.planWalks(cache)
	return s
}

// recycle gives the layers with a window a pool of their own, in which each sequence
// goes round a ring of pages. No pass may have more than so many rows.
func (s *script) recycle(cache *ref.Cache, rows int) {
	window := slices.MaxFunc(cache.Layers, func(a, b model.State) int { return a.Window - b.Window }).Window
	each := cache.Pages / scriptSequences
	ring := min((window+max(rows, scriptPasses*scriptRows))/ref.PageSize+2, each)
	cache.Window.Least = ring * scriptSequences
	order := s.Perm(cache.Window.Least)
	for i := range s.sequences {
		pages := &s.sequences[i].pages[ref.WindowPool]
		for page := range each {
			*pages = append(*pages, int32(order[i*ring+page%ring]))
		}
	}
}

func (s *script) emptyBatch() (batch ref.Batch) {
	for _, sequence := range s.sequences {
		batch.Sequences = append(batch.Sequences, sequence.pages[ref.FullPool])
		batch.Windows = append(batch.Windows, sequence.pages[ref.WindowPool])
	}
	return batch
}

// prefill appends tokens to the first sequence, wanting no logits.
func (s *script) prefill(count int) ref.Batch {
	batch := s.emptyBatch()
	for r := range count {
		s.advance(&s.sequences[0].walker, r, nil, true)
		batch.Rows = append(batch.Rows, s.sequences[0].extend(s.Int32N(int32(s.vocabulary))))
	}
	s.endWalks(&batch)
	return batch
}

// next makes a batch, and gives the tokens up to each row that wants logits.
func (s *script) next(rows int) (batch ref.Batch, histories [][]int32) {
	batch = s.emptyBatch()
	for i := range s.sequences {
		if q := &s.sequences[i]; len(q.tree) > 0 && s.IntN(3) > 0 {
			batch.Moves = append(batch.Moves, q.commit(s.IntN(len(q.tree)+1)-1)...)
		}
	}
	current := 0
	for r := range rows {
		if s.IntN(6) == 0 {
			current = s.IntN(scriptSequences)
		}
		q, token := &s.sequences[current], s.Int32N(int32(s.vocabulary))
		var row ref.Row
		var history []int32
		if len(q.tree) == 0 && s.IntN(4) > 0 {
			row = q.extend(token)
			history = slices.Clone(q.committed)
			s.advance(&q.walker, r, nil, true)
		} else {
			parent := max(len(q.tree)-1-s.IntN(3), -1)
			row, history = q.grow(node{token, parent, s.advance(&q.walker, r, q.entriesTo(parent), false)})
		}
		row.Sequence, row.Logits = int32(current), s.IntN(4) > 0
		if row.Logits {
			histories = append(histories, history)
		}
		batch.Rows = append(batch.Rows, row)
	}
	s.endWalks(&batch)
	return batch, histories
}

// blocks drops each sequence's tree, and gives it so many rows that look ahead to the last of them.
func (s *script) blocks(rows int) ref.Batch {
	batch := s.emptyBatch()
	for i := range s.sequences {
		q := &s.sequences[i]
		q.commit(-1)
		for ahead := rows - 1; ahead >= 0; ahead-- {
			row := q.extend(0)
			row.Sequence, row.Ahead = int32(i), int32(ahead)
			batch.Rows = append(batch.Rows, row)
		}
	}
	return batch
}

func (q *sequence) extend(token int32) ref.Row {
	q.committed = append(q.committed, token)
	return ref.Row{Token: token, Position: int32(len(q.committed) - 1)}
}

func (q *sequence) grow(n node) (row ref.Row, history []int32) {
	q.tree = append(q.tree, n)
	history = slices.Clone(q.committed)
	for _, i := range q.pathTo(len(q.tree) - 1) {
		row.Path = append(row.Path, int32(len(q.committed)+i))
		history = append(history, q.tree[i].token)
	}
	row.Token, row.Position = n.token, int32(len(history)-1)
	return row, history
}

// commit keeps the path to a node, and drops the rest of the tree.
func (q *sequence) commit(last int) (moves []ref.Move) {
	start := len(q.committed)
	for depth, i := range q.pathTo(last) {
		for pool := range ref.MaxPools {
			if i != depth && q.pages[pool] != nil {
				moves = append(moves, ref.Move{From: q.slot(pool, start+i), To: q.slot(pool, start+depth), Pool: pool})
			}
		}
		q.committed = append(q.committed, q.tree[i].token)
	}
	q.walker.owed, q.tree = append(q.walker.owed, q.entriesTo(last)...), nil
	return moves
}

func (q *sequence) pathTo(last int) (path []int) {
	for i := last; i >= 0; i = q.tree[i].parent {
		path = append(path, i)
	}
	slices.Reverse(path)
	return path
}

func (q *sequence) entriesTo(last int) (entries []int32) {
	for _, i := range q.pathTo(last) {
		entries = append(entries, q.tree[i].entry)
	}
	return entries
}

func (q *sequence) slot(pool ref.Pool, cell int) int32 {
	return q.pages[pool][cell/ref.PageSize]*ref.PageSize + int32(cell%ref.PageSize)
}
