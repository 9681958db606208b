package kv

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// sharedBytes bounds the pages of the FullPool that are asked for beyond what one request needs.
const sharedBytes = 2 << 30

// Load is what a cache is sized for.
type Load struct {
	Context  int // the most tokens of a request
	Least    int // to which a plan may cut that
	Requests int // at once
	Rows     int // in a pass

	// Once says that no request will go on from another's prompt, so that no room is needed to keep its window or its state.
	Once bool
}

// NewCache describes a model's cache. Layers with a window get a pool of their
// own, unless that would hold a whole context anyway.
func NewCache(c *model.Config, load Load) *ref.Cache {
	cache := ref.NewCache(c, Pages(min(load.Least, load.Context)))
	whole := Pages(load.Context) + 1 // a tree's branches take cells of their own
	window := widestWindow(cache)
	if recent := Pages(window+rewind+load.Rows) + 1; window > 0 && recent < whole { // it may start anywhere in a page
		windows := load.Requests + 1
		if load.Once {
			windows--
		}
		cache.Window.Least = recent
		cache.Window.Most = recent * max(windows, 1) // a request cannot run without its share, however short its text
	}
	cache.Pages = max(whole, min(whole*load.Requests, pagesIn(sharedBytes, cache, ref.FullPool)))
	if cache.Pools() > ref.WindowPool {
		cache.Window.When = cache.Pages
	}
	if cache.Recurrent() {
		sizeRecurrent(cache, load)
	}
	return cache
}

// Ring completes a batch of a lone sequence, whose cell c is slot c of the FullPool.
// In any WindowPool its pages take turns, as those of a ring do. Recurrent layers take its rows as one text.
func Ring(cache *ref.Cache, b *ref.Batch) {
	b.Walks = ref.LoneWalk(b.Rows)
	if cache.Pools() <= ref.WindowPool {
		return
	}
	size := int32(cache.PagesIn(ref.WindowPool))
	for _, pages := range b.Sequences {
		table := make([]int32, len(pages))
		for i, page := range pages {
			table[i] = page % size
		}
		b.Windows = append(b.Windows, table)
	}
	for _, move := range b.Moves {
		b.Moves = append(b.Moves, ref.Move{From: move.From % (size * ref.PageSize), To: move.To % (size * ref.PageSize), Pool: ref.WindowPool})
	}
}
