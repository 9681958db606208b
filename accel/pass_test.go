package accel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// cost runs a batch, and returns what the device was asked to do for it.
func (r *rig) cost(t *testing.T, m ref.Machine, p *ref.Program, b *ref.Batch) strict.Counts {
	before := r.counts()
	_, err := m.Run(p, b)
	require.NoError(t, err)
	c := r.counts()
	return strict.Counts{
		Calls: c.Calls - before.Calls, Submissions: c.Submissions - before.Submissions, Dispatches: c.Dispatches - before.Dispatches,
		Reads: c.Reads - before.Reads, Live: c.Live - before.Live, Memory: c.Memory - before.Memory,
	}
}

func TestDecodingIsOneReplayedSubmission(t *testing.T) {
	const layers = 8
	w := ref.Workload{Target: forward(small(layers), 2048, 2048)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m := r.load(t, w)
	r.cost(t, m, w.Target[0], chain(1000, 1))
	for rows, dispatches := range map[int]int{1: 7, 8: 10, 17: 10} {
		first := r.cost(t, m, w.Target[0], chain(900, rows))
		assert.Zero(t, first.Memory)
		// Outside the layers are two gathers with their operand, the last norm and the logits.
		want := strict.Counts{Calls: 4, Submissions: 1, Dispatches: dispatches*layers + 5, Reads: 1}
		assert.Equal(t, want, r.cost(t, m, w.Target[0], chain(930, rows)), "a write, a submission, a wait and a read")
	}

	accepted := chain(930, 8)
	accepted.Moves = []ref.Move{{From: 933, To: 929}}
	assert.Equal(t, 1, r.cost(t, m, w.Target[0], accepted).Submissions)
}

func TestRoutingStaysOnTheDevice(t *testing.T) {
	const layers = 4
	w := ref.Workload{Target: forward(smallMixture(layers), 2048, 2048)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m := r.load(t, w)
	r.cost(t, m, w.Target[0], chain(1000, 1))
	for rows, dispatches := range map[int]int{1: 10, 4: 15} {
		r.cost(t, m, w.Target[0], chain(900, rows))
		want := strict.Counts{Calls: 4, Submissions: 1, Dispatches: dispatches*layers + 5, Reads: 1}
		assert.Equal(t, want, r.cost(t, m, w.Target[0], chain(930, rows)), rows)
	}
	assert.GreaterOrEqual(t, r.cost(t, m, w.Target[0], chain(0, 256)).Submissions, 256/32)
}

func TestExpertsTakeWhatWasPlannedWithinSmallLimits(t *testing.T) {
	phone := gpu(gibibyte)
	phone.Limits.MaxBinding, phone.Limits.MaxGroups = mebibyte, [3]int{100, 1, 1}
	w := ref.Workload{Target: forward(smallMixture(2), 256, 256)}
	r := mustOpen(t, device.Settings{}, phone)
	m := r.load(t, w)
	for _, rows := range []int{1, 9, 256} {
		assert.Zero(t, r.cost(t, m, w.Target[0], chain(0, rows)).Memory)
	}
	planned, err := single.Footprint(w.Target, phone.Limits)
	require.NoError(t, err)
	total, taken := planned.Weights+planned.Cache+planned.Scratch, r.counts()
	assert.LessOrEqual(t, taken.Memory, total)
	assert.Less(t, total, taken.Memory+256*int64(taken.Live), "the rest is each buffer's rounding")
}

func TestWatchdogSeesBoundedSubmissions(t *testing.T) {
	w := ref.Workload{Target: forward(small(8), 1<<15, 1<<15)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m := r.load(t, w)
	assert.GreaterOrEqual(t, r.cost(t, m, w.Target[0], chain(0, 256)).Submissions, 256/32)
	// There, attention is 25 times the work of the matrices.
	assert.GreaterOrEqual(t, r.cost(t, m, w.Target[0], chain(30000, 256)).Submissions, 25*256/32)
}

func TestRecordingsAreBounded(t *testing.T) {
	w := ref.Workload{Target: forward(small(1), 256, 256)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m, live := r.load(t, w), 0
	kernels := r.counts().Kernels
	for rows := 1; rows <= 32; rows++ {
		for position := 0; position < 200; position += ref.PageSize {
			live += r.cost(t, m, w.Target[0], chain(position, rows)).Live
		}
	}
	assert.Equal(t, 64, live-(r.counts().Kernels-kernels), "lists")
}

// A split by rows gives a device hundreds of small programs.
func TestRecordingsOfManyProgramsAreBoundedTogether(t *testing.T) {
	var w ref.Workload
	for range 200 {
		p := &ref.Program{MaxRows: 20, MaxGathered: 20}
		p.Output(p.Gate(ref.SiLU, p.Input(ref.Shape{Width: 1}), ref.None, ref.None))
		w.Target = append(w.Target, p)
	}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m, live := r.load(t, w), 0
	for _, p := range w.Target {
		for rows := 1; rows <= p.MaxRows; rows++ {
			live += r.cost(t, m, p, &ref.Batch{Rows: make([]ref.Row, rows), Inputs: []ref.Values{ref.NewValues(rows, 1)}}).Live
		}
	}
	assert.InDelta(t, 2048, live, float64(len(w.Target)))
}

func TestABadBatchLeavesTheMachineUsableAndALostDeviceDoesNot(t *testing.T) {
	w := ref.Workload{Target: forward(small(1), 64, 64)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m, p := r.load(t, w), w.Target[0]
	_, err := m.Run(p, chain(64, 1))
	assert.ErrorContains(t, err, "outside a cache")
	_, err = m.Run(p, &ref.Batch{Rows: []ref.Row{{Position: 64}}, Sequences: [][]int32{{0, 0}}})
	assert.ErrorContains(t, err, "longer than was planned")
	_, err = m.Run(&ref.Program{}, &ref.Batch{})
	assert.ErrorContains(t, err, "not loaded")
	r.cost(t, m, p, chain(0, 1))

	r.driver.FailAt(2, driver.ErrLost)
	for range 2 {
		_, err = m.Run(p, chain(1, 1))
		assert.ErrorIs(t, err, driver.ErrLost)
		assert.ErrorContains(t, err, "vulkan:0 failed")
	}
}

func TestMemoryThatRunsOutInTheFirstPassNamesTheCure(t *testing.T) {
	w := ref.Workload{Target: forward(small(1), 64, 64)}
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	m := r.load(t, w)
	r.driver.FailAt(1, driver.ErrOutOfMemory)
	_, err := m.Run(w.Target[0], chain(0, 1))
	assert.ErrorContains(t, err, "--device-limit memory=SIZE")
}
