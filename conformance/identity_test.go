package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// overwritable is a matrix in a file, each of whose rows has another bit once that is overwritten.
type overwritable struct {
	model.Source
	rowBytes    int
	overwritten *bool
}

func (o overwritable) ReadRows(dst []byte, first int) error {
	err := o.Source.ReadRows(dst, first)
	for at := 0; *o.overwritten && at < len(dst); at += o.rowBytes {
		dst[at] ^= 1
	}
	return err
}

// The weights change right after the load, so only a hash of what the device was given can be right.
func TestDeviceHashesWhatItLoadsAndNoticesAChange(t *testing.T) {
	needGPUs(t, gpuPools...)
	tied := func() *model.Model {
		m := tinyModel(50, 1)
		m.Embedding = m.Output
		return m
	}
	want, err := tied().StartHashing().Finish(t.Context(), 1)
	require.NoError(t, err)
	for about, settings := range map[string]device.Settings{
		"whole":     {Device: "opencl"},
		"in pieces": {Device: "vulkan", Limits: "max-binding=25KiB"},
		"by row":    {Device: "opencl,vulkan", SplitMode: "row"},
		"with CPU":  {Device: "vulkan,cpu", SplitMode: "row", TensorSplit: "1,2"},
	} {
		rig := newGPURig(t, "")
		rig.Unchecked = true
		rig.use(t, settings, func(backend ref.Backend) {
			m, overwritten := tied(), false
			p := &ref.Program{MaxRows: 1, MaxGathered: 1, Cache: &ref.Cache{Layers: m.States()}}
			ref.Forward(p, m, ref.Taps{})
			for _, x := range ref.Matrices([]*ref.Program{p}) {
				x.Source = overwritable{x.Source, x.RowBytes(), &overwritten}
			}
			hashing, config := m.StartHashing(), tinyConfig(backend, m)
			config.Context = 64
			e, err := engine.New(t.Context(), config)
			require.NoError(t, err, about)
			defer e.Close()

			overwritten = true
			got, err := hashing.Finish(t.Context(), 2)
			require.NoError(t, err, about)
			require.Equal(t, want, got, about)
			stream, err := e.Submit(t.Context(), plain(request([]int32{1, 2, 3}, 2)))
			require.NoError(t, err, about)
			_, err = collect(stream)
			require.ErrorIs(t, err, mapped.ErrChanged, about)
			require.ErrorIs(t, e.Health(), mapped.ErrChanged, about)
		})
	}
}
