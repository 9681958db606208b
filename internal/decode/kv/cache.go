package kv

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// sharedBytes bounds the pages of a pool that are asked for beyond what one request needs.
const sharedBytes = 2 << 30

// Load is what a cache is sized for.
type Load struct {
	Context  int // the most tokens of a request
	Least    int // to which a plan may cut that
	Requests int // at once
	Rows     int // in a pass
}

// NewCache describes a model's cache. Layers with a window get a pool of their
// own, unless that would hold a whole context anyway.
func NewCache(c *model.Config, load Load) *ref.Cache {
	cache := ref.NewCache(c, Pages(min(load.Least, load.Context)))
	forAll := func(one int, pool ref.Pool) int {
		return max(one, min(one*load.Requests, pagesIn(sharedBytes, cache, pool)))
	}

	whole := Pages(load.Context) + 1 // a tree's branches take cells of their own
	window := widestWindow(cache)
	if recent := Pages(window+rewind+load.Rows) + 1; window > 0 && recent < whole { // it may start anywhere in a page
		cache.Window.Least = recent
		cache.Window.Most, cache.Window.When = forAll(recent, ref.WindowPool), forAll(whole, ref.FullPool)
	}
	cache.Pages = forAll(whole, ref.FullPool)
	return cache
}
