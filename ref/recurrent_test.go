package ref

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
)

func trueSoftplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func TestSoftplusIsAccurate(t *testing.T) {
	eachSize(t, 40, func(x float32) {
		want := trueSoftplus(float64(x))
		require.InDelta(t, want, softplus(x), 3e-6*want+Floor, "softplus(%g)", x)
	})
}

var oneHead = model.Recurrence{KeyHeads: 1, ValueHeads: 1, KeyDim: 16, ValueDim: 16}

func TestDeltaFollowsTheRuleOverALongText(t *testing.T) {
	const dim, rate = 16, -0.002
	op, random := Delta{Bias: []float32{0.5}, Rate: []float32{rate}}, rand.New(rand.NewPCG(1, 2))
	state, out, x := make([]float32, dim*dim), make([]float32, dim), make([]float32, 3*dim+2)
	unit := func(v []float32) (scaled []float64) {
		for _, element := range v {
			scaled = append(scaled, float64(element)/math.Sqrt(float64(squares(v))+1e-6))
		}
		return scaled
	}
	var want [dim][dim]float64 // by column
	for range 3000 {
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		op.Apply(oneHead, out, x[:3*dim], x[3*dim:], x[3*dim+1:], state)
		q, k := unit(x[:dim]), unit(x[dim:2*dim])
		beta, alpha := 1/(1+math.Exp(-float64(x[3*dim]))), math.Exp(rate*trueSoftplus(float64(x[3*dim+1])+0.5))
		for j := range want {
			column, held, read := &want[j], 0.0, 0.0
			for i := range column {
				column[i] *= alpha
				held += column[i] * k[i]
			}
			for i := range column {
				column[i] += k[i] * beta * (float64(x[2*dim+j]) - held)
				read += column[i] * q[i] / math.Sqrt(dim)
			}
			require.InDelta(t, read, out[j], 1e-5)
		}
	}
}

// Without the floors, a state that is no longer written to would decay into subnormals.
func TestADeltaNetsStateStaysNormalUntamed(t *testing.T) {
	Audit = true
	t.Cleanup(func() { Audit = false })
	sizes, random := []float32{0, 0, Floor, -Floor, 1, -1, Ceiling}, rand.New(rand.NewPCG(1, 2))
	for _, rate := range []float32{0, -Floor, -1, -Ceiling, 1} {
		op, state, x := Delta{Bias: []float32{0}, Rate: []float32{rate}}, make([]float32, 16*16), make([]float32, 50)
		for row := range 1000 {
			for i := range x {
				x[i] = sizes[random.IntN(len(sizes))] * float32(row/200%2)
			}
			op.Apply(oneHead, make([]float32, 16), x[:48], x[48:], x[49:], state)
			require.False(t, slices.ContainsFunc(state, func(s float32) bool { return s != 0 && max(s, -s) < 0x1p-82 }))
		}
	}
}

func TestWalksThatABackendCouldNotFollowAreRefused(t *testing.T) {
	cache := &Cache{Layers: []model.State{{Kind: model.Recurrent}}, Pages: 1, Snapshots: Quota{Least: 2}, Journal: Quota{Least: 2}}
	check := func(walks ...Walk) error {
		return (&Program{Cache: cache, MaxRows: 2}).Check(&Batch{Rows: make([]Row, 2), Sequences: [][]int32{{0}}, Walks: walks})
	}
	load, save, replay := Step{Kind: Load}, Step{Kind: Save}, Step{Kind: Replay}
	first, second := Step{Advance, Nowhere, 0}, Step{Advance, Nowhere, 1}
	require.NoError(t, check(Walk{load, replay, first, {Kind: Save, Place: 1}}, Walk{load, {Advance, 1, 1}, load, {Kind: Replay, Place: 1}}))
	p, lone := &Program{Cache: cache, MaxRows: 2}, &Batch{Rows: make([]Row, 2), Sequences: [][]int32{{0}}, Walks: LoneWalk(make([]Row, 2))}
	require.Zero(t, testing.AllocsPerRun(3, func() { _ = p.Check(lone) }))
	for about, walks := range map[string][]Walk{
		"none":                         nil,
		"an empty one":                 {{load, first, second}, {}},
		"no load":                      {{first, second}},
		"a row twice":                  {{load, first, first}},
		"a row that is not there":      {{load, first, {Advance, Nowhere, 2}}},
		"a snapshot that is not there": {{load, first, second, {Kind: Save, Place: 2}}},
		"an entry that is not there":   {{load, first, {Advance, 2, 1}}},
		"another's snapshot loaded":    {{load, first, save}, {load, second}},
		"another's snapshot saved":     {{load, first}, {load, second, save}},
		"an entry written twice":       {{load, {Advance, 0, 0}, {Advance, 0, 1}}},
		"a replayed entry written":     {{load, replay, first, {Advance, 0, 1}}},
		"another's entry replayed":     {{load, {Advance, 0, 0}}, {load, replay, second}},
	} {
		require.Error(t, check(walks...), about)
	}
}
