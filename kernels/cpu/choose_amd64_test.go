//go:build !purego

package cpu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
)

// The conformance suite reaches only the expanders that this CPU prefers.
func TestAVX512GivesTheSameBitsWithoutVBMI(t *testing.T) {
	if !hasAVX512 || !hasVBMI {
		t.Skip("this CPU has no AVX-512 with VBMI")
	}
	defer func() { hasVBMI = true }()
	const cols, tiles = 2048, 2
	x := host.Aligned[byte](4 * cols)
	quant.F32.Random(x, 1, 1)
	for _, format := range quant.All {
		l := tile.LayoutOf(format)
		if l.Grid == nil {
			continue
		}
		steps, weights := cols/l.Columns, make([]byte, tiles*tile.Rows*format.Bytes(cols))
		rows := make([]byte, len(weights))
		format.Random(rows, 2, 1)
		for at := 0; at < len(rows); at += steps * l.Bytes {
			tile.Pack(weights[at:], rows[at:][:steps*l.Bytes], format)
		}
		for i, kernel := range avx512.Multiply[format] {
			tokens := i + 1
			operand := make([]byte, tokens*steps*l.Operand.StepBytes())
			for token := range tokens {
				avx512.Prepare[l.Columns](operand, host.View[float32](x), token, tokens, 0)
			}
			product := func(vbmi bool) []float32 {
				out := make([]float32, tokens*tiles*tile.Rows)
				hasVBMI = vbmi
				kernel(&tile.Product{Weights: &weights[0], Operand: &operand[0], Tiles: tiles, Steps: steps, Out: &out[0], Stride: 4 * tiles * tile.Rows})
				return out
			}
			want := product(true)
			require.NotContains(t, want, float32(0))
			require.Equal(t, want, product(false), "%s with %d tokens", format, tokens)
		}
	}
}
