package single

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// cache is a ref.Cache on the device.
type cache struct {
	ref.Cache
	pools  []*pool
	layers [][]heads

	recurrences        []recurrence // by layer
	snapshots, journal shelf
}

// slots bounds the positions of a sequence.
func (c *cache) slots() int { return c.pools[ref.FullPool].slots }

// pool is the planes that have the same pages. A plane has every slot of one head of one layer.
type pool struct {
	ref.Pool
	slots   int // in a plane: as planned while memory is laid out, and then as allocated so far
	shards  []*shard
	cleared []bool // by page; a page is cleared when a batch first uses it

	edits, editsUpload *buffer
}

// shard holds count planes, of heads of one size.
type shard struct {
	keys, values     *buffer
	cellWords, count int
}

// heads is some of a layer's heads, which lie in one shard.
type heads struct {
	*shard
	firstHead, heads, plane int
}

const editWords = 1 + 2*kernel.MaxEdits

func (l *layout) addCache(description *ref.Cache) error {
	c := &cache{Cache: *description, layers: make([][]heads, len(description.Layers))}
	for name := range c.Pools() {
		p := &pool{Pool: name, slots: max(c.PagesIn(name), 1) * ref.PageSize, cleared: make([]bool, c.PagesIn(name))}
		c.pools = append(c.pools, p)
		for _, layer := range c.Held(name) {
			if err := l.addLayer(c, p, layer); err != nil {
				return err
			}
		}
		p.edits, p.editsUpload = newBuffer(&l.fixed, driver.Local, editWords), newBuffer(&l.fixed, driver.Upload, editWords)
	}
	for layer := range c.layers {
		c.layers[layer] = c.layers[c.Holder(layer)]
	}
	l.caches[description] = c
	return l.addRecurrent(c)
}

// addLayer keeps a layer's heads in one shard if they fit, so that it takes one dispatch.
func (l *layout) addLayer(c *cache, p *pool, layer int) error {
	state := c.Layers[layer]
	if state.HeadDim > kernel.MaxHeadDim {
		return fmt.Errorf("the GPU kernels take heads of up to %d dimensions, and this model's have %d; use --device cpu", kernel.MaxHeadDim, state.HeadDim)
	}
	cellWords := kernel.CellWords(state.HeadDim)
	plane := p.slots * cellWords
	if err := l.fit(max(plane, editWords), fmt.Sprintf("one head's cache of %d tokens", p.slots), "lower -c, "); err != nil {
		return err
	}
	most, together := l.limit/plane, state.KVHeads
	if together > most {
		together = 1
	}
	for first := 0; first < state.KVHeads; {
		i := slices.IndexFunc(p.shards, func(s *shard) bool { return s.cellWords == cellWords && s.count+together <= most })
		if i < 0 {
			i, p.shards = len(p.shards), append(p.shards, &shard{newBuffer(&l.cached, driver.Local, 0), newBuffer(&l.cached, driver.Local, 0), cellWords, 0})
		}
		s := p.shards[i]
		count := min(state.KVHeads-first, most-s.count)
		c.layers[layer] = append(c.layers[layer], heads{s, first, count, s.count})
		first, s.count = first+count, s.count+count
		s.resize(p.slots)
	}
	return nil
}

func (s *shard) resize(slots int) {
	s.keys.words, s.values.words = s.count*slots*s.cellWords, s.count*slots*s.cellWords
}

// appendEdits lists what must happen before a batch's first op, as pairs of
// slots, and takes it as done.
func (p *pool) appendEdits(edits []uint32, b *ref.Batch) []uint32 {
	if len(p.shards) == 0 {
		return edits
	}
	use := func(page int32) {
		if !p.cleared[page] {
			p.cleared[page] = true
			edits = append(edits, word(kernel.None), uint32(page)*ref.PageSize)
		}
	}
	for _, pages := range b.Tables(p.Pool) {
		for _, page := range pages {
			use(page)
		}
	}
	for _, move := range b.Moves {
		if move.Pool == p.Pool {
			use(move.From / ref.PageSize)
			use(move.To / ref.PageSize)
			edits = append(edits, uint32(move.From), uint32(move.To))
		}
	}
	return edits
}

func (r *recorder) editCache(p *pool) {
	r.copy(p.editsUpload.whole(), p.edits.whole())
	for _, s := range p.shards {
		r.launch(gpu.EditCache{
			Threads: kernel.GroupSize,
			Edits:   p.edits.whole(), Keys: s.keys.whole(), Values: s.values.whole(),
			CellWords: s.cellWords, Slots: p.slots, Planes: s.count,
		}.Launch(over(s.count*s.cellWords, kernel.GroupSize)), cost{})
	}
}

func word(n int) uint32 { return uint32(n) }
