package single

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// cache is a ref.Cache on the device.
type cache struct {
	ref.Cache
	model.State
	slots     int // in a plane: as planned while memory is laid out, and then as allocated so far
	cellWords int
	shards    []shard
	cleared   []bool // by page; a page is cleared when a batch first uses it

	edits, editsUpload *buffer
}

// shard holds count planes, from first, where plane layer·KVHeads+head has
// every slot of that head.
type shard struct {
	keys, values *buffer
	first, count int
}

const editWords = 1 + 2*kernel.MaxEdits

func (l *layout) addCache(description *ref.Cache) error {
	state := description.Layers[0]
	if state.Window > 0 || slices.ContainsFunc(description.Layers, func(s model.State) bool { return s != state }) {
		return errors.New("the GPU kernels take no window, and no layers that differ; use --device cpu")
	}
	c := &cache{Cache: *description, State: state, slots: max(description.Pages, 1) * ref.PageSize, cellWords: kernel.CellWords(state.HeadDim)}
	if c.HeadDim > kernel.MaxHeadDim {
		return fmt.Errorf("the GPU kernels take heads of up to %d dimensions, and this model's have %d; use --device cpu", kernel.MaxHeadDim, c.HeadDim)
	}
	plane := c.slots * c.cellWords
	if err := l.fit(max(plane, editWords), fmt.Sprintf("one head's cache of %d tokens", c.slots), "lower -c, "); err != nil {
		return err
	}
	each := l.limit / plane
	if each > c.KVHeads {
		each -= each % c.KVHeads // so that a layer takes one dispatch
	}
	for first := 0; first < len(c.Layers)*c.KVHeads; first += each {
		count := min(each, len(c.Layers)*c.KVHeads-first)
		c.shards = append(c.shards, shard{newBuffer(&l.cached, driver.Local, count*plane), newBuffer(&l.cached, driver.Local, count*plane), first, count})
	}
	c.cleared = make([]bool, c.Pages)
	c.edits, c.editsUpload = newBuffer(&l.fixed, driver.Local, editWords), newBuffer(&l.fixed, driver.Upload, editWords)
	l.caches[description] = c
	return nil
}

// heads is some of a layer's heads, which lie in one shard.
type heads struct {
	shard
	firstHead, heads, plane int
}

func (c *cache) layer(layer int) (all []heads) {
	start := layer * c.KVHeads
	for _, s := range c.shards {
		if from, to := max(start, s.first), min(start+c.KVHeads, s.first+s.count); from < to {
			all = append(all, heads{s, from - start, to - from, from - s.first})
		}
	}
	return all
}

// appendEdits lists what must happen before a batch's first op, as pairs of
// slots, and takes it as done.
func (c *cache) appendEdits(edits []uint32, b *ref.Batch) []uint32 {
	use := func(page int32) {
		if !c.cleared[page] {
			c.cleared[page] = true
			edits = append(edits, word(kernel.None), uint32(page)*ref.PageSize)
		}
	}
	for _, pages := range b.Sequences {
		for _, page := range pages {
			use(page)
		}
	}
	for _, move := range b.Moves {
		use(move.From / ref.PageSize)
		use(move.To / ref.PageSize)
		edits = append(edits, uint32(move.From), uint32(move.To))
	}
	return edits
}

func (r *recorder) editCache(c *cache) {
	r.copy(c.editsUpload.whole(), c.edits.whole())
	for _, s := range c.shards {
		r.launch(gpu.EditCache{
			Threads: kernel.GroupSize,
			Edits:   c.edits.whole(), Keys: s.keys.whole(), Values: s.values.whole(),
			CellWords: c.cellWords, Slots: c.slots, Planes: s.count,
		}.Launch(over(s.count*c.cellWords, kernel.GroupSize)), cost{})
	}
}

func word(n int) uint32 { return uint32(n) }
