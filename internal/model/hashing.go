package model

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/lockstep/lockstep/internal/file/manifest"
	"github.com/lockstep/lockstep/internal/file/mapped"
)

// LeafRows is how many rows are hashed together. A backend reads whole leaves, or else they are read again.
const LeafRows = 16

// Hashing works out a model's hash from the rows that a backend reads, while they are
// in its cache. From then on, rows that are read again must be the same.
type Hashing struct {
	model   *Model
	ledgers map[*Matrix]*ledger
}

// StartHashing comes before the model is loaded.
func (m *Model) StartHashing() *Hashing {
	h := &Hashing{m, map[*Matrix]*ledger{}}
	m.describe(func(x *Matrix) (none manifest.Digest) {
		if h.ledgers[x] == nil {
			l := &ledger{rows: x.Rows, rowBytes: x.RowBytes(), leaves: make([]leafHash, (x.Rows+LeafRows-1)/LeafRows)}
			if slices.Contains(m.tables(), x) {
				l.checksums = make([]uint64, x.Rows)
			}
			h.ledgers[x], x.Source = l, hashed{x.Source, l}
		}
		return none
	})
	return h
}

// tables lists the matrices that stay in their file, from which each pass reads its tokens' rows.
func (m *Model) tables() []*Matrix {
	if table := m.LayerEmbeddings.Table.Matrix; table != nil {
		return []*Matrix{m.Embedding, table}
	}
	return []*Matrix{m.Embedding}
}

// Finish reads what no backend has, on so many threads, and returns 64 hex digits.
func (h *Hashing) Finish(ctx context.Context, threads int) (string, error) {
	for x, l := range h.ledgers {
		if err := l.complete(ctx, x, threads); err != nil {
			return "", err
		}
	}
	return h.model.describe(func(x *Matrix) manifest.Digest { return h.ledgers[x].digest() }).Hash(), nil
}

// leafHash is the XXH3 of a leaf. A load reads gigabytes a second on each thread, so a cryptographic hash would double its time.
type leafHash [16]byte

// ledger is what is known of one matrix's rows.
type ledger struct {
	rows, rowBytes int

	lock      sync.RWMutex
	leaves    []leafHash // zero until it is read
	checksums []uint64   // of each row of a table, so that reading one does not cost a leaf
}

var checksumSeed = maphash.MakeSeed()

// hashed enters a Source's rows in a ledger.
type hashed struct {
	from Source
	*ledger
}

func (h hashed) ReadRows(dst []byte, first int) error {
	if err := h.from.ReadRows(dst, first); err != nil {
		return err
	}
	return inRuns(dst, first, LeafRows, h.rowBytes, func(rows []byte, leaf, row int) error {
		enter := h.enterLeaf
		if len(rows) < min(LeafRows, h.rows-leaf*LeafRows)*h.rowBytes {
			enter = h.checkRows
		}
		if !enter(rows, leaf*LeafRows+row) {
			return mapped.ErrChanged
		}
		return nil
	})
}

// enterLeaf reports whether a whole leaf is new, or as it was.
func (l *ledger) enterLeaf(rows []byte, first int) bool {
	hash := leafHash(xxh3.Hash128(rows).Bytes())
	var checksums [LeafRows]uint64
	for i := 0; l.checksums != nil && i < len(rows)/l.rowBytes; i++ {
		checksums[i] = maphash.Bytes(checksumSeed, rows[i*l.rowBytes:][:l.rowBytes])
	}
	l.lock.Lock()
	defer l.lock.Unlock()
	if known := l.leaves[first/LeafRows]; known != (leafHash{}) {
		return known == hash
	}
	if l.leaves[first/LeafRows] = hash; l.checksums != nil {
		copy(l.checksums[first:], checksums[:])
	}
	return true
}

// checkRows reports whether a part of a leaf is as it was. Of anything but a table, only drafters read such parts.
func (l *ledger) checkRows(rows []byte, first int) bool {
	if l.checksums == nil || !l.has(first/LeafRows) {
		return true
	}
	for ; len(rows) > 0; rows, first = rows[l.rowBytes:], first+1 {
		if maphash.Bytes(checksumSeed, rows[:l.rowBytes]) != l.checksums[first] {
			return false
		}
	}
	return true
}

func (l *ledger) has(leaf int) bool {
	l.lock.RLock()
	defer l.lock.RUnlock()
	return l.leaves[leaf] != leafHash{}
}

// complete reads the leaves that are missing. It does not clean them, since a bad row of a table fails only when it is used.
func (l *ledger) complete(ctx context.Context, x *Matrix, threads int) error {
	if !slices.Contains(l.leaves, leafHash{}) {
		return nil
	}
	errs := make([]error, threads)
	var group sync.WaitGroup
	for thread := range threads {
		group.Go(func() {
			rows := make([]byte, LeafRows*l.rowBytes)
			for leaf := len(l.leaves) * thread / threads; leaf < len(l.leaves)*(thread+1)/threads && errs[thread] == nil; leaf++ {
				if first := leaf * LeafRows; !l.has(leaf) {
					errs[thread] = cmp.Or(ctx.Err(), x.named(x.Source.ReadRows(rows[:min(LeafRows, l.rows-first)*l.rowBytes], first)))
				}
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

func (l *ledger) digest() manifest.Digest {
	all := make([]byte, 0, len(l.leaves)*len(leafHash{}))
	for i := range l.leaves {
		all = append(all, l.leaves[i][:]...)
	}
	return manifest.Sum(all)
}

// WatchTables is for a model that is not hashed: each read of a table then asks whether its file has been written to.
func (f *File) WatchTables() {
	for _, table := range f.tables() {
		table.Source = watched{table.Source, f.Checkpoint}
	}
}

type watched struct {
	from  Source
	files *Checkpoint
}

func (w watched) ReadRows(dst []byte, first int) error {
	if err := w.from.ReadRows(dst, first); err != nil {
		return err
	}
	if w.files.Changed() != "" {
		return mapped.ErrChanged
	}
	return nil
}
