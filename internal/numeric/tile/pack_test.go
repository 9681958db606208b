package tile

import (
	"encoding/binary"
	"math/bits"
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

// expanded returns an expanded step in which one row is filled in.
func (g *Grid) expanded(step []byte, row int) []byte {
	var signs [Pieces]uint32
	for p := range g.SignBits {
		if signs[p] = binary.LittleEndian.Uint32(step[g.SignsAt+p*VectorBytes+4*row:]); g.SignBits == 7 {
			signs[Pieces-1] |= signs[p] >> 28 << (4 * p)
			signs[p] &^= TopNibble
		}
	}
	codes, words, high := make([]byte, ExpandedBytes), g.Words(), g.High.values(step[g.HighAt:], row, 256/g.Run)
	for i := range Pieces * PieceWords {
		piece, j := i/PieceWords, i%PieceWords
		word := signs[piece] >> j & 0x11111111 * quant.SignCode
		if g.SignBits == 7 {
			word |= uint32(bits.OnesCount32(word)) << 31
		}
		for v := range g.Vectors {
			vector := piece*g.Vectors + v
			word |= words[int(step[g.LowAt+vector*VectorBytes+4*row+j])|int(high[4*vector+j])<<8] << (4 * v)
		}
		binary.LittleEndian.PutUint32(codes[i*VectorBytes+4*row:], word)
	}
	return codes
}

func TestPackedBlocksLieWhereTheLayoutSays(t *testing.T) {
	const steps = 3
	for _, format := range quant.All {
		if format.IsFloat() {
			continue
		}
		l, traits := LayoutOf(format), format.Traits()
		end := l.CodesAt + l.Operand.Pieces*l.Codes.Bytes()
		if l.Grid != nil {
			end = l.Grid.SignsAt + l.Grid.SignBits*VectorBytes
		}
		require.Equal(t, l.Bytes, end, format)
		rows, packed := make([]byte, Rows*steps*traits.Bytes), make([]byte, steps*l.Bytes)
		format.Random(rows, 1, 1)
		Pack(packed, rows, format)
		for i := range Rows * steps {
			var want quant.Block
			format.Decode(&want, rows[i*traits.Bytes:])
			row, step, groups := i/steps, packed[i%steps*l.Bytes:], traits.Size/traits.Group
			d := binary.LittleEndian.Uint16(step[2*row:])
			if traits.DIsExponent {
				d = uint16(step[row])
			}
			require.Equal(t, want.D, d, format)
			scales := want.Scales[:groups]
			if traits.HasMin {
				require.Equal(t, want.M, binary.LittleEndian.Uint16(step[l.MAt+2*row:]), format)
				scales = append(scales[:groups:groups], want.Mins[:groups]...)
			}
			if traits.ScaleBits > 0 {
				got := l.Scales.values(step[l.ScalesAt:], row, len(scales))
				for g := range got {
					if l.TopsAt != 0 {
						got[g] |= step[l.TopsAt+2*row+g/4] >> (g % 4 * 2) & 3 << 4
					}
				}
				require.Equal(t, scales, got, format)
			}
			codes := step[l.CodesAt:]
			if l.Grid != nil {
				codes = l.Grid.expanded(step, row)
			}
			for piece := range l.Operand.Pieces {
				require.Equal(t, want.Codes[32*piece:][:32], l.Codes.values(codes[piece*l.Codes.Bytes():], row, 32), format)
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
