package quant

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryHalfSurvivesTheRoundTrip(t *testing.T) {
	for h := range uint16(0x7c00) {
		if ToHalf(FromHalf(h)) != h || ToHalf(-FromHalf(h)) != h|0x8000 {
			t.Fatalf("%#x changed", h)
		}
		if between := (FromHalf(h) + FromHalf(h+1)) / 2; h < 0x7bff && ToHalf(between) != (h+1)&^1 {
			t.Fatalf("the tie above %#x did not go to even", h)
		}
	}
	require.Equal(t, uint16(0xfbff), ToHalf(-1e9))
}

func TestRandomWeightsHaveTheSpreadAskedFor(t *testing.T) {
	weights := make([]float32, 1<<16)
	for _, f := range All {
		data := make([]byte, f.Bytes(len(weights)))
		f.Random(data, 1, 0.02)
		require.NoError(t, f.Clean(data))
		f.Dequantize(weights, data)
		var sum, squares float64
		for _, w := range weights {
			sum, squares = sum+float64(w), squares+float64(w*w)
		}
		require.InDelta(t, 0, sum/float64(len(weights)), 0.002, f)
		require.InEpsilon(t, 0.02, math.Sqrt(squares/float64(len(weights))), 0.15, f)
	}
}

func TestCleanRefusesNaNAndZeroesDust(t *testing.T) {
	for _, f := range All {
		data := make([]byte, f.Bytes(256))
		for i := range data {
			data[i] = 0xff
		}
		require.ErrorIs(t, f.Clean(data), ErrNotFinite, f)
	}
	for _, f := range []Format{F32, BF16} {
		data, got := make([]byte, f.Bytes(5)), make([]float32, 5)
		f.Quantize(data, []float32{1, 0x1p-41, 0x1p-40, -2, -1e-30})
		require.NoError(t, f.Clean(data))
		f.Dequantize(got, data)
		require.Equal(t, []float32{1, 0, 0x1p-40, -2, 0}, got)
	}
}

func TestCleanBoundsAnExponent(t *testing.T) {
	for e := range 256 {
		block, weights := slices.Repeat([]byte{0xf7}, MXFP4.Bytes(32)), make([]float32, 32)
		block[0] = byte(e)
		want := math.Ldexp(12, e-128)
		if want >= 0x1p32 {
			require.ErrorIs(t, MXFP4.Clean(block), ErrNotFinite, e)
			continue
		}
		require.NoError(t, MXFP4.Clean(block), e)
		require.GreaterOrEqual(t, MXFP4.Traits().Factor(uint16(block[0])), float32(0x1p-40), e)
		if e < 128-40 {
			want = 0
		}
		MXFP4.Dequantize(weights, block)
		require.Equal(t, []float32{float32(want), float32(-want)}, weights[15:17], e)
	}
}

// Clean skips ahead over 16-bit weights, so try every value in every place of a stride.
func TestCleanTreatsAWeightAlikeInAnyPlace(t *testing.T) {
	for _, f := range []Format{F16, BF16} {
		ones := make([]byte, f.Bytes(35))
		f.Quantize(ones, slices.Repeat([]float32{1}, 35))
		for bits := range 1 << 16 {
			want, at := slices.Clone(ones), 2*(bits%35)
			want[at], want[at+1] = byte(bits), byte(bits>>8)
			got := slices.Clone(want)
			require.Equal(t, f.Clean(want[at:][:2]), f.Clean(got))
			require.Equal(t, want, got)
		}
	}
}

func TestNarrowIsAsCloseAsQuantize(t *testing.T) {
	const count = 4096
	stored, x := make([]byte, F32.Bytes(count)), make([]float32, count)
	F32.Random(stored, 1, 1)
	F32.Dequantize(x, stored)
	clear(x[:32])
	wide := make([]byte, Q8_0.Bytes(count))
	Q8_0.Quantize(wide, x)
	loss := func(write func(dst []byte)) (squares float64) {
		blocks, y := make([]byte, Q4_0.Bytes(count)), make([]float32, count)
		write(blocks)
		Q4_0.Dequantize(y, blocks)
		for i := range x {
			squares += math.Pow(float64(x[i]-y[i]), 2)
		}
		return squares
	}
	require.InEpsilon(t, loss(func(dst []byte) { Q4_0.Quantize(dst, x) }), loss(func(dst []byte) { Narrow(dst, wide) }), 0.03)
}
