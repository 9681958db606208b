// Package engine is the decoding loop. One goroutine owns the machine, and in
// each round fills one pass with the rows of every running request: chunks of
// prompts, last tokens, and the draft trees below them.
//
// It is one of Lockstep's insides, with no compatibility promise.
package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// Engine generates replies. It is safe for concurrent use.
type Engine struct {
	config  Config
	context int
	device  string
	wake    chan struct{}
	stopped chan struct{}
	close   func() error
	drawer  chan struct{} // holds a value while a draw aside has its turn
	drawing sync.WaitGroup

	mutex    sync.Mutex
	arrivals []*job
	done     []*aside
	serial   int   // of the latest
	jobs     int   // submitted and not over
	failure  error // once set, nothing more runs
	forget   forgetting
	gauges   Gauges

	// The rest belongs to the loop.
	machine    ref.Machine
	program    *ref.Program
	pool       *kv.Pool
	controller *draft.Controller
	recurrent  bool   // some of the target's layers are
	turn       int    // of the loop
	waiting    []*job // oldest first
	running    []*job // likewise
	readers    []*job
	favours    int // passes that the oldest prompt has lately been left out of
	pace       pace
	batch      kv.Batch
	trees      []*draft.Tree
	drawn      []Token
	undone     []*aside
	slots      []int32
	unmoved    error // why moves that were made ahead of a pass failed
}

// Gauges is the engine's load at one moment.
type Gauges struct {
	Running, Waiting int // requests
	Pages            int // in the target's cache
	PagesInUse       int
	PagesCached      int // kept from finished requests
}

type forgetting struct{ drafts, prompts bool }

// New loads the models and starts the loop.
func New(ctx context.Context, config Config) (*Engine, error) {
	if err := config.settle(); err != nil {
		return nil, err
	}
	w := config.workload()
	machine, err := config.Backend.Load(ctx, w)
	if err != nil {
		return nil, err
	}
	program := w.Target[0]
	e := &Engine{
		config: config, context: config.context(program.Cache), device: machine.Device(),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), drawer: make(chan struct{}, 1),
		machine: machine, program: program, gauges: Gauges{Pages: program.Cache.Pages},
		recurrent: program.Cache.Recurrent(),
	}
	e.pool = kv.NewPoolOn(grower{e}, program)
	if e.controller, err = draft.NewController(e.drafters(w)); err != nil {
		machine.Close()
		return nil, err
	}
	if config.Archive != nil {
		e.controller.Restore(config.Archive.Load(e.device, e.DraftKind()))
	}
	if config.DraftContext > 0 && config.Draft != nil && len(ref.Caches(w.Programs())) == 1 {
		config.Notice("-cd has no effect: this draft has no cache of its own")
	}
	if config.Context == 0 && e.context < config.Target.Context {
		config.Notice(fmt.Sprintf("the context is %d tokens, of the model's %d, to fit the memory; -c sets it", e.context, config.Target.Context))
	}
	if states := program.Cache.SnapshotCount(); program.Cache.Recurrent() && states < config.Parallel {
		config.Notice(fmt.Sprintf("running %d requests at once, and not %d, since no more recurrent states fit the memory; a lower -c leaves more room", states, config.Parallel))
	}
	e.close = sync.OnceValue(func() error {
		e.fail(ErrClosed)
		<-e.stopped
		if config.Archive != nil {
			config.Archive.Store(e.controller.Save())
		}
		return machine.Close()
	})
	go e.loop()
	return e, nil
}

func (e *Engine) drafters(w ref.Workload) draft.Config {
	c := &e.config
	builtIn := []draft.Guesser{
		draft.NewForced(c.Tokenizer), draft.NewLookup(c.Tokenizer.Piece), new(draft.Recycler),
		draft.NewRecaller(c.Tokenizer.Piece), new(draft.Predictor),
	}
	oneRow := float64(ref.BytesRead(w.Target, 1))
	config := draft.Config{
		Reads:      func(rows int) float64 { return float64(ref.BytesRead(w.Target, rows)) / oneRow },
		Guessers:   slices.Concat(builtIn, c.Guessers),
		Vocabulary: c.Target.Vocabulary, IsEnd: c.Tokenizer.IsEnd, Now: c.Now, Notice: c.Notice,
	}
	if c.Draft != nil {
		config.Stepper = c.Draft.Start(e.machine)
		config.StepShare = float64(ref.BytesRead(w.Draft[:1], 1)-draft.SkippedBytes(w.Draft[0], c.Target.Output)) / oneRow
	}
	return config
}

// Submit queues a request, and never waits. Cancelling ctx ends the request.
func (e *Engine) Submit(ctx context.Context, request Request) (*Stream, error) {
	j, err := e.newJob(ctx, request)
	if err != nil {
		return nil, err
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.failure != nil {
		j.stream.cancel()
		return nil, e.failure
	}
	e.serial++
	j.serial, e.arrivals = e.serial, append(e.arrivals, j)
	e.jobs++
	e.nudge()
	return j.stream, nil
}

// Context is the most tokens that a prompt and its reply can have together.
func (e *Engine) Context() int { return e.context }

// Parallel is the most requests that run at once.
func (e *Engine) Parallel() int { return e.config.Parallel }

// Device names where the target runs.
func (e *Engine) Device() string { return e.device }

// DraftKind is the kind of the draft model or head, or empty if there is none.
func (e *Engine) DraftKind() draft.Kind {
	if e.config.Draft == nil {
		return ""
	}
	return e.config.Draft.Kind()
}

// Uses reports whether a request would have a drafter.
func (e *Engine) Uses(r *Request, kind draft.Kind) bool {
	return r.speculation(e.config.Speculation).Uses(kind, e.config.Draft != nil)
}

// Health returns nil while the engine can serve, and otherwise why it cannot.
func (e *Engine) Health() error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.failure
}

// Gauges returns the current load.
func (e *Engine) Gauges() Gauges {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	gauges := e.gauges
	gauges.Waiting = e.jobs - gauges.Running
	return gauges
}

// ForgetDrafts makes the drafters meet the next request as if it were the first.
func (e *Engine) ForgetDrafts() {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.forget.drafts = true
}

// ForgetPrompts empties the cache of finished requests before the next one starts.
func (e *Engine) ForgetPrompts() {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.forget.prompts = true
}

// Close ends every request with ErrClosed, and frees the machine.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) fail(err error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.failure == nil {
		e.failure = err
	}
	e.nudge()
}

func (e *Engine) nudge() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}
