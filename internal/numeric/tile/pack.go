package tile

import (
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/sys/host"
)

// Pack lays out Rows rows of weights as a tile, in dst, which holds zeros.
func Pack(dst, rows []byte, format quant.Format) {
	switch {
	case !format.IsFloat():
		RouteOf(format).pack(dst, rows)
	case format == quant.F32:
		transpose(host.View[float32](dst), host.View[float32](rows))
	case len(rows)%(Rows*format.Bytes(strip)) == 0:
		transposeSquares(host.View[[4][Rows / 4]uint64](dst), host.View[[strip / 4]uint64](rows))
	default:
		transpose(host.View[uint16](dst), host.View[uint16](rows))
	}
}

// strip is how many columns of floats are moved at a time, so that they stay in the cache.
const strip = 64

func transpose[T float32 | uint16](dst, rows []T) {
	cols := len(rows) / Rows
	for first := 0; first < cols; first += strip {
		for r := range Rows {
			lane := dst[first*Rows+r:]
			for c, weight := range rows[r*cols+first : r*cols+min(first+strip, cols)] {
				lane[c*Rows] = weight
			}
		}
	}
}

// transposeSquares is transpose for whole strips of 16-bit weights. A word
// holds four of them, so four words are a square that is turned at once.
func transposeSquares(dst [][4][Rows / 4]uint64, strips [][strip / 4]uint64) {
	exchange := func(a, b uint64, shift int, mask uint64) (uint64, uint64) {
		difference := (a>>shift ^ b) & mask
		return a ^ difference<<shift, b ^ difference
	}
	inRow := len(strips) / Rows
	for at := range inRow {
		to := (*[strip / 4][4][Rows / 4]uint64)(dst[at*strip/4:])
		for square := range Rows / 4 {
			from := strips[4*square*inRow+at:]
			rowA, rowB, rowC, rowD := &from[0], &from[inRow], &from[2*inRow], &from[3*inRow]
			for i := range to {
				a, b := exchange(rowA[i], rowB[i], 16, 0x0000ffff0000ffff)
				c, d := exchange(rowC[i], rowD[i], 16, 0x0000ffff0000ffff)
				to[i][0][square], to[i][2][square] = exchange(a, c, 32, 0xffffffff)
				to[i][1][square], to[i][3][square] = exchange(b, d, 32, 0xffffffff)
			}
		}
	}
}
