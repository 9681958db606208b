package kv

import (
	"container/list"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// A cache has a snapshot for each request that runs, and more for checkpoints.
const (
	checkpointShare  = 128 << 20 // bytes for each request
	checkpointBytes  = 1 << 30   // for all of them
	leastCheckpoints = 3         // which a turn of a chat needs, whatever their size; each further request keeps one
	mostCheckpoints  = 256

	// grantSteps is the pages that a plan has to give up, so that it need not give up all its spare snapshots at once.
	grantSteps = 16
)

// The journal holds a pass's drafts, and what the pass before accepted.
const (
	leastEntries = 16
	mostEntries  = 128
)

// sizeRecurrent plans what a cache's recurrent layers keep. When memory is
// short, that gets about as much of what can be spared as the pages do.
func sizeRecurrent(cache *ref.Cache, load Load) {
	snapshotBytes, entryBytes := cache.RecurrentBytes()
	requests := max(load.Requests, 1)
	least, snapshots := 1, requests
	if !load.Once {
		bytes := min(int64(requests)*checkpointShare, checkpointBytes)
		least += leastCheckpoints
		snapshots += max(int(min(bytes/snapshotBytes, mostCheckpoints)), requests-1+leastCheckpoints)
		cache.Pages = max(cache.Pages, cache.MinPages+min(snapshots-least, grantSteps))
	}
	when := min(cache.Pages, cache.MinPages+1+pagesIn(int64(snapshots)*snapshotBytes+mostEntries*entryBytes, cache, ref.FullPool))
	cache.Snapshots = ref.Quota{Least: least, Most: snapshots, When: when}
	cache.Journal = ref.Quota{Least: leastEntries, Most: mostEntries, When: when}
}

// numbers hands out those below a size. It prefers any that was used before, whose memory has been touched.
type numbers struct {
	stock
	free []int32
}

// has reports whether so many more can be taken.
func (n *numbers) has(more int) bool { return n.holds(n.touched - len(n.free) + more) }

func (n *numbers) take() (number int32) {
	if last := len(n.free) - 1; last >= 0 {
		number, n.free = n.free[last], n.free[:last]
		return number
	}
	n.touched++
	return int32(n.touched - 1)
}

func (n *numbers) giveBack(all ...int32) { n.free = append(n.free, all...) }

// snapshot has the recurrent layers' state after some text. It is a sequence's
// own, or else a checkpoint: one that no longer changes, from which any sequence may resume.
type snapshot struct {
	id     int32
	length int   // of the text
	page   *page // in which a checkpoint's text ends, once that is committed and until it is evicted
	users  int
	idle   *list.Element // its place among the idle checkpoints, while it has no users
}

// snapshots hands out those of a cache. Its size is zero if no layer is recurrent.
type snapshots struct {
	numbers
	idle list.List // of *snapshot, least recently used first
}

func (s *snapshots) available() bool { return s.idle.Len() > 0 || s.has(1) }

// take returns a snapshot with one user. One must be available.
func (s *snapshots) take() *snapshot {
	if !s.has(1) {
		s.drop(s.idle.Front().Value.(*snapshot))
	}
	return &snapshot{id: s.numbers.take(), users: 1}
}

func (s *snapshots) acquire(c *snapshot) {
	c.users++
	s.wake(c)
}

func (s *snapshots) release(c *snapshot) {
	switch c.users--; {
	case c.users > 0:
	case c.page == nil:
		s.giveBack(c.id)
	default:
		c.idle = s.idle.PushBack(c)
	}
}

// refresh makes an idle checkpoint the last to be evicted.
func (s *snapshots) refresh(c *snapshot) {
	if c != nil && c.idle != nil {
		s.idle.MoveToBack(c.idle)
	}
}

// drop takes a checkpoint from its page. It is free as soon as it has no users.
func (s *snapshots) drop(c *snapshot) {
	c.page.checkpoints = slices.DeleteFunc(c.page.checkpoints, func(other *snapshot) bool { return other == c })
	if c.page = nil; c.users == 0 {
		s.wake(c)
		s.giveBack(c.id)
	}
}

func (s *snapshots) wake(c *snapshot) {
	if c.idle != nil {
		s.idle.Remove(c.idle)
		c.idle = nil
	}
}

// checkpoint returns the page's last one within a length, or nil.
func (g *page) checkpoint(length int) (last *snapshot) {
	for _, c := range g.checkpoints {
		if c.length <= length && (last == nil || c.length > last.length) {
			last = c
		}
	}
	return last
}
