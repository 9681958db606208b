package tile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/quant"
)

func TestPackedCodesLieWhereThePlanesSay(t *testing.T) {
	for _, format := range quant.All {
		if format.IsFloat() {
			continue
		}
		l, size := LayoutOf(format), format.BlockSize()
		require.Equal(t, l.Bytes, l.CodesAt+l.Operand.Pieces*l.Codes.Bytes(), format)
		rows, packed := make([]byte, Rows*format.Bytes(size)), make([]byte, l.Bytes)
		format.Random(rows, 1, 1)
		l.Pack(packed, rows, format, size)
		for r := range Rows {
			var b quant.Block
			format.Decode(&b, rows[r*format.Bytes(size):])
			codes := make([]byte, size)
			for i := range codes {
				for _, plane := range l.Codes {
					at, shift := plane.Place(i % 32 / 4)
					codes[i] |= packed[l.CodesAt+i/32*l.Codes.Bytes()+at+4*r+i%4] >> shift & (1<<plane.Width - 1) << plane.Low
				}
			}
			require.Equal(t, b.Codes[:size], codes, format)
		}
	}
}

func BenchmarkPack(b *testing.B) {
	const cols = 2048
	for _, format := range quant.All {
		b.Run(format.String(), func(b *testing.B) {
			l, rows := LayoutOf(format), make([]byte, Rows*format.Bytes(cols))
			packed := make([]byte, len(rows))
			b.SetBytes(int64(len(rows)))
			for b.Loop() {
				l.Pack(packed, rows, format, cols)
			}
		})
	}
}
