package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

type machine struct {
	backend
	pool  *pool
	arena host.Arena

	matrices map[*model.Matrix]*matrix
	caches   map[*ref.Cache]*cache
	stores   map[*ref.Store]ref.Values
	passes   map[*ref.Program]*pass

	// Programs take turns, so they share these. A split may give each layer's experts a program of their own.
	operands  []byte    // of the current Multiply
	deltaRows []float32 // of the current Delta
	grouping  grouping

	failure atomic.Pointer[error] // the first that a thread met while reading weights
}

func (m *machine) load(ctx context.Context, programs []*ref.Program) (err error) {
	m.caches, m.stores, m.passes = map[*ref.Cache]*cache{}, map[*ref.Store]ref.Values{}, map[*ref.Program]*pass{}
	m.grouping.tensors = map[scratchTensor]*ref.Values{}
	if err := m.pack(ctx, ref.Matrices(programs)); err != nil {
		return err
	}
	for _, c := range ref.Caches(programs) {
		m.caches[c] = newCache(c, &m.arena)
	}
	for _, store := range ref.Stores(programs) {
		if m.stores[store], err = m.newTensor(store.Slots, store.Width); err != nil {
			return err
		}
	}
	for _, p := range programs {
		if m.passes[p], err = m.compile(p); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) fail(err error) {
	if err != nil {
		failure := err // a copy, so that only a failure allocates
		m.failure.CompareAndSwap(nil, &failure)
	}
}

func (m *machine) takeFailure() error {
	if failure := m.failure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}

// Device implements ref.Machine.
func (m *machine) Device() string { return m.device() }

var errNotLoaded = errors.New("the program is not loaded")

// Grow implements ref.Machine.
func (m *machine) Grow(p *ref.Program, part ref.Part, count int) (err error) {
	s, ok := m.passes[p]
	if !ok {
		return errNotLoaded
	}
	switch c := s.cache; {
	case part < ref.Snapshots:
		err = c.pools[part].reserve(c.arena, 0, count)
	case c.states == nil:
	case part == ref.Snapshots:
		err = c.states.snapshots.reserve(c.arena, 0, count)
	default:
		err = c.states.journal.reserve(c.arena, 0, count)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ref.ErrNoMemory, err)
	}
	return nil
}

// Run implements ref.Machine.
func (m *machine) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	s, ok := m.passes[p]
	if !ok {
		return nil, errNotLoaded
	}
	if err := p.Check(b); err != nil {
		return nil, err
	}
	s.batch, s.gathered = b, b.Count(ref.Shape{Gathered: true})
	if s.cache != nil {
		if err := s.cache.reserve(b); err != nil {
			return nil, err
		}
	}
	m.pool.play(s.script)
	return s.outputs, m.takeFailure()
}

// run makes the batch's moves, and then takes its rows through the steps.
func (s *pass) run() {
	if s.cache != nil && len(s.batch.Moves) > 0 {
		s.pool.run(len(s.cache.planes), s.move)
	}
	if len(s.batch.Rows) > 0 {
		for _, step := range s.steps {
			if s.batch.Interrupt != nil && s.batch.Interrupt() {
				s.fail(ref.ErrInterrupted)
				return
			}
			step()
		}
	}
}

// Close implements ref.Machine.
func (m *machine) Close() error {
	m.pool.close()
	m.passes = nil
	return m.arena.Free()
}

// pass is a program, compiled to a list of steps that allocate nothing.
type pass struct {
	*machine
	program   *ref.Program
	cache     *cache
	tensors   []ref.Values
	isOperand []bool // by tensor
	outputs   []ref.Values
	steps     []func()
	script    func() // run, bound once
	move      func(*worker, int)
	constants map[constant]*ref.Values

	tuners      map[quant.Format][]tuner
	expertTuner tuner
	rotations   []rotation
	bundles     []bundle

	batch    *ref.Batch
	gathered int // rows of the batch
}

func (m *machine) compile(p *ref.Program) (_ *pass, err error) {
	s := &pass{machine: m, program: p, isOperand: p.Operands(), cache: m.caches[p.Cache], tensors: make([]ref.Values, len(p.Shapes))}
	s.constants, s.tuners = map[constant]*ref.Values{}, map[quant.Format][]tuner{}
	s.script = s.run
	s.move = func(_ *worker, head int) { s.cache.planes[head].move(s.batch.Moves) }

	bufferOf, shapes := p.Buffers()
	buffers := make([]ref.Values, len(shapes))
	for i, shape := range shapes {
		if buffers[i], err = m.newTensor(p.Capacity(shape), shape.Width); err != nil {
			return nil, err
		}
	}
	for t := 1; t < len(s.tensors); t++ {
		s.tensors[t] = buffers[bufferOf[t]]
	}

	for _, op := range p.Ops {
		switch op := op.(type) {
		case *ref.Output:
			s.outputs = append(s.outputs, s.tensors[op.X])
		case *ref.Multiply:
			s.steps = append(s.steps, s.multiply(op))
		case *ref.Experts:
			step, err := s.experts(op)
			if err != nil {
				return nil, err
			}
			s.steps = append(s.steps, step)
		case *ref.Convolve:
			s.steps = append(s.steps, s.convolve(op))
		case *ref.Delta:
			s.steps = append(s.steps, s.delta(op))
		case *ref.Rotate:
			s.steps = append(s.steps, s.rotate(op))
		case *ref.Attend:
			s.steps = append(s.steps, s.attend(op))
		default:
			step := s.rowwise(op)
			if step == nil {
				return nil, fmt.Errorf("unknown op %T", op)
			}
			s.steps = append(s.steps, step)
		}
	}
	return s, nil
}

// count is the number of rows that a tensor has in this batch.
func (s *pass) count(t ref.Tensor) int {
	if s.program.Shapes[t].Gathered {
		return s.gathered
	}
	return len(s.batch.Rows)
}
