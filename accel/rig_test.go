package accel

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// These tests run on devices that check every call and compute nothing. Those
// on real drivers are in package conformance.

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

type nullDriver []driver.Info

func (d nullDriver) API() driver.API                 { return d[0].API }
func (d nullDriver) Devices() ([]driver.Info, error) { return append([]driver.Info{}, d...), nil }

func (d nullDriver) Open(index int, _ driver.Options) (driver.Device, error) {
	return strict.Null(d[index]), nil
}

func gpu(memory int64) driver.Info {
	return driver.Info{API: driver.Vulkan, Name: "null", Kind: driver.Discrete, Limits: driver.Limits{
		Memory: memory, MaxAlloc: min(memory, 4*gibibyte), MaxBinding: min(memory, 4*gibibyte), Alignment: 256,
		MaxGroups: [3]int{65535, 65535, 65535}, GroupSize: 64, LocalMemory: 16 << 10, Buffers: 4,
	}}
}

type rig struct {
	ref.Backend
	driver  *strict.Driver
	notices []string
}

func openOn(t *testing.T, settings device.Settings, devices ...driver.Info) (*rig, error) {
	r := &rig{driver: strict.NewDriver(nullDriver(devices), driver.Caps{})}
	settings.Notice = func(line string) { r.notices = append(r.notices, line) }
	var err error
	r.Backend, err = System{Drivers: []driver.Driver{r.driver}, Unchecked: true}.Open(settings)
	t.Cleanup(func() {
		if closer, ok := r.Backend.(io.Closer); ok {
			assert.NoError(t, closer.Close())
		}
		assert.NoError(t, r.driver.Err())
	})
	return r, err
}

func mustOpen(t *testing.T, settings device.Settings, devices ...driver.Info) *rig {
	r, err := openOn(t, settings, devices...)
	require.NoError(t, err)
	return r
}

func (r *rig) plan(t *testing.T, w ref.Workload) *plan {
	text, err := r.Plan(w)
	require.NoError(t, err)
	t.Log("\n" + text)
	p, err := r.chosen().plan(w)
	require.NoError(t, err)
	return p
}

func (r *rig) chosen() *backend {
	if a, ok := r.Backend.(*automatic); ok {
		return a.Backend.(*backend)
	}
	return r.Backend.(*backend)
}

func (r *rig) load(t *testing.T, w ref.Workload) ref.Machine {
	m, err := r.Load(t.Context(), w)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func (r *rig) counts() strict.Counts { return r.driver.Opened()[0].Counts() }

func shape(t *testing.T, name string) *model.Model {
	m, err := synth.Shape(name)
	require.NoError(t, err)
	return m
}

// small has llama.cpp's Q4_K_M mix of formats, and about 400 KiB a layer.
func small(layers int) *model.Model {
	c := synth.Tiny("qwen3")
	c.Layers, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.HeadDim = layers, 256, 512, 4, 2, 64
	return synth.New(c, synth.Options{Formats: synth.Q4KM})
}

// smallMixture is small with 4 of 32 experts in place of each MLP. Each of their stacked matrices has over a mebibyte.
func smallMixture(layers int) *model.Model {
	c := small(layers).Config
	c.Architecture, c.Mixture = "qwen3moe", model.Mixture{Experts: 32, Used: 4, FeedForward: 256}
	return synth.New(c, synth.Options{Formats: synth.Q4KM})
}

// newProgram has the engine's default sizes, and a cache for between least and most tokens.
func newProgram(c *model.Config, layers, least, most int) *ref.Program {
	cache := &ref.Cache{Layers: c.States()[:layers], Pages: most / ref.PageSize, MinPages: least / ref.PageSize}
	return &ref.Program{Cache: cache, MaxRows: min(256, least), MaxGathered: 64}
}

func forward(m *model.Model, least, most int) []*ref.Program {
	p := newProgram(&m.Config, m.Layers, least, most)
	ref.Forward(p, m, ref.Taps{})
	return []*ref.Program{p}
}

// chain is so many rows from a position on, the last few of which want logits.
func chain(position, rows int) *ref.Batch {
	b := &ref.Batch{Sequences: [][]int32{nil}}
	for i := range rows {
		b.Rows = append(b.Rows, ref.Row{Position: int32(position + i), Logits: rows-i <= 17})
	}
	for page := range (position+rows-1)/ref.PageSize + 1 {
		b.Sequences[0] = append(b.Sequences[0], int32(page))
	}
	return b
}
