package main

import (
	"math/bits"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The integer formats. Codes stay unsigned, as the dot instructions want them,
// and their offset comes out through the sums in the operand's tail. Codes that
// index a table become its values, plus an offset that comes out in the same way.

const chunksInPiece = 8

// holdConstants holds what unpacks codes, as far as the tokens leave registers.
func (m *multiplier) holdConstants() {
	spare := m.working()
	if m.dotsFit() {
		spare += m.parts * m.count
	}
	if m.traits.Values != nil {
		var table []byte
		for _, value := range m.traits.Values {
			table = append(table, byte(value)+byte(m.layout.Offset))
		}
		m.values = m.hold(m.constant(table...), spare)
	}
	m.masks = m.holdMasks(m.layout.Codes, spare)
}

// unpackValues is unpack, followed by the format's table if it has one.
func (m *multiplier) unpackValues(codes packed, chunk int, to, spare vector) {
	m.unpack(codes, chunk, to, spare)
	if table := m.values; table != nil {
		if _, inMemory := table.(mem); inMemory {
			m.VMOVUPS(table, spare)
			table = spare
		}
		m.VPSHUFB(to, table, to)
	}
}

// tail is the address of a field in a token's tail.
func (m *multiplier) tail(token, field int) mem {
	o := m.layout.Operand
	return at(m.operand, o.Pieces*m.count*o.PieceBytes()+token*o.TailBytes+field)
}

// piece is 32 columns of weights and of the operand.
type piece struct {
	codes   []packed // by part
	operand reg.Register
	stride  int // from one token's operand to the next
}

// piece begins a piece, and takes registers until the end of the scope.
func (m *multiplier) piece(from mem, operand reg.Register) piece {
	p := piece{operand: operand, stride: m.layout.Operand.PieceBytes()}
	for part := range m.parts {
		codes := packed{planes: m.layout.Codes, from: from.Offset(part * m.bytes), masks: m.masks}
		m.holdVectors(&codes, m.working())
		p.codes = append(p.codes, codes)
	}
	return p
}

func (p piece) x(token, chunk int) mem { return at(p.operand, token*p.stride+4*chunk) }

// newDots returns a place for each token's integer sums of a block.
func (m *multiplier) newDots() sums {
	if m.dotsFit() {
		return m.inRegisters()
	}
	return m.slots(dotsAt)
}

// plainBlock adds a block of 32 weights with a single scale.
func (m *multiplier) plainBlock(into sums) {
	m.prefetch()
	dots, offset := m.newDots(), !m.traits.HasMin
	all := chunks{count: chunksInPiece, into: dots, first: true}
	if m.vnni { // which can only add to a sum, so it starts from the offset's
		for part := range dots {
			for token, dot := range dots[part] {
				if offset {
					m.VBROADCASTSS(m.tail(token, tile.TailSum), dot)
				} else {
					m.zero(dot.(vector))
				}
			}
		}
	}
	m.scope(func() { m.dot(m.piece(at(m.weights, m.layout.CodesAt), m.operand), all) })
	m.addTerms(dots, into, func(_, token int, dot, low vector) {
		if m.traits.HasMin || offset && !m.vnni {
			m.VBROADCASTSS(m.tail(token, tile.TailSum), low)
		}
		if offset && !m.vnni {
			m.VPADDD(low, dot, dot)
		}
	})
}

// groupedBlock adds a block of 256 weights, whose groups have integer scales.
func (m *multiplier) groupedBlock(into sums) {
	codes := at(m.weights, m.layout.CodesAt)
	if m.layout.Grid != nil {
		m.expand()
		m.holdConstants()
		codes = m.slot(expandedAt, 0)
	}
	for part := range m.parts {
		m.scope(func() { m.unpackScales(part) })
	}
	dots := m.newDots()
	m.clear(dots)
	groupsInPiece := 32 / m.traits.Group
	weights, operand, scales := m.copyOf(codes.Base), m.copyOf(m.operand), m.copyOf(m.scratch)
	m.repeat("piece", m.copyOf(number(m.layout.Operand.Pieces)), 1, func() {
		m.prefetch()
		p, count := m.piece(at(weights, codes.Disp), operand), chunksInPiece/groupsInPiece
		for g := range groupsInPiece {
			scale := at(scales, (scalesAt+g)*tile.VectorBytes)
			m.dot(p, chunks{from: g * count, count: count, scale: &scale, into: dots})
		}
		m.advance(m.layout.Codes.Bytes(), weights)
		m.advance(m.count*p.stride, operand)
		m.advance(groupsInPiece*tile.VectorBytes, scales)
	})

	pairs := m.holdPairs()
	m.addTerms(dots, into, func(part, token int, dot, low vector) {
		m.dotPairs(pairs[part], token, low)
		if m.layout.Operand.SignsApart {
			m.VPADDD(low, dot, dot)
		} else if m.layout.Offset != 0 {
			m.VPSLLD(imm(bits.TrailingZeros(uint(m.layout.Offset))), low, low)
			m.VPSUBD(low, dot, dot)
		}
	})
}

// unpackScales spreads a block's scales over scratch, one to a vector. What
// multiplies the operand's sums goes there in pairs of 16-bit words: the
// minimums, or the scales again in a format with an offset.
func (m *multiplier) unpackScales(part int) {
	const none = -1
	chunk, v := m.vector(), m.vector()
	// spread makes each lane's two words from two bytes of that lane.
	spread := func(low, high int, to mem) {
		var order []byte
		for lane := 0; lane < 16; lane += 4 {
			order = append(order, byte(lane+low), 0x80, byte(lane+high)|byte(high&0x80), 0x80)
		}
		m.VPSHUFB(m.constant(order...), chunk, v)
		if offset := byte(m.traits.ScaleOffset); offset != 0 && high == none {
			m.VPSUBD(m.constant(offset, 0, 0, 0), v, v)
		} else if offset != 0 {
			m.VPSUBW(m.constant(offset, 0), v, v)
		}
		m.VMOVUPS(v, to)
	}

	scales := packed{planes: m.layout.Scales, from: at(m.weights, m.layout.ScalesAt+part*m.bytes), masks: m.holdMasks(m.layout.Scales, 0)}
	m.holdVectors(&scales, 0)
	count := m.traits.Size / m.traits.Group / 4
	for c := range count {
		m.unpack(scales, c, chunk, v)
		if m.layout.TopsAt != 0 {
			m.scope(func() { m.addTops(part, c, chunk, v) })
		}
		if m.traits.OddScales {
			m.VPADDB(chunk, chunk, chunk)
			m.VORPS(m.constant(1), chunk, chunk)
		}
		for i := range 4 {
			if m.vnni {
				spread(i, none, m.slot(scalesAt+4*c+i, part))
			} else {
				spread(i, i, m.slot(scalesAt+4*c+i, part))
			}
		}
		if m.traits.HasMin {
			m.unpack(scales, count+c, chunk, v)
		}
		spread(0, 1, m.slot(pairsAt+2*c, part))
		spread(2, 3, m.slot(pairsAt+2*c+1, part))
	}
}

// addTops completes a chunk of scales, whose top bits are a byte of the row's 16.
func (m *multiplier) addTops(part, chunk int, scales, spare vector) {
	tops := m.vector()
	m.VPMOVZXWD(at(m.weights, m.layout.TopsAt+part*m.bytes/2), tops)
	m.VANDPS(m.integer(0xff), m.shifted(tops, -8*chunk, tops), tops)
	m.VPMULLD(m.integer(1<<4|1<<16), tops, tops)
	m.VORPS(m.shifted(tops, 6, spare), tops, tops)
	m.orMasked(tops, m.constant(0x30), scales, spare)
}

// factor loads each row's D.
func (m *multiplier) factor(part int, d vector) {
	shift := m.traits.DShift
	if m.traits.DIsExponent {
		m.VPMOVZXBD(at(m.weights, part*m.bytes/4), d)
		m.VPSLLD(imm(23), d, d)
		shift = 1 // its bias is one more than a float's
	} else {
		m.VCVTPH2PS(at(m.weights, part*m.bytes/2), d)
	}
	if shift != 0 {
		m.VMULPS(m.float(1/float32(int(1)<<shift)), d, d)
	}
}

// holdPairs returns where each part's unpacked pairs are. Only a wide vector has them
// in registers, since only its instructions can broadcast the other factor from memory.
func (m *multiplier) holdPairs() [][]op {
	pairs := make([][]op, m.parts)
	for part := range pairs {
		for i := range m.traits.Size / m.traits.Group / 2 {
			var pair op = m.slot(pairsAt+i, part)
			if m.wide() {
				pair = m.loaded(pair)
			}
			pairs[part] = append(pairs[part], pair)
		}
	}
	return pairs
}

// dotPairs multiplies the pairs by a token's sums of groups.
func (m *multiplier) dotPairs(pairs []op, token int, low vector) {
	sums := m.tail(token, map[int]int{16: tile.TailSums16, 32: tile.TailSums32}[m.traits.Group])
	x := m.vector()
	for i, pair := range pairs {
		switch from := sums.Offset(4 * i); {
		case i == 0:
			m.VBROADCASTSS(from, low)
			m.VPMADDWD(pair, low, low)
		case m.isa == avx512:
			m.VPDPWSSD_BCST(from, pair, low)
		default:
			m.VBROADCASTSS(from, x)
			m.VPMADDWD(pair, x, x)
			m.VPADDD(x, low, low)
		}
	}
}

// addTerms adds (D·dot + M·low)·scale to each token's sum. First complete takes
// the codes' offset out of dot, or sets low, as the format needs.
func (m *multiplier) addTerms(dots, into sums, complete func(part, token int, dot, low vector)) {
	for part := range m.parts {
		m.scope(func() {
			d, low := m.vector(), m.vector()
			m.factor(part, d)
			var minimum vector
			if m.traits.HasMin {
				minimum = m.vector()
				m.VCVTPH2PS(at(m.weights, m.layout.MAt+part*m.bytes/2), minimum)
			}
			for token, place := range dots[part] {
				m.scope(func() {
					dot := m.inRegister(place)
					complete(part, token, dot, low)
					m.VCVTDQ2PS(dot, dot)
					m.VMULPS(d, dot, dot)
					if m.traits.HasMin {
						m.VCVTDQ2PS(low, low)
						m.VMULPS(minimum, low, low)
						m.VADDPS(low, dot, dot)
					}
					m.withBroadcast(m.VMULPS, m.VMULPS_BCST, m.tail(token, tile.TailScale), low, dot, dot)
					m.accumulate(dot, into[part][token])
				})
			}
		})
	}
}
