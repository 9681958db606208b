package cpu

import (
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// cache holds keys and values as the Mix kernels read them. In a page, each
// head of each layer has its keys as [dimension][cell], so that the lanes score
// 64 cells at once, then its values as [chunk][cell][64 dimensions].
type cache struct {
	*ref.Cache
	arena  *host.Arena
	pools  []pages
	layers [][]plane // by layer and head
	planes []plane   // each of those once
	states *states   // nil if no layer is recurrent
}

// pages is one pool's memory.
type pages struct {
	mapped [][]uint16 // nil until a batch uses it
	size   int
}

// plane is one head of one layer, through all the pages of its pool.
type plane struct {
	pages       [][]uint16
	pool        ref.Pool
	at          int // in a page
	dim, chunks int // chunks of a value
}

const (
	chunkSize = ref.PageSize * tile.MixWidth
	slabBytes = 64 << 20 // pages are mapped this many bytes at a time
)

func newCache(description *ref.Cache, arena *host.Arena) *cache {
	c := &cache{Cache: description, arena: arena, layers: make([][]plane, len(description.Layers))}
	for pool := range c.Pools() {
		p := pages{mapped: make([][]uint16, c.PagesIn(pool))}
		for _, layer := range c.Held(pool) {
			dim := c.Layers[layer].HeadDim
			for range c.Layers[layer].KVHeads {
				head := plane{p.mapped, pool, p.size, dim, ceilDiv(dim, tile.MixWidth)}
				c.layers[layer], c.planes, p.size = append(c.layers[layer], head), append(c.planes, head), p.size+head.size()
			}
		}
		c.pools = append(c.pools, p)
	}
	for layer := range c.layers {
		c.layers[layer] = c.layers[c.Holder(layer)]
	}
	if c.Recurrent() {
		c.states = newStates(description)
	}
	return c
}

// reserve maps the pages that a batch uses.
func (c *cache) reserve(b *ref.Batch) error {
	var err error
	if c.states != nil {
		err = c.states.reserve(c.arena, b)
	}
	need := func(pool ref.Pool, page int32) {
		if err == nil {
			err = c.pools[pool].reserve(c.arena, int(page), int(page)+1)
		}
	}
	for pool := range c.Pools() {
		for _, table := range b.Tables(pool) {
			for _, page := range table {
				need(pool, page)
			}
		}
	}
	for _, move := range b.Moves {
		need(move.Pool, move.From/ref.PageSize)
		need(move.Pool, move.To/ref.PageSize)
	}
	return err
}

// reserve maps the slabs that some pages lie in: all of them, or none.
func (p *pages) reserve(arena *host.Arena, first, end int) error {
	for first < end && p.mapped[first] != nil {
		first++
	}
	if first == end || p.size == 0 {
		return nil
	}
	slab := max(slabBytes/(2*p.size), 1)
	first, end = first/slab*slab, min(ceilDiv(end, slab)*slab, len(p.mapped))
	memory, err := extend(arena, 2*int64(end-first)*int64(p.size), end <= slab)
	if err != nil {
		return err
	}
	for page := first; page < end; page++ {
		if p.mapped[page] == nil {
			p.mapped[page] = host.View[uint16](memory)[(page-first)*p.size:][:p.size]
		}
	}
	return nil
}

// headroom is what a cache leaves to the Go heap, for which a refusal is fatal.
const headroom = 128 << 20

// extend allocates more of a cache. Only what no request can do without may take the last of the memory.
func extend(arena *host.Arena, bytes int64, vital bool) ([]byte, error) {
	if !vital {
		if err := host.Probe(bytes + headroom); err != nil {
			return nil, err
		}
	}
	return arena.Allocate(bytes, true)
}

func (p *plane) size() int { return p.dim*ref.PageSize + p.chunks*chunkSize }

// page returns the keys and values in one page.
func (p *plane) page(page int32) (keys, values []uint16) {
	both := p.pages[page][p.at:][:p.size()]
	return both[:p.dim*ref.PageSize], both[p.dim*ref.PageSize:]
}

// storeKey writes one cell's key.
func (p *plane) storeKey(slot int, key []uint16) {
	keys, _ := p.page(int32(slot / ref.PageSize))
	keys = keys[slot%ref.PageSize:]
	for i, half := range key[:p.dim] {
		keys[i*ref.PageSize] = half
	}
}

// value returns one chunk of one cell's value.
func (p *plane) value(slot, chunk int) []uint16 {
	_, values := p.page(int32(slot / ref.PageSize))
	return values[chunk*chunkSize+slot%ref.PageSize*tile.MixWidth:][:tile.MixWidth]
}

// move makes those of the moves that are in the plane's pool.
func (p *plane) move(moves []ref.Move) {
	for _, move := range moves {
		if move.Pool != p.pool {
			continue
		}
		from, _ := p.page(move.From / ref.PageSize)
		to, _ := p.page(move.To / ref.PageSize)
		from, to = from[move.From%ref.PageSize:], to[move.To%ref.PageSize:]
		for i := range p.dim {
			to[i*ref.PageSize] = from[i*ref.PageSize]
		}
		for chunk := range p.chunks {
			copy(p.value(int(move.To), chunk), p.value(int(move.From), chunk))
		}
	}
}
