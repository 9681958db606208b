package accel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

func TestACacheTakesMemoryOnlyAsItIsUsed(t *testing.T) {
	const memory = 256 * mebibyte
	w := ref.Workload{Target: forward(small(4), 512, 1<<20)}
	r, p := mustOpen(t, device.Settings{}, gpu(memory)), w.Target[0]
	text, err := r.Plan(w)
	require.NoError(t, err)
	assert.Contains(t, text, "taken as needed beyond the first 4096")
	m := r.load(t, w)
	assert.Greater(t, p.Cache.Bytes(), int64(memory*3/4), "the context is all that fits")
	assert.Less(t, r.counts().Memory, int64(memory/8))

	growths := 0
	for position := 0; position < p.Cache.Pages*ref.PageSize; position += ref.PageSize {
		before := r.counts().Memory
		_, err := m.Run(p, chain(position, 1))
		require.NoError(t, err)
		if r.counts().Memory > before {
			growths++
		}
	}
	assert.InDelta(t, 8, growths, 2)
	assert.Equal(t, r.counts().PeakMemory, r.counts().Memory, "growing needs no room of its own")
}

func TestAContextThatWasAskedForIsAllocatedAtOnce(t *testing.T) {
	w := ref.Workload{Target: forward(small(1), 16384, 16384)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m := r.load(t, w)
	before := r.counts().Memory
	_, err := m.Run(w.Target[0], chain(16383, 1))
	require.NoError(t, err)
	assert.Equal(t, before, r.counts().Memory)
}

func TestACacheThatCannotGrowKeepsWhatItHad(t *testing.T) {
	for call := 1; call <= 6; call++ {
		w := ref.Workload{Target: forward(small(1), 512, 16384)}
		r, p := mustOpen(t, device.Settings{}, gpu(gibibyte)), w.Target[0]
		m := r.load(t, w)
		before := r.counts().Memory
		r.driver.FailAt(call, driver.ErrOutOfMemory)
		err := m.Grow(p, ref.FullPages, 200)
		require.ErrorIs(t, err, ref.ErrNoMemory, "call %d", call)
		assert.ErrorContains(t, err, "--device-limit memory=SIZE")
		assert.Equal(t, before, r.counts().Memory)
		for _, position := range []int{0, 5000} {
			_, err = m.Run(p, chain(position, 1))
			require.NoError(t, err)
		}

		r.driver.FailAt(call, driver.ErrLost)
		require.ErrorIs(t, m.Grow(p, ref.FullPages, 200), driver.ErrLost)
		_, err = m.Run(p, chain(0, 1))
		require.ErrorIs(t, err, driver.ErrLost)
	}
}

func TestAWindowsCacheDoesNotGrowWithTheText(t *testing.T) {
	const context, rows = 32768, 256
	target := small(4)
	target.PerLayer = []model.Layer{{State: model.State{Window: 512}}}
	cache := kv.NewCache(&target.Config, kv.Load{Context: context, Least: 512, Requests: 1, Rows: rows, Once: true})
	p := &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: 64}
	ref.Forward(p, target, ref.Taps{})
	r, w := mustOpen(t, device.Settings{}, gpu(256*mebibyte)), ref.Workload{Target: []*ref.Program{p}}
	text, err := r.Plan(w)
	require.NoError(t, err)
	assert.Contains(t, text, "cache 1.8 MiB for 32832 tokens (896 in the layers with a window)")
	m := r.load(t, w)
	for position := 0; position < context; position += 4000 {
		b := chain(position, 1)
		kv.Ring(cache, b)
		assert.Zero(t, r.cost(t, m, p, b).Memory)
	}
}

func TestWindowsForMoreRequestsAreNotAllocatedAtTheStart(t *testing.T) {
	allocated := func(requests int) int64 {
		target := small(4)
		target.PerLayer = []model.Layer{{State: model.State{Window: 512}}}
		cache := kv.NewCache(&target.Config, kv.Load{Context: 8192, Least: 512, Requests: requests, Rows: 256, Once: true})
		p := &ref.Program{Cache: cache, MaxRows: 256, MaxGathered: 64}
		ref.Forward(p, target, ref.Taps{})
		cache.Pages, cache.Window.When = 129, 129 // as in a model too large for a context each
		r := mustOpen(t, device.Settings{}, gpu(gibibyte))
		r.load(t, ref.Workload{Target: []*ref.Program{p}})
		return r.counts().Memory
	}
	assert.Equal(t, allocated(1), allocated(8))
}
