package conformance

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// anyThreads loads each workload on another number of threads.
type anyThreads struct {
	ref.Backend
	tier  string
	loads int
}

func (b *anyThreads) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	threads := []int{2, 1, 3, 2, 7}[b.loads%5]
	b.loads++
	backend, err := cpu.New(b.tier, threads)
	if err != nil {
		return nil, err
	}
	return backend.Load(ctx, w)
}

func simdTiers(t *testing.T, test func(t *testing.T, tier string, backend ref.Backend)) {
	tiers := cpu.Tiers()
	if len(tiers) == 1 {
		t.Skip("this CPU or build has no SIMD kernels")
	}
	for _, tier := range tiers[:len(tiers)-1] {
		backend, err := cpu.New(tier, 0)
		require.NoError(t, err)
		t.Run(tier, func(t *testing.T) { test(t, tier, backend) })
	}
}

func TestCPU(t *testing.T) {
	t.Parallel()
	simdTiers(t, func(t *testing.T, tier string, backend ref.Backend) {
		Suite(t, &anyThreads{Backend: backend, tier: tier})
	})
}

// There is a kernel for each format and number of tokens; chance would miss some.
func TestEveryMultiplyKernel(t *testing.T) {
	simdTiers(t, func(t *testing.T, _ string, backend ref.Backend) {
		for _, format := range quant.All {
			n, p := newNoise(uint64(format)), newProgram()
			linears := []model.Linear{{Matrix: n.matrix(format, 19, 768, 0)}}
			if !format.IsFloat() {
				linears = append(linears, model.Linear{Matrix: n.extremeMatrix(format, 19, 768)})
			}
			for _, out := range p.Multiply(p.Input(ref.Shape{Width: 768}), linears...) {
				p.Output(out)
			}
			c := testCase{programs: []*ref.Program{p}}
			for rows := 1; rows <= 17; rows++ {
				c.passes = append(c.passes, pass{program: p, batch: ref.Batch{Rows: n.rows(rows)}})
				n.fillInputs(p, &c.passes[rows-1].batch)
			}
			require.NoError(t, c.compare(backend), format)
		}
	})
}

func TestAPassAllocatesNothing(t *testing.T) {
	simdTiers(t, func(t *testing.T, tier string, _ ref.Backend) {
		n := newNoise(1)
		config := model.Config{Architecture: "qwen3", Vocabulary: 99, Width: 256, FeedForward: 512, Layers: 2, Heads: 4, KVHeads: 2, HeadDim: 64}
		c, _ := n.decode(n.model(config, func(int) quant.Format { return quant.Q4_K }), 70, []int{1, 8, 8})
		backend, err := cpu.New(tier, 1)
		require.NoError(t, err)
		machine, err := backend.Load(t.Context(), ref.Workload{Target: c.programs})
		require.NoError(t, err)
		defer machine.Close()
		for i, pass := range c.passes {
			allocations := testing.AllocsPerRun(5, func() { _, err = machine.Run(pass.program, &pass.batch) })
			require.NoError(t, err)
			require.Zero(t, allocations, fmt.Sprint("pass ", i))
		}
	})
}
