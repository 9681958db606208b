package accel

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// narrowed returns a plan with the target on one GPU, if --device auto has opened
// several and that costs no layer and no context. Otherwise it returns the plan
// that it is given, as each crossing between devices goes through the host.
func (b *backend) narrowed(w ref.Workload, wide *plan) *plan {
	if r := &b.target; r.named || len(r.places) == 1 || r.shares != nil || b.settings.SplitMode != "" {
		return wide
	}
	reached := pagesOf(w)
	largestFirst := slices.SortedStableFunc(slices.Values(b.target.places), func(i, j int) int {
		return cmp.Compare(b.places[j].room(), b.places[i].room())
	})
	for _, at := range largestFirst {
		wide.wanted.restore()
		p, err := b.planOn(w, at)
		if err == nil && len(p.notes) == 0 && reached.met() {
			return p
		}
	}
	reached.restore()
	return wide
}

// pages is the size that each cache had at some time.
type pages map[*ref.Cache]int

func pagesOf(w ref.Workload) pages {
	sizes := pages{}
	for _, cache := range ref.Caches(w.Programs()) {
		sizes[cache] = cache.Pages
	}
	return sizes
}

func (sizes pages) restore() {
	for cache, size := range sizes {
		cache.Pages = size
	}
}

// met reports whether no cache is smaller now.
func (sizes pages) met() bool {
	for cache, size := range sizes {
		if cache.Pages < size {
			return false
		}
	}
	return true
}
