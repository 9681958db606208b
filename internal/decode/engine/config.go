package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// Config describes an engine. Only the first three fields are required.
type Config struct {
	Backend   ref.Backend
	Target    *model.Model
	Tokenizer *tokenizer.Tokenizer

	Draft       draft.Network   // a draft model or a head
	Guessers    []draft.Guesser // besides those that are built in
	Speculation draft.Settings
	Archive     Archive // or nil

	Context      int // the most tokens of a request; by default the model's, cut to what fits
	DraftContext int
	Batch        int // the most rows of a pass
	Parallel     int // the most requests that run at once
	Pages        int // of the target's cache, in place of what the context and Parallel call for

	Once bool // there will be one request, so the cache need keep nothing for a later one

	Notice func(line string)
	Now    func() time.Time
}

// Archive keeps what the drafters have learnt from one engine to the next.
type Archive interface {
	// Load comes once the device is known. The network is empty if there is none.
	Load(device string, network draft.Kind) draft.Saved
	// Store comes as the engine closes.
	Store(draft.Saved)
}

const (
	defaultBatch    = 256
	defaultParallel = 8
	maxBatch        = 4096 // a larger pass is no faster, and its scratch is large
	logitRows       = 64   // in a pass, unless more requests than that run at once
	leastContext    = 512  // to which a default context may be cut
)

// settle checks the configuration and fills in its defaults.
func (c *Config) settle() error {
	for _, size := range []struct {
		flag  string
		value int
	}{{"-c", c.Context}, {"-cd", c.DraftContext}, {"-b", c.Batch}, {"-np", c.Parallel}} {
		if size.value < 0 {
			return fmt.Errorf("%s %d: give a positive number, or 0 for the default", size.flag, size.value)
		}
	}
	if c.Notice == nil {
		c.Notice = func(string) {}
	}
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Context > c.Target.Context {
		c.Notice(fmt.Sprintf("-c %d is more than the model was trained for; using %d", c.Context, c.Target.Context))
		c.Context = c.Target.Context
	}
	if c.Batch > maxBatch {
		c.Notice(fmt.Sprintf("-b %d is more than a pass can use; using %d", c.Batch, maxBatch))
	}
	c.Batch = min(cmp.Or(c.Batch, defaultBatch), maxBatch)
	if c.Parallel > c.Batch {
		c.Notice(fmt.Sprintf("-np %d is more than the rows of a pass; running %d requests at once", c.Parallel, c.Batch))
	}
	c.Parallel = min(cmp.Or(c.Parallel, defaultParallel), c.Batch)

	if err := c.Speculation.RefuseNetworks(); err != nil && c.Draft == nil {
		return err
	}
	for _, kind := range c.Speculation.Kinds {
		if kind.NeedsNetwork() && !slices.Contains(c.Speculation.Kinds, c.Draft.Kind()) {
			return fmt.Errorf("--spec-type %s does not match -md, whose kind is %s; use that, or auto", kind, c.Draft.Kind())
		}
	}
	if c.Draft == nil && c.DraftContext > 0 {
		c.Notice("-cd has no effect without a draft")
	} else if context := cmp.Or(c.Context, c.Target.Context); c.DraftContext > context {
		c.Notice(fmt.Sprintf("-cd %d is more than the target's context; using %d", c.DraftContext, context))
	}
	if c.Speculation.Width > draft.MaxWidth {
		c.Notice(fmt.Sprintf("--draft-width %d is more than a pass can check; using %d", c.Speculation.Width, draft.MaxWidth))
	}
	return c.Speculation.Validate()
}

// workload records the programs. The target's is the first.
func (c *Config) workload() ref.Workload {
	context := cmp.Or(c.Context, c.Target.Context)
	cache := kv.NewCache(&c.Target.Config, kv.Load{
		Context: context, Least: cmp.Or(c.Context, leastContext), Requests: c.Parallel, Rows: c.Batch, Once: c.Once,
	})
	if c.Pages > 0 {
		cache.Pages, cache.MinPages = c.Pages, min(c.Pages, cache.MinPages)
	}
	rows := min(c.Batch, cache.Pages*ref.PageSize)
	target := &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: min(rows, max(logitRows, c.Parallel))}

	w := ref.Workload{Target: []*ref.Program{target}}
	var taps ref.Taps
	if c.Draft != nil {
		w.Draft, taps = c.Draft.Record(draft.Limits{Rows: rows, Context: min(cmp.Or(c.DraftContext, context), context), Requests: c.Parallel, Once: c.Once, Cache: cache})
	}
	ref.Forward(target, c.Target, taps)
	return w
}

// context is the most tokens of a request, once the cache has been planned.
func (c *Config) context(cache *ref.Cache) int {
	return min(cmp.Or(c.Context, c.Target.Context), cache.Pages*ref.PageSize)
}

// Plan describes where an engine's memory would go, without loading anything.
func Plan(config Config) (string, error) {
	if err := config.settle(); err != nil {
		return "", err
	}
	w := config.workload()
	plan, err := config.Backend.Plan(w)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%scontext: %d tokens\n", plan, config.context(w.Target[0].Cache)), nil
}
