package bench

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

func simdBackend(t *testing.T) ref.Backend {
	if len(cpu.Tiers()) == 1 {
		t.Skip("this CPU or build has no SIMD kernels")
	}
	backend, err := cpu.New("", 2)
	require.NoError(t, err)
	return backend
}

func TestAMixturesWorkIsThatOfItsAwakeExperts(t *testing.T) {
	c := synth.Tiny("qwen3")
	c.Architecture, c.Layers = "qwen3moe", 1
	c = synth.Example(c)
	m := synth.New(c, synth.Options{Formats: synth.Uniform(quant.Q8_0)})
	s, err := load(t.Context(), simdBackend(t), m, 64, 0)
	require.NoError(t, err)
	defer s.machine.Close()

	// These are numbers of weights. In a last layer, only the first meets rows that want no logits.
	projections := c.Width * (c.Heads + 2*c.KVHeads) * c.HeadDim
	rest := c.Width * (c.Heads*c.HeadDim + c.Vocabulary)
	expert := 3 * c.Width * c.Mixture.FeedForward
	router := c.Width * c.Mixture.Experts // in F32
	for _, pass := range []struct{ rows, withLogits, awake int }{{1, 1, c.Mixture.Used}, {64, 1, c.Mixture.Used}, {64, 64, c.Mixture.Experts}} {
		_, got := s.countedPass(pass.rows, pass.withLogits == pass.rows)
		require.NoError(t, s.err)
		require.Equal(t, work{
			bytes:        int64(quant.Q8_0.Bytes(projections+rest+pass.awake*expert) + quant.F32.Bytes(router)),
			multiplyAdds: int64(pass.rows*projections + pass.withLogits*(rest+c.Mixture.Used*expert)),
		}, got, pass)
	}
}

func reportOn(t *testing.T, backend ref.Backend, format quant.Format) (report *Report, asJSON string) {
	c := synth.Tiny("llama")
	c.Width, c.FeedForward = 32, 32
	files, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "tiny.gguf"), synth.New(c, synth.Options{Formats: synth.Uniform(format)}), 1)
	require.NoError(t, err)
	report, err = Run(t.Context(), Options{Path: files[0], Backend: backend, Threads: 1, Rounds: 1, Rows: []int{4}, Depths: []int{}})
	require.NoError(t, err)
	data, err := json.Marshal(report)
	require.NoError(t, err)
	return report, string(data)
}

func TestEachPassIsHeldAgainstBothLimits(t *testing.T) {
	report, asJSON := reportOn(t, simdBackend(t), quant.Q8_0)
	for _, p := range report.Passes {
		seconds, weights := p.Milliseconds/1000, float64(report.WeightBytes)*32/34
		require.InEpsilon(t, float64(report.WeightBytes), p.StreamShare*report.Bandwidth*seconds, 1e-9)
		require.InEpsilon(t, float64(p.Rows)*weights, p.PeakShare*report.PeakMultiplyAdds*seconds, 1e-9)
	}
	require.Regexp(t, `rows +GB/s +of stream +GMAC/s +of peak\n( +(1|4|prefill)( +[\d.]+ +\d+%){2}\n){3}`, report.Table())
	require.Regexp(t, `"prefill_utilization":\{"bytes_per_second":[^}]*"share_of_peak":`, asJSON)
}

func TestALimitThatDoesNotApplyIsLeftOut(t *testing.T) {
	oracle, err := cpu.New("scalar", 1)
	require.NoError(t, err)
	for format, backend := range map[quant.Format]ref.Backend{quant.Q8_0: oracle, quant.F16: simdBackend(t)} {
		report, asJSON := reportOn(t, backend, format)
		require.Contains(t, report.Table(), "of stream")
		require.NotContains(t, report.Table(), "GMAC")
		require.NotContains(t, asJSON, "share_of_peak")
	}
	split := Report{Device: "cpu:scalar,vulkan:0", Bandwidth: 1}
	require.Zero(t, split.utilization(work{1, 1}, 1))
	require.NotContains(t, split.Table(), "of stream")
}
