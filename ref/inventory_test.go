package ref_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

func TestATokenReadsOnlyTheExpertsThatItUses(t *testing.T) {
	const attention, router, expert, output = 2 * 2048 * (4096 + 512), 128 * 2048, 3 * 768 * 2048, 151936 * 2048
	m, err := synth.Shape("qwen3-30b-a3b:F32")
	require.NoError(t, err)
	p := &ref.Program{Cache: ref.NewCache(&m.Config, 1), MaxRows: 1, MaxGathered: 1}
	ref.Forward(p, m, ref.Taps{})
	require.Equal(t, int64(4*(48*(attention+router+8*expert)+output)), ref.BytesRead([]*ref.Program{p, p}, 1))
	require.InEpsilon(t, 4*(48*(attention+router+13*expert)+output), ref.BytesRead([]*ref.Program{p}, 2), 0.02)
	require.InEpsilon(t, ref.FootprintOf([]*ref.Program{p}).Weights, ref.BytesRead([]*ref.Program{p}, 4096), 1e-6)
}
