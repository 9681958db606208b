package conformance

import (
	"context"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// scoredRows is the size of the passes in which Score reads a text.
const scoredRows = 128

// Score runs a model over each text from its start, and visits the logits that
// follow every token. They hold only until visit returns.
func Score(ctx context.Context, backend ref.Backend, m *model.Model, texts [][]int32, visit func(logits []float32)) error {
	var pages []int32
	for _, text := range texts {
		for len(pages)*ref.PageSize < len(text) {
			pages = append(pages, int32(len(pages)))
		}
	}
	p := &ref.Program{
		Cache:   ref.NewCache(&m.Config, len(pages)),
		MaxRows: scoredRows, MaxGathered: scoredRows,
	}
	ref.Forward(p, m, ref.Taps{})
	machine, err := backend.Load(ctx, ref.Workload{Target: []*ref.Program{p}})
	if err != nil {
		return err
	}
	defer machine.Close()

	for _, text := range texts {
		rows := make([]ref.Row, len(text))
		for i, token := range text {
			rows[i] = ref.Row{Token: token, Position: int32(i), Logits: true}
		}
		for some := range slices.Chunk(rows, scoredRows) {
			outputs, err := machine.Run(p, &ref.Batch{Rows: some, Sequences: [][]int32{pages}, Walks: ref.LoneWalk(some)})
			if err != nil {
				return err
			}
			for i := range some {
				visit(outputs[0].Row(i))
			}
		}
	}
	return nil
}
