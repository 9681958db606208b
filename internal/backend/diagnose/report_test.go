package diagnose

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// driftingNorm is the oracle, with the last Norm of a program one bit off.
type driftingNorm struct{ ref.Scalar }

type driftingMachine struct{ ref.Machine }

func (d driftingNorm) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	m, err := d.Scalar.Load(ctx, w)
	return driftingMachine{m}, err
}

func (m driftingMachine) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	changed := *p
	changed.Ops = slices.Clone(p.Ops)
	for i, op := range slices.Backward(p.Ops) {
		if norm, ok := op.(*ref.Norm); ok {
			gain := slices.Clone(norm.Gain)
			gain[3] = math.Nextafter32(gain[3], 0)
			changed.Ops[i] = &ref.Norm{Out: norm.Out, X: norm.X, Gain: gain, Epsilon: norm.Epsilon}
			break
		}
	}
	return m.Machine.Run(&changed, b)
}

func open(s device.Settings) (ref.Backend, error) {
	switch s.Device {
	case "drifting":
		return driftingNorm{}, nil
	case "absent":
		return nil, errors.New("no driver found")
	}
	return device.OpenCPU(s)
}

func report(ctx context.Context, o Options) (text string, passed bool, err error) {
	passed, err = Report(ctx, func(more string) error { text += more; return nil }, o)
	return text, passed, err
}

func TestTheCPUPassesTheBuiltInCases(t *testing.T) {
	text, passed, err := report(t.Context(), Options{Version: "lockstep v1", Listing: "the listing\n", Devices: []string{"cpu"}, Open: open})
	require.NoError(t, err)
	require.True(t, passed, text)
	assert.Regexp(t, `^lockstep v1, arithmetic \d+\n\nthe listing\n\ncpu: ok`, text)
}

func TestReportNamesTheFirstOpThatDiffers(t *testing.T) {
	m := synth.New(synth.Tiny("llama"), synth.Options{})
	text, passed, err := report(t.Context(), Options{Devices: []string{"drifting", "absent", "cpu"}, Open: open, Model: m})
	require.NoError(t, err)
	require.False(t, passed)
	assert.Regexp(t, `drifting: FAILED\n  the model: op \d+, Norm, differs first, in pass \d of \d rows, at row 0 and column 3`, text)
	assert.Contains(t, text, "absent: FAILED\n  no driver found\ncpu: ok")
}

type unreadable struct{}

func (unreadable) ReadRows([]byte, int) error { return io.ErrUnexpectedEOF }

func TestNoDeviceIsBlamedForAnotherFault(t *testing.T) {
	o := Options{Devices: []string{"cpu"}, Open: open, Model: synth.New(synth.Tiny("llama"), synth.Options{})}
	_, err := Report(t.Context(), func(string) error { return io.ErrShortWrite }, o)
	require.ErrorIs(t, err, io.ErrShortWrite)

	ctx, cancel := context.WithCancel(t.Context())
	o.Open = func(s device.Settings) (ref.Backend, error) { cancel(); return open(s) }
	text, _, err := report(ctx, o)
	require.ErrorIs(t, err, context.Canceled)
	assert.NotContains(t, text, "cpu:")

	o.Model.Blocks[0].Up.Matrix.Source = unreadable{}
	text, _, err = report(t.Context(), o)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.NotContains(t, text, "cpu:")
}
