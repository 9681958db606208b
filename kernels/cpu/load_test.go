package cpu

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

func TestPackKernelsEqualPack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		blocks, seed := rapid.IntRange(1, 20).Draw(t, "blocks"), rapid.Uint64().Draw(t, "seed")
		for _, format := range quant.All {
			rows := make([]byte, tile.Rows*blocks*format.Traits().Bytes)
			format.Random(rows, seed, 1)
			for _, k := range Supported() {
				if kernel := k.Pack[format]; kernel != nil {
					want, got := make([]byte, len(rows)+64), make([]byte, len(rows)+64) // nothing may pass the end
					tile.Pack(want, rows, format)
					kernel(got, rows)
					require.Equal(t, want, got, "%s on %s", format, k.Name)
				}
			}
		}
	})
}

// The weights of a case share a few exponents, from below the least to the greatest,
// and have few bits of fraction. That gives blocks of zeros, ties and saturated scales.
func TestQuantizersEqualQuantize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := 32 * rapid.IntRange(1, 8).Draw(t, "blocks")
		src, floats := make([]byte, 2*weights), make([]float32, weights)
		quant.BF16.Random(src, rapid.Uint64().Draw(t, "seed"), 1)
		fraction := rapid.SampledFrom([]uint16{0x7f, 0x70, 0}).Draw(t, "fraction")
		for top := uint16(127 - 42); top < 127+32; top++ {
			clean := make([]byte, len(src))
			for i := 0; i < len(src); i += 2 {
				random := binary.LittleEndian.Uint16(src[i:])
				binary.LittleEndian.PutUint16(clean[i:], random&(0x8000|fraction)|(top-random&7)<<7)
			}
			require.NoError(t, quant.BF16.Clean(clean))
			quant.BF16.Dequantize(floats, clean)
			for _, k := range Supported() {
				for format, kernel := range k.Quantize {
					want, got := make([]byte, format.Bytes(weights)+64), make([]byte, format.Bytes(weights)+64)
					format.Quantize(want, floats)
					kernel(got, clean)
					require.Equal(t, want, got, "%s with exponents up to %d", format, top)
				}
			}
		}
	})
}

// BenchmarkPack times packing in the cache, in Go and with each tier's kernels.
func BenchmarkPack(b *testing.B) {
	for _, format := range quant.All {
		rows := make([]byte, tile.Rows*format.Bytes(2048))
		packed := make([]byte, len(rows))
		run := func(name string, pack func(dst, rows []byte)) {
			b.Run(format.String()+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(rows)))
				for b.Loop() {
					pack(packed, rows)
				}
			})
		}
		run("go", func(dst, rows []byte) { tile.Pack(dst, rows, format) })
		for _, k := range Supported() {
			if kernel := k.Pack[format]; kernel != nil {
				run(k.Name, kernel)
			}
		}
	}
}
