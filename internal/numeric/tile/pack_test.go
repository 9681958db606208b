package tile

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// values reads so many of a row's values back from the planes at the start of packed.
func (p Planes) values(packed []byte, row, count int) []byte {
	values := make([]byte, count)
	for i := range values {
		for _, plane := range p {
			at, shift := plane.Place(i / 4)
			values[i] |= packed[at+4*row+i%4] >> shift & (1<<plane.Width - 1) << plane.Low
		}
	}
	return values
}

func TestPackedBlocksLieWhereTheLayoutSays(t *testing.T) {
	const steps = 3
	for _, format := range quant.All {
		if format.IsFloat() {
			continue
		}
		l, traits := LayoutOf(format), format.Traits()
		require.Equal(t, l.Bytes, l.CodesAt+l.Operand.Pieces*l.Codes.Bytes(), format)
		rows, packed := make([]byte, Rows*steps*traits.Bytes), make([]byte, steps*l.Bytes)
		format.Random(rows, 1, 1)
		Pack(packed, rows, format)
		for i := range Rows * steps {
			var want quant.Block
			format.Decode(&want, rows[i*traits.Bytes:])
			row, step, groups := i/steps, packed[i%steps*l.Bytes:], traits.Size/traits.Group
			require.Equal(t, want.D, binary.LittleEndian.Uint16(step[2*row:]), format)
			scales := want.Scales[:groups]
			if traits.HasMin {
				require.Equal(t, want.M, binary.LittleEndian.Uint16(step[l.MAt+2*row:]), format)
				scales = append(scales[:groups:groups], want.Mins[:groups]...)
			}
			if traits.ScaleBits > 0 {
				require.Equal(t, scales, l.Scales.values(step[l.ScalesAt:], row, len(scales)), format)
			}
			for piece := range l.Operand.Pieces {
				require.Equal(t, want.Codes[32*piece:][:32], l.Codes.values(step[l.CodesAt+piece*l.Codes.Bytes():], row, 32), format)
			}
		}
	}
}

func TestPackedFloatsLieByColumn(t *testing.T) {
	for _, format := range []quant.Format{quant.F32, quant.BF16} {
		for _, cols := range []int{1, strip - 4, strip, 2*strip + 3, 3 * strip} {
			size := format.Bytes(1)
			rows, packed := make([]byte, Rows*cols*size), make([]byte, Rows*cols*size)
			format.Random(rows, 1, 1)
			Pack(packed, rows, format)
			for i := range Rows * cols {
				require.Equal(t, rows[i*size:][:size], packed[(i%cols*Rows+i/cols)*size:][:size])
			}
		}
	}
}
