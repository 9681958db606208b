package cpu

import (
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// cache holds keys and values as the Mix kernels read them. In a page, each
// head of each layer has its keys as [dimension][cell], so that the lanes score
// 64 cells at once, then its values as [band][cell][64 dimensions].
type cache struct {
	*ref.Cache
	arena *host.Arena
	pages [][]uint16 // nil until a batch uses it
	bands int        // of a value
}

const (
	bandSize  = ref.PageSize * tile.MixWidth
	slabBytes = 64 << 20 // pages are mapped this many bytes at a time
)

func newCache(c *ref.Cache, arena *host.Arena) *cache {
	return &cache{c, arena, make([][]uint16, c.Pages), ceilDiv(c.HeadDim, tile.MixWidth)}
}

func (c *cache) headSize() int { return c.HeadDim*ref.PageSize + c.bands*bandSize }

// head returns the keys and values in one page, of a head counted across all layers.
func (c *cache) head(page int32, head int) (keys, values []uint16) {
	both := c.pages[page][head*c.headSize():][:c.headSize()]
	return both[:c.HeadDim*ref.PageSize], both[c.HeadDim*ref.PageSize:]
}

// reserve maps the pages that a batch uses.
func (c *cache) reserve(b *ref.Batch) error {
	var err error
	need := func(page int32) {
		if err == nil && c.pages[page] == nil {
			err = c.mapSlab(int(page))
		}
	}
	for _, pages := range b.Sequences {
		for _, page := range pages {
			need(page)
		}
	}
	for _, move := range b.Moves {
		need(move.From / ref.PageSize)
		need(move.To / ref.PageSize)
	}
	return err
}

func (c *cache) mapSlab(page int) error {
	size := c.Layers * c.KVHeads * c.headSize()
	count := max(slabBytes/(2*size), 1)
	first := page / count * count
	count = min(count, len(c.pages)-first)
	slab, err := c.arena.Allocate(2*int64(count)*int64(size), true)
	if err != nil {
		return err
	}
	for i := range count {
		c.pages[first+i] = host.View[uint16](slab)[i*size:][:size]
	}
	return nil
}

// storeKey writes one cell's key.
func (c *cache) storeKey(slot, head int, key []uint16) {
	keys, _ := c.head(int32(slot/ref.PageSize), head)
	keys = keys[slot%ref.PageSize:]
	for i, half := range key[:c.HeadDim] {
		keys[i*ref.PageSize] = half
	}
}

// value returns one band of one cell's value.
func (c *cache) value(slot, head, band int) []uint16 {
	_, values := c.head(int32(slot/ref.PageSize), head)
	return values[band*bandSize+slot%ref.PageSize*tile.MixWidth:][:tile.MixWidth]
}

func (c *cache) move(head int, moves []ref.Move) {
	for _, move := range moves {
		from, _ := c.head(move.From/ref.PageSize, head)
		to, _ := c.head(move.To/ref.PageSize, head)
		from, to = from[move.From%ref.PageSize:], to[move.To%ref.PageSize:]
		for i := range c.HeadDim {
			to[i*ref.PageSize] = from[i*ref.PageSize]
		}
		for band := range c.bands {
			copy(c.value(int(move.To), head, band), c.value(int(move.From), head, band))
		}
	}
}
