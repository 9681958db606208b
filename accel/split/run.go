package split

import (
	"errors"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/ref"
)

// Runner runs a split workload.
type Runner struct{ passes map[*ref.Program]*pass }

// pass holds the tensors of one program that go through the host.
type pass struct {
	*route
	calls    [][]*call // by stage
	given    []*ref.Input
	buffered []ref.Tensor // the segments' outputs
	returned []ref.Tensor // the program's
	buffers  [][]float32
	outputs  []ref.Values

	// By tensor:
	bufferOf []int
	final    []bool // a final segment writes it
	values   []ref.Values
}

// call is a segment on its machine, with memory that it keeps from pass to pass.
type call struct {
	*segment
	machine ref.Machine
	batch   ref.Batch
	into    []ref.Values
}

// writer is a machine that can write its outputs to the caller's memory. A
// split by rows has hundreds of segments, which then need none of their own.
type writer interface {
	RunInto(p *ref.Program, b *ref.Batch, outputs []ref.Values) error
}

// On returns a runner, given each place's machine with its workload loaded.
func (s *Split) On(machines []ref.Machine) *Runner {
	r := &Runner{map[*ref.Program]*pass{}}
	for p, route := range s.routes {
		r.passes[p] = route.on(machines)
	}
	return r
}

func (r *route) on(machines []ref.Machine) *pass {
	bufferOf, count := r.hostBuffers()
	p := &pass{
		route: r, calls: make([][]*call, len(r.stages)), buffers: make([][]float32, count),
		bufferOf: bufferOf, final: make([]bool, len(r.Shapes)), values: make([]ref.Values, len(r.Shapes)),
	}
	for i, stage := range r.stages {
		for _, g := range stage {
			p.calls[i] = append(p.calls[i], &call{segment: g, machine: machines[g.place]})
			for _, c := range g.outputs {
				if c.first == 0 { // of a tensor's shards, one is first
					p.buffered, p.final[c.tensor] = append(p.buffered, c.tensor), g.final
				}
			}
		}
	}
	for _, op := range r.Ops {
		switch op := op.(type) {
		case *ref.Input:
			p.given = append(p.given, op)
		case *ref.Output:
			p.returned = append(p.returned, op.X)
		}
	}
	return p
}

// hostBuffers assigns the segments' outputs to buffers, which are used again
// once no stage reads them. The program's own outputs keep theirs.
func (r *route) hostBuffers() (bufferOf []int, count int) {
	lastUse := make([]int, len(r.Shapes))
	for i, stage := range r.stages {
		for _, g := range stage {
			for _, c := range slices.Concat(g.inputs, g.outputs) {
				lastUse[c.tensor] = i
			}
		}
	}
	for _, op := range r.Ops {
		if output, ok := op.(*ref.Output); ok {
			lastUse[output.X] = len(r.stages)
		}
	}
	bufferOf = slices.Repeat([]int{-1}, len(r.Shapes))
	var busyUntil []int
	for i, stage := range r.stages {
		for _, g := range stage {
			for _, c := range g.outputs {
				if bufferOf[c.tensor] >= 0 {
					continue
				}
				free := slices.IndexFunc(busyUntil, func(until int) bool { return until < i })
				if free < 0 {
					free, busyUntil = len(busyUntil), append(busyUntil, 0)
				}
				bufferOf[c.tensor], busyUntil[free] = free, lastUse[c.tensor]
			}
		}
	}
	return bufferOf, len(busyUntil)
}

var errNotLoaded = errors.New("the program was not loaded")

// Run is ref.Machine's.
func (r *Runner) Run(program *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	p := r.passes[program]
	if p == nil {
		return nil, errNotLoaded
	}
	if err := program.Check(b); err != nil {
		return nil, err
	}
	p.bind(b)
	for _, stage := range p.calls {
		if err := p.runStage(stage, b); err != nil {
			return nil, err
		}
	}
	p.outputs = p.outputs[:0]
	for _, t := range p.returned {
		p.outputs = append(p.outputs, p.values[t])
	}
	return p.outputs, nil
}

// Grow is ref.Machine's. Each place's part of the cache has one segment that makes its moves.
func (r *Runner) Grow(program *ref.Program, part ref.Part, count int) error {
	p := r.passes[program]
	if p == nil {
		return errNotLoaded
	}
	for _, stage := range p.calls {
		for _, g := range stage {
			if !g.moves {
				continue
			}
			if err := g.machine.Grow(g.Program, part, count); err != nil {
				return err
			}
		}
	}
	return nil
}

// bind gives every tensor on the host its memory for a batch.
func (p *pass) bind(b *ref.Batch) {
	gathered := b.Count(ref.Shape{Gathered: true})
	size := func(t ref.Tensor) int {
		switch shape := p.Shapes[t]; {
		case b.Best && p.final[t]: // it stays in its machine's memory
			return 0
		case shape.Gathered:
			return gathered * shape.Width
		default:
			return len(b.Rows) * shape.Width
		}
	}
	for _, t := range p.buffered {
		if buffer := &p.buffers[p.bufferOf[t]]; size(t) > len(*buffer) {
			*buffer = make([]float32, size(t))
		}
	}
	for _, t := range p.buffered {
		p.values[t] = ref.Values{Data: p.buffers[p.bufferOf[t]][:size(t)], Width: p.Shapes[t].Width, Stride: p.Shapes[t].Width}
	}
	for _, input := range p.given {
		width := p.Shapes[input.Out].Width
		if p.values[input.Out] = (ref.Values{Width: width, Stride: width}); len(b.Rows) > 0 {
			p.values[input.Out] = b.Inputs[input.Index]
		}
	}
}

// views overwrites dst with parts of the tensors on the host.
func (p *pass) views(dst []ref.Values, all []columns) []ref.Values {
	dst = dst[:0]
	for _, c := range all {
		v := p.values[c.tensor]
		dst = append(dst, ref.Values{Data: v.Data[min(c.first, len(v.Data)):], Width: c.width, Stride: v.Stride})
	}
	return dst
}

func (p *pass) runStage(stage []*call, b *ref.Batch) error {
	if len(stage) == 1 {
		return p.runSegment(stage[0], b)
	}
	errs := make([]error, len(stage))
	var group sync.WaitGroup
	for i := 1; i < len(stage); i++ {
		group.Go(func() { errs[i] = p.runSegment(stage[i], b) })
	}
	errs[0] = p.runSegment(stage[0], b)
	group.Wait()
	return errors.Join(errs...)
}

func (p *pass) runSegment(g *call, whole *ref.Batch) error {
	b, inputs := &g.batch, p.views(g.batch.Inputs, g.inputs)
	*b = *whole
	b.Inputs, b.Best = inputs, b.Best && g.final && len(b.Rows) > 0
	if !g.moves {
		b.Moves = nil
	}
	if !g.striped {
		b.Stripes = nil
	}
	if len(b.Rows) == 0 && len(b.Moves) == 0 {
		return nil
	}
	g.into = p.views(g.into, g.outputs)
	if w, ok := g.machine.(writer); ok && !b.Best {
		return w.RunInto(g.Program, b, g.into)
	}
	results, err := g.machine.Run(g.Program, b)
	if err != nil {
		return err
	}
	for i, c := range g.outputs {
		if b.Best {
			p.values[c.tensor] = results[i]
			continue
		}
		for row := range b.Count(p.Shapes[c.tensor]) {
			copy(g.into[i].Row(row), results[i].Row(row))
		}
	}
	return nil
}
