package tile

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/sys/host"
)

// A Route packs the blocks of an integer format without decoding them.
//
// Packing only moves a block's bits, and inverts some, in the same way for every
// block. A route learns that way from the format's Decode, a bit at a time.
// Whole words of all of a tile's rows can then go along it together.
type Route struct {
	Layout
	BlockBytes   int
	Factors      []Factor // D, then M or the scales' tops if there are any
	Start, Words int      // the block's scales and codes: their first byte, and how many 32-bit words
	Moves        []Move
}

// Factor is where a block keeps a field of one or two bytes, and the bits of it to invert.
type Factor struct {
	At, Bytes int
	Invert    uint16
}

// Move takes some bits of one of a block's words to a vector of the step's planes.
type Move struct {
	From, To     int
	Shift        int    // to the left, or to the right if negative
	Mask, Invert uint32 // after the shift
}

// RouteOf returns the route of an integer format, which must not be changed.
func RouteOf(format quant.Format) *Route { return routes[format]() }

var routes = func() map[quant.Format]func() *Route {
	all := map[quant.Format]func() *Route{}
	for _, format := range quant.All {
		all[format] = sync.OnceValue(func() *Route { return learnRoute(format) })
	}
	return all
}()

func learnRoute(format quant.Format) *Route {
	r := &Route{Layout: LayoutOf(format), BlockBytes: format.Traits().Bytes}
	block := make([]byte, r.BlockBytes)
	blankFactors, blank := r.lane(format, block)
	r.Factors, r.Words = make([]Factor, max(r.ScalesAt/HalvesBytes, 1)), len(blank)
	for bit := range 8 * len(block) {
		block[bit/8] = 1 << (bit % 8)
		factors, words := r.lane(format, block)
		block[bit/8] = 0
		for i := range r.Factors {
			if factors[i]^blankFactors[i] == 1 {
				r.Factors[i] = Factor{bit / 8, min(r.ScalesAt/Rows, 2), blankFactors[i]}
			}
		}
		for to, word := range words {
			if changed := word ^ blank[to]; changed != 0 {
				r.add(bit, to, changed, blank[to]&changed)
			}
		}
	}
	return r
}

// lane defines the packing: it returns a block's factors, and its word of each vector of the planes.
func (l *Layout) lane(format quant.Format, block []byte) (factors [2]uint16, words []uint32) {
	var b quant.Block
	format.Decode(&b, block)
	t := format.Traits()
	scales := b.Scales[:t.Size/t.Group]
	if t.HasMin {
		scales = slices.Concat(scales, b.Mins[:len(scales)])
	}
	factors, words = [2]uint16{b.D, b.M}, l.Scales.append(nil, scales)
	if l.TopsAt != 0 {
		factors[1] = 0
		for g, scale := range scales {
			factors[1] |= uint16(scale>>4) << (2 * g)
		}
	}
	if l.Grid != nil {
		return factors, l.Grid.append(words, &b)
	}
	for piece := range slices.Chunk(b.Codes[:t.Size], 32) {
		words = l.Codes.append(words, piece)
	}
	return factors, words
}

// append adds a lane's words for some values.
func (p Planes) append(lane []uint32, values []uint8) []uint32 {
	first := len(lane)
	lane = append(lane, make([]uint32, p.Bytes()/VectorBytes)...)
	for _, plane := range p {
		for chunk := range len(values) / 4 {
			at, shift := plane.Place(chunk)
			fields := binary.LittleEndian.Uint32(values[4*chunk:]) >> plane.Low & (0x01010101 * (1<<plane.Width - 1))
			lane[first+at/VectorBytes] |= fields << shift
		}
	}
	return lane
}

// add notes where a bit of the block goes. Those that go the same way share a move.
func (r *Route) add(bit, to int, mask, invert uint32) {
	if len(r.Moves) == 0 {
		r.Start = bit / 8
	}
	bit -= 8 * r.Start
	from, shift := bit/32, bits.TrailingZeros32(mask)-bit%32
	i := slices.IndexFunc(r.Moves, func(m Move) bool { return m.From == from && m.To == to && m.Shift == shift })
	if i < 0 {
		i, r.Moves = len(r.Moves), append(r.Moves, Move{From: from, To: to, Shift: shift})
	}
	r.Moves[i].Mask |= mask
	r.Moves[i].Invert |= invert
}

// mostWords bounds the words of a block.
const mostWords = 64

// pack follows the route in plain Go.
func (r *Route) pack(dst, rows []byte) {
	var space [mostWords * VectorBytes]byte // a vector for each word of a block
	lanes, pairs := host.View[[Rows]uint32](space[:]), host.View[[Rows / 2]uint64](space[:])
	rowBytes := len(rows) / Rows
	for at := 0; at < rowBytes; at, dst = at+r.BlockBytes, dst[r.Bytes:] {
		for row := range Rows {
			block := rows[row*rowBytes+at:][:r.BlockBytes]
			for i, f := range r.Factors {
				if f.Bytes == 1 {
					dst[row] = block[f.At]
					continue
				}
				binary.LittleEndian.PutUint16(dst[i*HalvesBytes+2*row:], binary.LittleEndian.Uint16(block[f.At:])^f.Invert)
			}
			for i, word := range host.View[uint32](block[r.Start:])[:r.Words] {
				lanes[i][row] = word
			}
		}
		planes := host.View[[Rows / 2]uint64](dst[r.ScalesAt:])
		for i := range r.Moves {
			m := &r.Moves[i]
			m.apply(&planes[m.To], &pairs[m.From])
		}
	}
}

// apply moves two lanes at a time. The mask drops what one shifts into the other.
func (m *Move) apply(to, from *[Rows / 2]uint64) {
	const bothLanes = 1<<32 | 1
	shift, mask, invert := m.Shift, bothLanes*uint64(m.Mask), bothLanes*uint64(m.Invert)
	for i := range to {
		to[i] |= bits.RotateLeft64(from[i], shift)&mask ^ invert
	}
}
