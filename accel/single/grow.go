package single

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// firstPages is what a cache takes as it loads, unless its least size is more.
const firstPages = 4096 / ref.PageSize

// StartingPages is how much of a cache is allocated as it loads. The rest of what
// was planned is left to other programs until a batch needs it.
func StartingPages(c *ref.Cache) int { return max(min(max(c.MinPages, firstPages), c.Pages), 1) }

// startSmall cuts a cache that has been laid out, and not yet allocated, to its starting size.
func (c *cache) startSmall() {
	small := c.Cache
	small.Pages = StartingPages(&c.Cache)
	small.Window.Most = small.Window.Least // one request's share
	for _, p := range c.pools {
		p.slots = small.PagesIn(p.Pool) * ref.PageSize
		for _, s := range p.shards {
			s.resize(p.slots)
		}
	}
	c.snapshots.startWith(carry + 1 + c.Snapshots.Least)
	c.journal.startWith(max(c.Journal.Least, 1))
}

func (s *shelf) startWith(count int) {
	for _, b := range s.buffers {
		b.words = b.words / s.count * count
	}
	s.count = count
}

// pagesOf is the size of the smallest pool that has every page of a batch.
func (p *pool) pagesOf(b *ref.Batch) int {
	last := int32(0)
	for _, pages := range b.Tables(p.Pool) {
		if len(pages) > 0 {
			last = max(last, slices.Max(pages))
		}
	}
	for _, move := range b.Moves {
		if move.Pool == p.Pool {
			last = max(last, move.From/ref.PageSize, move.To/ref.PageSize)
		}
	}
	return int(last) + 1
}

// growCache makes room for a batch.
func (m *Machine) growCache(c *cache, b *ref.Batch) error {
	if c == nil {
		return nil
	}
	for _, pool := range c.pools {
		if err := m.growPool(c, pool, pool.pagesOf(b)); err != nil {
			return m.failed(err)
		}
	}
	snapshots, entries := placesOf(b.Walks)
	if err := m.growShelf(c, &c.snapshots, carry+1+snapshots); err != nil {
		return m.failed(err)
	}
	return m.failed(m.growShelf(c, &c.journal, entries))
}

// placesOf counts the snapshots and the entries up to the last that some walks name.
func placesOf(walks []ref.Walk) (snapshots, entries int) {
	for _, walk := range walks {
		for _, step := range walk {
			if step.Kind == ref.Load || step.Kind == ref.Save {
				snapshots = max(snapshots, int(step.Place)+1)
			} else {
				entries = max(entries, int(step.Place)+1)
			}
		}
	}
	return snapshots, entries
}

func (m *Machine) growShelf(c *cache, s *shelf, count int) error {
	if count <= s.count || len(s.buffers) == 0 {
		return nil
	}
	m.forgetRecordings(c)
	count = min(max(count, s.count*3/2), s.planned)
	var held []byte
	for _, b := range s.buffers {
		held = resized(held, 4*b.words)
		if err := m.widen(b, 1, b.words/s.count*count, held); err != nil {
			return err
		}
	}
	s.count = count
	return nil
}

// forgetRecordings frees those whose commands name a cache's old buffers.
func (m *Machine) forgetRecordings(c *cache) {
	for _, p := range m.layout.programs {
		if p.cache == c {
			for _, r := range p.recordings {
				r.free()
			}
			p.recordings = nil
		}
	}
}

// growPool grows a pool by at least half, so that little is copied in all.
func (m *Machine) growPool(c *cache, pool *pool, pages int) error {
	if pages*ref.PageSize <= pool.slots {
		return nil
	}
	m.forgetRecordings(c)
	slots := min(max(pages, pool.slots/ref.PageSize*3/2), c.PagesIn(pool.Pool)) * ref.PageSize
	var held []byte
	for _, s := range pool.shards {
		for _, planes := range []*buffer{s.keys, s.values} {
			held = resized(held, 4*planes.words)
			if err := m.widen(planes, s.count, slots*s.cellWords, held); err != nil {
				return err
			}
		}
	}
	pool.slots = slots
	return nil
}

// widen gives each of a buffer's planes so many words. Their contents wait on
// the host, since the plan has no room for the old buffer beside the new.
func (m *Machine) widen(b *buffer, planes, words int, held []byte) error {
	device := m.device.driver
	if err := device.Read(b.handle, 0, held); err != nil {
		return err
	}
	b.handle.Free()
	b.handle, b.words = nil, planes*words
	handle, err := device.NewBuffer(4*int64(b.words), b.memory)
	if err != nil {
		return err
	}
	b.handle = handle
	for plane, contents := range slices.Collect(slices.Chunk(held, len(held)/planes)) {
		if err := device.Write(handle, 4*int64(plane*words), contents); err != nil {
			return err
		}
	}
	return nil
}
