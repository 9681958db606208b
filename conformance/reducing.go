package conformance

import (
	"context"
	"math"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// Reducing makes a backend that gives whole rows answer ref.Batch.Best as a GPU does.
type Reducing struct {
	ref.Backend
	Watch func(p *ref.Program, b *ref.Batch, outputs []ref.Values) // sees each pass; may be nil
}

type reducingMachine struct {
	ref.Machine
	backend Reducing
}

// Load implements ref.Backend.
func (r Reducing) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	m, err := r.Backend.Load(ctx, w)
	if err != nil {
		return nil, err
	}
	return reducingMachine{m, r}, nil
}

func (m reducingMachine) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	outputs, err := m.Machine.Run(p, b)
	if err != nil {
		return nil, err
	}
	if b.Best && len(b.Rows) > 0 {
		whole := outputs
		outputs = nil
		for _, op := range p.Ops {
			if output, ok := op.(*ref.Output); ok {
				outputs = append(outputs, reduced(b, whole[len(outputs)], b.Count(p.Shapes[output.X])))
			}
		}
	}
	if m.backend.Watch != nil {
		m.backend.Watch(p, b, outputs)
	}
	return outputs, nil
}

func reduced(b *ref.Batch, whole ref.Values, rows int) ref.Values {
	if whole.Width <= ref.BestCount {
		return whole
	}
	best := ref.Values{Width: ref.BestCount, Stride: ref.BestCount, Columns: make([]int32, 0, rows*ref.BestCount)}
	for r := range rows {
		columns := b.BestColumns(whole.Row(r))
		for _, column := range columns {
			best.Data = append(best.Data, whole.Row(r)[column])
		}
		for column := int32(0); len(columns) < ref.BestCount; column++ {
			if !slices.Contains(columns, column) {
				columns, best.Data = append(columns, column), append(best.Data, -math.MaxFloat32)
			}
		}
		best.Columns = append(best.Columns, columns...)
	}
	return best
}
