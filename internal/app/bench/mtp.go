package bench

import (
	"errors"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// openMTP returns the model's MTP layer. The file is nil for a shape.
func (o *Options) openMTP(m *model.Model, file *model.File) (head.Head, error) {
	if file != nil {
		return head.Load(file.Checkpoint, head.KindMTP, o.Suffix, m)
	}
	layer, err := synth.ShapeMTP(o.Shape)
	if err != nil {
		return nil, err
	}
	return head.NewMTP(layer, m), nil
}

// measureMTP times a step of the MTP layer over the tokens that a draft always scores, in turns with
// the model's passes. The layer is loaded last and apart, so that the other figures are the model's alone.
func (o *Options) measureMTP(s *subject, m *model.Model, file *model.File, report *Report) (err error) {
	o.progress("the MTP layer")
	h, err := o.openMTP(m, file)
	if err != nil {
		return err
	}
	layer, states := h.(*head.Eagle), &ref.Store{Slots: 1, Width: m.Width}
	p := &ref.Program{Cache: ref.NewCache(&layer.Config, 1), MaxRows: 1, MaxGathered: 1}
	next, logits := layer.Forward(p, p.Recall(states))
	p.Keep(next, states)
	p.Output(logits)
	machine, err := o.Backend.Load(s.ctx, ref.Workload{Target: []*ref.Program{p}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()

	b := &ref.Batch{Sequences: [][]int32{{0}}, Best: true}
	for stripe := range int32(draft.CommonStripes(m.Vocabulary)) {
		b.Stripes = append(b.Stripes, stripe)
	}
	var steps, passes []float64
	stepper := &subject{ctx: s.ctx, machine: machine, program: p}
	for position := range int32(min(3*o.rounds(), ref.PageSize)) {
		b.Rows = []ref.Row{{Token: position % int32(m.Vocabulary), Position: position, Logits: true}}
		passes, steps = append(passes, s.pass(0, 1, true)), append(steps, stepper.run(b))
	}
	if err := errors.Join(s.err, stepper.err); err != nil {
		return err
	}
	report.MTPStep = &Pass{Rows: 1, Milliseconds: 1000 * median(steps), Cost: median(steps) / median(passes)}
	return nil
}
