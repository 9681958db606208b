package split_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/conformance"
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
		_, units := split.Units(p)
		placement := split.Placement{FirstShared: random.IntN(len(units))}
		for range units {
			placement.Places = append(placement.Places, random.IntN(places))
		}
		if random.IntN(2) == 0 {
			placement.Shares = []float64{float64(random.IntN(3)), 1, float64(random.IntN(3))}
		}
		placements[p] = placement
	}
	cut, machines := split.Cut(w, places, placements), make([]ref.Machine, places)
	for place, part := range cut.Workloads {
		var err error
		if machines[place], err = s.Scalar.Load(ctx, part); err != nil {
			return nil, err
		}
	}
	return scatteredMachine{cut.On(machines)}, nil
}

func TestAnyCutKeepsEveryBit(t *testing.T) {
	conformance.Ops(t, scattered{})
	conformance.Decoder(t, scattered{})
}

func TestOnlyTheResidualCrossesBetweenLayers(t *testing.T) {
	c := synth.Tiny("qwen3")
	c.Layers = 2
	p := &ref.Program{Cache: &ref.Cache{Layers: c.Layers, KVHeads: c.KVHeads, HeadDim: c.HeadDim, Pages: 1}, MaxRows: 1, MaxGathered: 1}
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
		assert.Len(t, ref.Matrices(w.Target), []int{7, 7, 1}[place])
	}
}
