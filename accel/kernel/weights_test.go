package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func TestASetOfFormatsFitsInAWord(t *testing.T) { assert.LessOrEqual(t, len(quant.All), 32) }

func TestWeightsTakeLittleMoreThanInTheFile(t *testing.T) {
	const rows, cols = 4096, 4096
	for _, format := range quant.All {
		packing := PackingOf(format)
		words := len(Grids(format)) + rows/Tile*packing.TileWords(cols)
		assert.Less(t, float64(4*words)/float64(rows*format.Bytes(cols)), 1.055, format)
	}
}

// The kernels negate four magnitudes at once, and a zero would carry into its neighbour.
func TestNoGridHoldsAZero(t *testing.T) {
	words := Grids(quant.All...)
	assert.NotEmpty(t, words)
	for _, word := range words {
		for at := 0; at < 32; at += 8 {
			assert.Positive(t, int8(word>>at))
		}
	}
}

func BenchmarkPack(b *testing.B) {
	const rows, cols = 64, 4096
	for _, format := range []quant.Format{quant.Q4_K, quant.IQ4_XS, quant.MXFP4, quant.IQ3_S, quant.IQ2_XXS} {
		packing, src := PackingOf(format), make([]byte, rows*format.Bytes(cols))
		format.Random(src, 1, 1)
		tiles := make([]uint32, rows/Tile*packing.TileWords(cols))
		b.Run(format.String(), func(b *testing.B) {
			b.SetBytes(int64(len(src)))
			for b.Loop() {
				Pack(tiles, src, format, cols)
			}
		})
	}
}
