package split

import (
	"errors"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/ref"
)

// Runner runs a split workload.
type Runner struct {
	machines []ref.Machine
	passes   map[*ref.Program]*pass
}

// pass holds the tensors of one program that go through the host.
type pass struct {
	*route
	bufferOf []int
	buffers  [][]float32
	values   []ref.Values // by tensor
	outputs  []ref.Values
}

// writer is a machine that can write its outputs to the caller's memory. A
// split by rows has hundreds of segments, which then need none of their own.
type writer interface {
	RunInto(p *ref.Program, b *ref.Batch, outputs []ref.Values) error
}

// On returns a runner, given each place's machine with its workload loaded.
func (s *Split) On(machines []ref.Machine) *Runner {
	r := &Runner{machines, map[*ref.Program]*pass{}}
	for p, route := range s.routes {
		bufferOf, count := route.hostBuffers()
		r.passes[p] = &pass{route: route, bufferOf: bufferOf, buffers: make([][]float32, count), values: make([]ref.Values, len(p.Shapes))}
	}
	return r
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

// Run is ref.Machine's.
func (r *Runner) Run(program *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	p := r.passes[program]
	if p == nil {
		return nil, errors.New("the program was not loaded")
	}
	if err := program.Check(b); err != nil {
		return nil, err
	}
	p.bind(b)
	for _, stage := range p.stages {
		if err := r.runStage(p, stage, b); err != nil {
			return nil, err
		}
	}
	p.outputs = p.outputs[:0]
	for _, op := range p.Ops {
		if output, ok := op.(*ref.Output); ok {
			p.outputs = append(p.outputs, p.values[output.X])
		}
	}
	return p.outputs, nil
}

// bind gives every tensor on the host its memory for a batch.
func (p *pass) bind(b *ref.Batch) {
	counts := map[bool]int{false: len(b.Rows), true: b.Count(ref.Shape{Gathered: true})}
	for t, buffer := range p.bufferOf {
		if size := counts[p.Shapes[t].Gathered] * p.Shapes[t].Width; buffer >= 0 && size > len(p.buffers[buffer]) {
			p.buffers[buffer] = make([]float32, size)
		}
	}
	for t, shape := range p.Shapes {
		if p.values[t] = (ref.Values{Width: shape.Width, Stride: shape.Width}); p.bufferOf[t] >= 0 {
			p.values[t].Data = p.buffers[p.bufferOf[t]][:counts[shape.Gathered]*shape.Width]
		}
	}
	for _, op := range p.Ops {
		if input, ok := op.(*ref.Input); ok && len(b.Rows) > 0 {
			p.values[input.Out] = b.Inputs[input.Index]
		}
	}
}

func (p *pass) views(all []columns) []ref.Values {
	views := make([]ref.Values, len(all))
	for i, c := range all {
		v := p.values[c.tensor]
		views[i] = ref.Values{Data: v.Data[min(c.first, len(v.Data)):], Width: c.width, Stride: v.Stride}
	}
	return views
}

func (r *Runner) runStage(p *pass, stage []*segment, b *ref.Batch) error {
	errs := make([]error, len(stage))
	var group sync.WaitGroup
	for i := 1; i < len(stage); i++ {
		group.Go(func() { errs[i] = r.runSegment(p, stage[i], *b) })
	}
	errs[0] = r.runSegment(p, stage[0], *b)
	group.Wait()
	return errors.Join(errs...)
}

func (r *Runner) runSegment(p *pass, g *segment, b ref.Batch) error {
	if !g.moves {
		b.Moves = nil
	}
	if !g.striped {
		b.Stripes = nil
	}
	if len(b.Rows) == 0 && len(b.Moves) == 0 {
		return nil
	}
	b.Inputs = p.views(g.inputs)
	machine, outputs := r.machines[g.place], p.views(g.outputs)
	if w, ok := machine.(writer); ok {
		return w.RunInto(g.Program, &b, outputs)
	}
	results, err := machine.Run(g.Program, &b)
	if err != nil {
		return err
	}
	for i, c := range g.outputs {
		for row := range b.Count(p.Shapes[c.tensor]) {
			copy(outputs[i].Row(row), results[i].Row(row))
		}
	}
	return nil
}
