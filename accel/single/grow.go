package single

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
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
	var counts [ref.Parts]int
	for _, pool := range c.pools {
		counts[pool.Pool] = pool.pagesOf(b)
	}
	counts[ref.Snapshots], counts[ref.Entries] = placesOf(b.Walks)
	for part, count := range counts {
		if err := m.growPart(c, ref.Part(part), count); err != nil {
			return err
		}
	}
	return nil
}

// Grow implements ref.Machine.
func (m *Machine) Grow(source *ref.Program, part ref.Part, count int) error {
	p, err := m.accept(source, new(ref.Batch))
	if err != nil {
		return err
	}
	m.device.turn.Lock()
	defer m.device.turn.Unlock()
	if m.err != nil {
		return m.err
	}
	return m.growPart(p.cache, part, count)
}

func (m *Machine) growPart(c *cache, part ref.Part, count int) (err error) {
	switch {
	case int(part) < len(c.pools):
		err = m.growPool(c, c.pools[part], count)
	case part == ref.Snapshots:
		err = m.growShelf(c, &c.snapshots, carry+1+count)
	case part == ref.Entries:
		err = m.growShelf(c, &c.journal, count)
	}
	if errors.Is(err, ref.ErrNoMemory) {
		return err
	}
	return m.failed(err)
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

func (m *Machine) growShelf(c *cache, s *shelf, count int) (err error) {
	if count <= s.count || len(s.buffers) == 0 {
		return nil
	}
	var all []stretch
	for _, b := range s.buffers {
		all = append(all, stretch{b, 1, b.words / s.count})
	}
	s.count, err = m.grow(c, all, s.count, count, min(s.count*3/2, s.planned))
	return err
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

func (m *Machine) growPool(c *cache, pool *pool, pages int) (err error) {
	had := pool.slots / ref.PageSize
	if pages <= had {
		return nil
	}
	var all []stretch
	for _, s := range pool.shards {
		all = append(all, stretch{s.keys, s.count, ref.PageSize * s.cellWords}, stretch{s.values, s.count, ref.PageSize * s.cellWords})
	}
	pages, err = m.grow(c, all, had, pages, min(had*3/2, c.PagesIn(pool.Pool)))
	pool.slots = pages * ref.PageSize
	return err
}

// stretch is a buffer whose planes each have so many words for a page, a snapshot or an entry.
type stretch struct {
	*buffer
	planes, each int
}

// grow takes some buffers from one count to a roomy one, so that little is copied in all, or else to the one that is needed.
// It returns the count that they have. After ref.ErrNoMemory they are as they were.
func (m *Machine) grow(c *cache, all []stretch, had, needed, roomy int) (int, error) {
	m.forgetRecordings(c)
	count := max(needed, roomy)
	for i, s := range all {
		err := m.resize(s, count)
		if err == nil {
			continue
		} else if !errors.Is(err, driver.ErrOutOfMemory) || s.handle == nil {
			return had, err
		}
		for _, grown := range all[:i] {
			if err := m.resize(grown, had); err != nil {
				return had, err
			}
		}
		if count > needed {
			return m.grow(c, all, had, needed, needed)
		}
		return had, fmt.Errorf("%w on %s; %s", ref.ErrNoMemory, m.device.Name, lessMemory)
	}
	return count, nil
}

// resize gives a buffer another count. Its contents wait on the host, since the plan has no room for the old
// buffer beside the new. If that fails it keeps its size, or if even that is gone, has no handle.
func (m *Machine) resize(s stretch, count int) error {
	held := make([]byte, 4*s.words)
	if err := m.device.driver.Read(s.handle, 0, held); err != nil {
		return err
	}
	s.handle.Free()
	s.handle = nil
	err := m.refill(s, count*s.each, held)
	if errors.Is(err, driver.ErrOutOfMemory) {
		return cmp.Or(m.refill(s, s.words/s.planes, held), err)
	}
	return err
}

// refill allocates a buffer whose planes have so many words, and writes what they held.
func (m *Machine) refill(s stretch, words int, held []byte) error {
	handle, err := m.device.driver.NewBuffer(4*int64(s.planes*words), s.memory)
	if err != nil {
		return err
	}
	for plane, contents := range slices.Collect(slices.Chunk(held, len(held)/s.planes)) {
		if err := m.device.driver.Write(handle, 4*int64(plane*words), contents[:min(len(contents), 4*words)]); err != nil {
			handle.Free()
			return err
		}
	}
	s.handle, s.words = handle, s.planes*words
	return nil
}
