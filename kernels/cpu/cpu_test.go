package cpu

import (
	"fmt"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
)

func TestFirstAbove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := make([]float32, rapid.IntRange(0, 200).Draw(t, "length"))
		for range min(len(x), 3) {
			x[rapid.IntRange(0, len(x)-1).Draw(t, "place")] = float32(rapid.IntRange(0, 2).Draw(t, "value"))
		}
		require.Equal(t, slices.Index(append(slices.Clone(x), 2), 2), FirstAbove(x, 1))
	})
}

// BenchmarkMultiply times the kernels on weights in the cache, which shows
// their arithmetic apart from memory.
func BenchmarkMultiply(b *testing.B) {
	const cols, tiles = 2048, 4
	for _, k := range Supported() {
		for _, format := range quant.All {
			l, kernels := tile.LayoutOf(format), k.Multiply[format]
			operand, _ := k.Operand(l)
			steps := operand.Steps(cols)
			for _, tokens := range []int{1, 4, len(kernels)} {
				p := &tile.Product{
					Weights: &host.Aligned[byte](tiles * steps * l.Bytes)[0], Tiles: tiles, Steps: steps,
					Operand: &host.Aligned[byte](tokens * steps * operand.StepBytes())[0],
					Out:     &host.Aligned[float32](tokens * tiles * tile.Rows)[0], Stride: 4 * tiles * tile.Rows,
					AheadStep: l.Bytes / l.Operand.Pieces,
				}
				p.Ahead = uintptr(unsafe.Pointer(p.Weights))
				b.Run(fmt.Sprintf("%s/%s/%d", k.Name, format, tokens), func(b *testing.B) {
					for b.Loop() {
						kernels[tokens-1](p)
					}
					b.ReportMetric(float64(b.N*tokens*tiles*tile.Rows*cols)/float64(b.Elapsed()), "GMAC/s")
				})
			}
		}
	}
}
