package check

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// Speed is what a backend does with a small built-in model.
type Speed struct {
	Device   string
	Weights  int64  // bytes
	Passes   []Pass // one row first, and then more
	Variants string // a table of the kernels chosen, if the backend has any
	Profile  string // a table of each kernel's time in a pass of one row, likewise
}

// Pass is the best time for a batch of so many rows.
type Pass struct {
	Rows    int
	Seconds float64
}

// Rate is in tokens a second.
func (p Pass) Rate() float64 { return float64(p.Rows) / p.Seconds }

// SpeedShape describes the model that Measure times.
const SpeedShape = "4 layers of Qwen3-1.7B's sizes in Q4_K_M, with a vocabulary of 8,192"

const (
	// Each size of pass repeats for speedWindow, so that a GPU's clock has risen. One that may take longer than
	// slowPass is left out.
	speedWindow = 250 * time.Millisecond
	slowPass    = 4 * time.Second
)

var speedRows = []int{1, 4, 8, 64, 256}

// speedModel is larger than a CPU's caches, and loads in a moment.
func speedModel() *model.Model {
	c := synth.Tiny("qwen3")
	c.Layers, c.Vocabulary, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.HeadDim = 4, 8192, 2048, 6144, 16, 8, 128
	c.Rope.Factors = nil
	return synth.New(c, synth.Options{Formats: synth.Q4KM})
}

// Measure times passes of several sizes, as in decoding, checking a draft and reading a prompt.
func Measure(ctx context.Context, backend ref.Backend) (s Speed, err error) {
	m, most := speedModel(), speedRows[len(speedRows)-1]
	cache := ref.NewCache(&m.Config, most/ref.PageSize)
	p := &ref.Program{Cache: cache, MaxRows: most, MaxGathered: draftRows}
	ref.Forward(p, m, ref.Taps{})
	w := ref.Workload{Target: []*ref.Program{p}}
	machine, err := backend.Load(ctx, w)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()

	s.Device, s.Weights = machine.Device(), ref.FootprintOf(w.Target).Weights
	for i, rows := range speedRows {
		if i > 0 && float64(rows)/s.Passes[i-1].Rate() > slowPass.Seconds() {
			break
		}
		best, err := bestTime(ctx, machine, p, opening(rows))
		if err != nil {
			return s, err
		}
		s.Passes = append(s.Passes, Pass{rows, best.Seconds()})
	}
	if chooser, ok := machine.(interface{ Variants() string }); ok {
		s.Variants = chooser.Variants()
	}
	if profiler, ok := machine.(interface {
		Profile(*ref.Program, *ref.Batch) (string, error)
	}); ok {
		s.Profile, err = profiler.Profile(p, opening(1))
	}
	return s, err
}

// draftRows is the largest pass that wants logits for every row.
const draftRows = 8

// opening is the first rows of a sequence.
func opening(rows int) *ref.Batch {
	b := &ref.Batch{Sequences: [][]int32{nil}}
	for i := range int32(rows) {
		if i%ref.PageSize == 0 {
			b.Sequences[0] = append(b.Sequences[0], i/ref.PageSize)
		}
		b.Rows = append(b.Rows, ref.Row{Token: i, Position: i, Logits: rows <= draftRows || int(i) == rows-1})
	}
	b.Walks = ref.LoneWalk(b.Rows)
	return b
}

// bestTime leaves the first pass out of its window, since that records commands and may compile.
func bestTime(ctx context.Context, machine ref.Machine, p *ref.Program, b *ref.Batch) (best time.Duration, err error) {
	var spent time.Duration
	for pass := 0; spent < speedWindow; pass++ {
		start := time.Now()
		if _, err := machine.Run(p, b); err != nil || ctx.Err() != nil {
			return 0, errors.Join(err, ctx.Err())
		}
		took := max(time.Since(start), time.Microsecond) // Windows' clock is coarse
		if pass == 0 {
			best = took
		} else {
			best, spent = min(best, took), spent+took
		}
	}
	return best, nil
}
