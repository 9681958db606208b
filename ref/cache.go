package ref

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
)

// PageSize is the number of cells in a page of the cache.
const PageSize = 64

// Pool names one of a cache's sets of pages. Each numbers its own from zero.
type Pool uint8

// The pools.
const (
	FullPool   Pool = iota // in which a sequence has a page for all its cells
	WindowPool             // in which it has pages only for the latest
	MaxPools
)

// Part names something of which a cache has a number.
type Part uint8

// The parts. Each Pool converts to that of its pages.
const (
	FullPages Part = iota
	WindowPages
	Snapshots
	Entries
	Parts
)

// Cache describes a paged store of keys and values, in F16. A cell holds one
// position's, for every layer of its pool. A backend touches a page's memory
// only when a batch first uses it, where the device allows.
type Cache struct {
	Layers   []model.State
	Pages    int // wanted; Plan may lower it
	MinPages int // the fewest that will do

	// Window, unless it is zero, puts the layers that have a window in the WindowPool.
	Window Quota

	// Snapshots and Journal size what recurrent layers keep, in snapshots and entries. See [Walk].
	Snapshots, Journal Quota
}

// Quota is a size that shrinks with a cache's Pages, to its least at MinPages.
type Quota struct {
	Least      int // what one sequence needs
	Most, When int // it is Most when the cache has When pages
}

func (c *Cache) granted(q Quota) int {
	more := int64(max(q.Most-q.Least, 0)) * int64(max(min(c.Pages, q.When)-c.MinPages, 0)) / int64(max(q.When-c.MinPages, 1))
	return q.Least + int(more)
}

// NewCache describes a model's cache of just so many pages, all in the FullPool.
// For any recurrent layers it has one snapshot, which is enough for a [LoneWalk].
func NewCache(c *model.Config, pages int) *Cache {
	return &Cache{Layers: c.States(), Pages: pages, MinPages: pages, Snapshots: Quota{Least: 1}}
}

// Pools is the number of pools that the cache has.
func (c *Cache) Pools() Pool {
	if c.Window.Least == 0 {
		return 1
	}
	return MaxPools
}

// PoolOf is the pool that has a layer's keys and values.
func (c *Cache) PoolOf(layer int) Pool {
	if c.Layers[layer].Window > 0 {
		return c.Pools() - 1
	}
	return FullPool
}

// Holder is the layer whose keys and values a layer reads: itself, unless it shares another's.
func (c *Cache) Holder(layer int) int {
	if state := c.Layers[layer]; state.Kind == model.Shared {
		return state.From
	}
	return layer
}

// Held lists the layers that keep keys and values of their own in a pool.
func (c *Cache) Held(pool Pool) (layers []int) {
	for layer, state := range c.Layers {
		if state.Kind == model.Cached && c.PoolOf(layer) == pool {
			layers = append(layers, layer)
		}
	}
	return layers
}

// PagesIn is the size of a pool.
func (c *Cache) PagesIn(pool Pool) int {
	if pool == FullPool {
		return c.Pages
	}
	return min(c.granted(c.Window), c.Pages)
}

// Recurrent reports whether any layer is.
func (c *Cache) Recurrent() bool {
	return slices.ContainsFunc(c.Layers, func(s model.State) bool { return s.Kind == model.Recurrent })
}

// SnapshotCount is the number of snapshots that the cache has.
func (c *Cache) SnapshotCount() int { return c.granted(c.Snapshots) }

// EntryCount is the number of entries in its journal.
func (c *Cache) EntryCount() int { return c.granted(c.Journal) }

// RecurrentBytes returns the sizes of a snapshot and of an entry, without padding.
func (c *Cache) RecurrentBytes() (snapshot, entry int64) {
	for _, state := range c.Layers {
		r := state.Recurrence
		snapshot += 4 * (int64(r.Taps-1)*int64(r.Channels) + int64(r.KeyDim)*int64(r.Values()))
		entry += 4 * int64(r.Channels+r.ValueHeads+r.Keys()+r.Values())
	}
	return snapshot, entry
}

// PageBytes is the size of one of a pool's pages, without any padding that a backend adds.
func (c *Cache) PageBytes(pool Pool) (bytes int64) {
	for _, layer := range c.Held(pool) {
		bytes += int64(c.Layers[layer].KVHeads) * int64(c.Layers[layer].HeadDim) * PageSize * 2 * 2
	}
	return bytes
}

// Bytes is the size of the whole cache, without padding.
func (c *Cache) Bytes() (bytes int64) {
	for pool := range c.Pools() {
		bytes += int64(c.PagesIn(pool)) * c.PageBytes(pool)
	}
	snapshot, entry := c.RecurrentBytes()
	return bytes + int64(c.SnapshotCount())*snapshot + int64(c.EntryCount())*entry
}

// Capacity spells for a person how much the cache holds.
func (c *Cache) Capacity() string {
	text := fmt.Sprintf("%d tokens", c.Pages*PageSize)
	if c.Pools() > WindowPool && len(c.Held(WindowPool)) > 0 {
		text += fmt.Sprintf(" (%d in the layers with a window)", c.PagesIn(WindowPool)*PageSize)
	}
	if snapshot, _ := c.RecurrentBytes(); snapshot > 0 {
		text += fmt.Sprintf(" and %d × %s of recurrent state", c.SnapshotCount(), Size(snapshot))
	}
	return text
}

// check refuses a batch that leaves one of the cache's pools.
func (c *Cache) check(b *Batch) error {
	for _, move := range b.Moves {
		if pages := c.PagesIn(move.Pool); move.Pool >= c.Pools() || !within(move.From, pages*PageSize) || !within(move.To, pages*PageSize) {
			return fmt.Errorf("a move from slot %d to %d leaves a cache of %d pages", move.From, move.To, pages)
		}
	}
	for pool := range c.Pools() {
		if err := checkTables(b.Tables(pool), c.PagesIn(pool), b.Rows); err != nil {
			return err
		}
	}
	if c.Recurrent() {
		return c.checkWalks(b)
	}
	return nil
}

func checkTables(tables [][]int32, size int, rows []Row) error {
	for _, pages := range tables {
		for _, page := range pages {
			if !within(page, size) {
				return fmt.Errorf("page %d is outside a cache of %d", page, size)
			}
		}
	}
	for i := range rows {
		row := &rows[i]
		if !within(row.Sequence, len(tables)) || row.Position < 0 || row.Straight() < 0 || row.Ahead < 0 || row.Ahead > 0 && len(row.Path) > 0 {
			return fmt.Errorf("row %d has no place in sequence %d at position %d", i, row.Sequence, row.Position)
		}
		last := int32(row.Straight() - 1)
		for _, cell := range row.Path {
			if cell <= last {
				return fmt.Errorf("the path of row %d does not rise", i)
			}
			last = cell
		}
		if !within(last, len(tables[row.Sequence])*PageSize) {
			return fmt.Errorf("cell %d of row %d is beyond its sequence's pages", last, i)
		}
	}
	return nil
}
