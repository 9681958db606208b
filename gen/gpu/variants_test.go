package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

func pinned(d driver.Device, tiling single.Tiling) check.Loader {
	return func(ctx context.Context, w ref.Workload) (ref.Machine, error) {
		m, err := single.New("interpreter", d, driver.Caps{}).Load(ctx, w.Programs(), d.Info().Limits)
		if err == nil {
			m.Pin(tiling)
		}
		return m, err
	}
}

func TestTilings(t *testing.T) {
	for _, tiling := range []single.Tiling{
		{Threads: 24, Lanes: 3, Rows: 8, Tokens: 1, Unroll: 8},
		{Normed: true, Threads: 96, Lanes: 3, Rows: 32, Tokens: 1, Unroll: 8},
		{Threads: 32, Lanes: 2, Rows: 32, Tokens: 4, Unroll: 2},
		{Threads: 32, Lanes: 1, Rows: 32, Tokens: 16, Unroll: 1},
		{Matrix: true, Threads: 64, Lanes: 2, Rows: 16, Tokens: 8, Unroll: 8},
		{Matrix: true, Threads: 64, Lanes: 1, Rows: 64, Tokens: 16, Unroll: 2},
	} {
		for _, f := range quant.All {
			if !tiling.Matrix || !f.IsFloat() {
				trial := single.Trial{Formats: []quant.Format{f}, Cols: 256 + 3*f.BlockSize(), Tiling: tiling}
				require.NoError(t, trial.Case().Compare(t.Context(), pinned(largeGPU(), tiling), 1), "%v", trial)
			}
		}
	}
}

func TestBuiltIn(t *testing.T) {
	freshCache(t)
	for _, c := range []*check.Case{check.Quick(), check.Elementwise()} {
		require.NoError(t, c.Compare(t.Context(), pinned(largeGPU(), single.Tiling{}), 1), c.Name)
	}
}
