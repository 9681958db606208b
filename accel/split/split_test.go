package split_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/conformance"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// scattered is three oracles, among which each workload is cut at random.
type scattered struct{ ref.Scalar }

type scatteredMachine struct{ *split.Runner }

func (scatteredMachine) Device() string { return "scattered" }
func (scatteredMachine) Close() error   { return nil }

func (s scattered) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	const places = 3
	var seed uint64 // from the case, so that a failure repeats
	for _, shape := range w.Target[0].Shapes {
		seed = seed*31 + uint64(shape.Width)
	}
	random, placements := rand.New(rand.NewPCG(seed, 0)), map[*ref.Program]split.Placement{}
	for _, p := range w.Programs() {
		_, _, units := split.Units(p)
		placement := split.Placement{FirstShared: random.IntN(len(units))}
		for range units {
			placement.Places = append(placement.Places, random.IntN(places))
		}
		if random.IntN(2) == 0 {
			placement.Shares = []float64{float64(random.IntN(3)), 1, float64(random.IntN(3))}
		}
		placement.ExpertsApart = random.IntN(len(units) + 1)
		placements[p] = placement
	}
	cut, machines := split.Cut(w, places, placements), make([]ref.Machine, places)
	for place, part := range cut.Workloads {
		var err error
		if machines[place], err = (conformance.Reducing{Backend: s.Scalar}).Load(ctx, part); err != nil {
			return nil, err
		}
	}
	return scatteredMachine{cut.On(machines)}, nil
}

func TestAnyCutKeepsEveryBit(t *testing.T) {
	conformance.Ops(t, scattered{})
	conformance.Decoder(t, scattered{})
	conformance.Best(t, scattered{})
}

func TestOnlyTheResidualCrossesBetweenLayers(t *testing.T) {
	for family, matrices := range map[string][]int{"qwen3": {7, 7, 1}, "qwen35": {8, 8, 1}, "lfm2": {7, 7, 1}} {
		t.Run(family, func(t *testing.T) { requireOnlyTheResidualCrosses(t, synth.Tiny(family), matrices) })
	}
}

func requireOnlyTheResidualCrosses(t *testing.T, c model.Config, matrices []int) {
	c.Layers = 2
	p := &ref.Program{Cache: ref.NewCache(&c, 1), MaxRows: 1, MaxGathered: 1}
	ref.Forward(p, synth.New(c, synth.Options{}), ref.Taps{})
	cut := split.Cut(ref.Workload{Target: []*ref.Program{p}}, 3, map[*ref.Program]split.Placement{p: {Places: []int{0, 1, 2}}})
	for place, w := range cut.Workloads {
		require.Len(t, w.Target, 1)
		var outputs []int
		for _, op := range w.Target[0].Ops {
			if output, ok := op.(*ref.Output); ok {
				outputs = append(outputs, w.Target[0].Shapes[output.X].Width)
			}
		}
		assert.Equal(t, [][]int{{c.Width}, {c.Width}, {c.Vocabulary}}[place], outputs)
		assert.Len(t, ref.Matrices(w.Target), matrices[place])
	}
}

func TestLittleCrossesToExpertsThatLieApart(t *testing.T) {
	for _, test := range []struct {
		family      string
		there, back int // vectors
	}{{"llama", 1, 1}, {"qwen3moe", 1, 1}, {"gpt-oss", 1, 1}, {"gemma4", 2, 1}, {"granitemoe", 1, 2}} {
		for _, shares := range [][]float64{nil, {0, 1, 1}} {
			c := synth.Tiny(test.family)
			c.ExampleMixture()
			if c.DenseLayers = nil; test.family == "granitemoe" {
				c.Mixture.Shared = 64
			}
			p := &ref.Program{Cache: ref.NewCache(&c, 1), MaxRows: 1, MaxGathered: 1}
			m := synth.New(c, synth.Options{})
			ref.Forward(p, m, ref.Taps{})
			cut := split.Cut(ref.Workload{Target: []*ref.Program{p}}, 3, map[*ref.Program]split.Placement{
				p: {Places: slices.Repeat([]int{1}, c.Layers+1), ExpertsApart: 1, Shares: shares},
			})
			host := cut.Workloads[0].Target
			require.Len(t, host, 1, test.family)
			e := m.Blocks[0].Experts
			assert.Equal(t, []*model.Matrix{e.Router.Matrix, e.Gate.Matrix, e.Up.Matrix, e.Down.Matrix}, ref.Matrices(host), test.family)
			var there, back int
			for _, op := range host[0].Ops {
				switch op := op.(type) {
				case *ref.Input:
					there += host[0].Shapes[op.Out].Width
				case *ref.Output:
					back += host[0].Shapes[op.X].Width
				}
			}
			assert.Equal(t, []int{test.there * c.Width, test.back * c.Width}, []int{there, back}, test.family)
			if shares == nil {
				assert.Len(t, cut.Workloads[1].Target, 2, test.family)
			}
		}
	}
}

// writing can write to the caller's memory, as a GPU's machine can.
type writing struct{ ref.Machine }

func (w writing) RunInto(p *ref.Program, b *ref.Batch, outputs []ref.Values) error {
	if b.Best {
		return errors.New("RunInto cannot give the best")
	}
	results, err := w.Run(p, b)
	for i, result := range results {
		copy(outputs[i].Row(0), result.Row(0))
	}
	return err
}

func TestOnlyTheSegmentThatWritesAllTheLogitsGivesTheBest(t *testing.T) {
	c := synth.Tiny("qwen3")
	c.Layers = 2
	p := &ref.Program{Cache: ref.NewCache(&c, 1), MaxRows: 1, MaxGathered: 1}
	ref.Forward(p, synth.New(c, synth.Options{}), ref.Taps{})
	w := ref.Workload{Target: []*ref.Program{p}}
	for name, test := range map[string]struct {
		split.Placement
		best bool
	}{
		"one place":  {split.Placement{Places: []int{0, 0, 0}}, true},
		"layers":     {split.Placement{Places: []int{0, 1, 0}}, true},
		"one shard":  {split.Placement{Places: []int{0, 0, 0}, Shares: []float64{0, 1}}, true},
		"two shards": {split.Placement{Places: []int{0, 0, 0}, Shares: []float64{1, 1}}, false},
	} {
		cut, machines := split.Cut(w, 2, map[*ref.Program]split.Placement{p: test.Placement}), make([]ref.Machine, 2)
		for place, part := range cut.Workloads {
			machine, err := conformance.Reducing{Backend: ref.Scalar{}}.Load(t.Context(), part)
			require.NoError(t, err)
			machines[place] = writing{machine}
		}
		runner := cut.On(machines)
		run := func(b *ref.Batch) ([]int32, []float32) {
			outputs, err := runner.Run(p, b)
			require.NoError(t, err, name)
			columns, values := outputs[0].Sparse(0)
			return slices.Clone(columns), slices.Clone(values)
		}
		batch := ref.Batch{Rows: []ref.Row{{Token: 3, Logits: true}}, Sequences: [][]int32{{0}}, Best: true}
		columns, values := run(&batch)
		batch.Best = false
		none, whole := run(&batch)
		require.Nil(t, none, name)
		require.Len(t, whole, c.Vocabulary, name)
		if !test.best {
			require.Equal(t, whole, values, name)
			continue
		}
		require.Equal(t, batch.BestColumns(whole), columns, name)
		for i, column := range columns {
			require.Equal(t, whole[column], values[i], name)
		}
	}
}
