package check

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/device"
	"github.com/lockstep/lockstep/internal/synth"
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

func TestTheCPUPassesTheBuiltInCases(t *testing.T) {
	var out strings.Builder
	require.True(t, Report(t.Context(), &out, Options{Version: "lockstep v1", Listing: "the listing\n", Devices: []string{"cpu"}, Open: open}), out.String())
	assert.Regexp(t, `^lockstep v1, arithmetic \d+\n\nthe listing\n\ncpu: ok`, out.String())
}

func TestReportNamesTheFirstOpThatDiffers(t *testing.T) {
	var out strings.Builder
	m := synth.New(synth.Tiny("llama"), synth.Options{})
	require.False(t, Report(t.Context(), &out, Options{Devices: []string{"drifting", "absent", "cpu"}, Open: open, Model: m}))
	assert.Regexp(t, `drifting: FAILED\n  the model: op \d+, Norm, differs first, in pass \d of \d rows, at row 0 and column 3`, out.String())
	assert.Contains(t, out.String(), "absent: FAILED\n  no driver found\ncpu: ok")
}
