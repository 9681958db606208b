package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// walksCase has two walks that take their rows in any order, and then trees. Each
// pass names a higher snapshot and a higher entry, so it reads what a growth has moved.
func walksCase(r model.Recurrence, rows int) testCase {
	r.Channels = 2*r.Keys() + r.Values()
	cache := &ref.Cache{Layers: []model.State{{Kind: model.Recurrent, Recurrence: r}}, Pages: 2, MinPages: 1}
	cache.Snapshots, cache.Journal = ref.Quota{Least: 1, Most: 7, When: 2}, ref.Quota{Least: 1, Most: 9, When: 2}
	n, p := newNoise(1), &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: 1}
	x := p.Convolve(ref.Convolve{X: p.Input(ref.Shape{Width: r.Channels}), Weights: n.vector(r.Channels*r.Taps, 0, 0)})
	p.Output(p.Delta(ref.Delta{
		X: x, Beta: p.Slice(x, 0, r.ValueHeads), Decay: p.Slice(x, 1, r.ValueHeads), Bias: n.vector(r.ValueHeads, 0, 0), Rate: n.vector(r.ValueHeads, -0.1, -5),
	}))

	c := testCase{programs: []*ref.Program{p}}
	add := func(rows int, walks ...ref.Walk) {
		batch := ref.Batch{Rows: make([]ref.Row, rows), Sequences: [][]int32{{0}}, Walks: walks}
		batch.Inputs = []ref.Values{{Data: n.vector(rows*r.Channels, 0, 0), Width: r.Channels, Stride: r.Channels}}
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	step := func(kind ref.StepKind, place, row int) ref.Step {
		return ref.Step{Kind: kind, Place: int32(place), Row: int32(row)}
	}
	prompts := []ref.Walk{{step(ref.Load, ref.Nowhere, 0)}, {step(ref.Load, ref.Nowhere, 0)}}
	for i, row := range n.Perm(rows) {
		prompts[i%2] = append(prompts[i%2], step(ref.Advance, ref.Nowhere, row))
	}
	add(rows, append(prompts[0], step(ref.Save, 0, 0)), append(prompts[1], step(ref.Save, 1, 0)))
	add(1, ref.Walk{step(ref.Load, 1, 0), step(ref.Advance, 0, 0)})
	for _, round := range [][4]int{{1, 0, 2, 4}, {2, 4, 6, 8}} {
		saved, accepted, snapshot, entry := round[0], round[1], round[2], round[3]
		add(3, ref.Walk{
			step(ref.Load, saved, 0), step(ref.Replay, accepted, 0), step(ref.Save, snapshot, 0), step(ref.Advance, entry, 2),
			step(ref.Load, snapshot, 0), step(ref.Replay, entry, 0), step(ref.Advance, ref.Nowhere, 0),
		}, ref.Walk{step(ref.Load, 0, 0), step(ref.Advance, ref.Nowhere, 1)})
	}
	return c
}

func TestDeviceWalks(t *testing.T) {
	narrow := model.Recurrence{Taps: 4, KeyHeads: 2, ValueHeads: 6, KeyDim: 16, ValueDim: 16}
	eachAPI(t, func(t *testing.T, api string) {
		for _, c := range []struct {
			about, limits string
			testCase
		}{
			{"in one piece", "", walksCase(narrow, 20)},
			{"with the heads and the rows in several buffers", "max-alloc=17KiB,max-groups=2", walksCase(narrow, 20)},
			{"longer than lavapipe lets a loop run", "", walksCase(model.Recurrence{Taps: 2, KeyHeads: 1, ValueHeads: 1, KeyDim: model.MaxDeltaDim, ValueDim: 16}, 1100)},
		} {
			rig := newGPURig(t, c.limits).alter(soil)
			rig.Unchecked = true
			rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) { require.NoError(t, c.compare(backend), c.about) })
		}
	})
}
