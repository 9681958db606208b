package main

import (
	"math"
	"math/bits"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The integer formats. Codes stay unsigned, as the dot instructions want them,
// and their offset comes out through the sums in the operand's tail. Codes that
// index a table become its values, plus an offset that comes out in the same way.

const chunksInPiece = 8

// signed reports whether values are too large for VPMADDUBSW to take them with their offset.
func (m *multiplier) signed() bool { return !m.wide() && m.layout.Largest > math.MaxInt16/(2*127) }

// holdConstants holds what unpacks codes, as far as the tokens leave registers.
func (m *multiplier) holdConstants() {
	spare := 2*m.count + 3
	if m.traits.Values != nil {
		var table []byte
		for _, value := range m.traits.Values {
			if table = append(table, byte(value)); !m.signed() {
				table[len(table)-1] += byte(m.layout.Offset)
			}
		}
		m.values = m.hold(m.constant(table...), spare)
	}
	m.masks = m.holdMasks(m.layout.Codes, spare)
}

// unpackValues is unpack, followed by the format's table if it has one.
func (m *multiplier) unpackValues(p piece, chunk int, to, spare vector) {
	m.unpack(p.codes, chunk, to, spare)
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
	return at(m.operand, o.Pieces*m.count*tile.PieceBytes+token*o.TailBytes+field)
}

// piece is 32 columns of weights and of the operand.
type piece struct {
	codes   packed
	operand reg.Register
}

// piece begins one part of a piece, and takes registers until the end of the scope.
func (m *multiplier) piece(from mem, operand reg.Register, part int) piece {
	codes := packed{planes: m.layout.Codes, from: from.Offset(part * m.bytes), masks: m.masks}
	m.holdVectors(&codes, m.count+2)
	return piece{codes, operand}
}

func (p piece) x(token, chunk int) mem { return at(p.operand, token*tile.PieceBytes+4*chunk) }

// dot adds to each token's sum the products of some chunks, times scale, which
// is nil for one.
func (m *multiplier) dot(p piece, first, count int, scale op, sums []vector) {
	m.scope(func() {
		switch {
		case m.wide():
			m.dotVNNI(p, first, count, scale, sums)
		case m.signed():
			m.dotSigned(p, first, count, scale, sums)
		default:
			m.dotWords(p, first, count, scale, sums)
		}
	})
}

func (m *multiplier) dotVNNI(p piece, first, count int, scale op, sums []vector) {
	w, spare, products := m.vector(), m.vector(), sums
	if scale != nil {
		products = m.vectors(m.count)
		m.zero(products...)
	}
	for chunk := first; chunk < first+count; chunk++ {
		m.unpackValues(p, chunk, w, spare)
		for token, sum := range products {
			m.VPDPBUSD_BCST(p.x(token, chunk), w, sum)
		}
	}
	if scale != nil {
		m.VMOVUPS(scale, w)
		for token, sum := range products {
			m.VPMULLD(w, sum, sum)
			m.VPADDD(sum, sums[token], sums[token])
		}
	}
}

// dotWords sums in 16 bits for as many chunks as cannot overflow. Widening
// those sums multiplies by the scale for free.
func (m *multiplier) dotWords(p piece, first, count int, scale op, sums []vector) {
	w, x, words := m.vector(), m.vector(), m.vectors(m.count)
	run := min(count, math.MaxInt16/(2*127*m.layout.Largest))
	if scale == nil {
		scale = m.constant(1, 0)
	}
	for i := range count {
		m.unpackValues(p, first+i, w, x)
		for token, sum := range words {
			m.VBROADCASTSS(p.x(token, first+i), x)
			if i%run == 0 {
				m.VPMADDUBSW(x, w, sum)
			} else {
				m.VPMADDUBSW(x, w, x)
				m.VPADDW(x, sum, sum)
			}
		}
		if (i+1)%run == 0 || i+1 == count {
			m.VMOVUPS(scale, w)
			for token, sum := range words {
				m.VPMADDWD(w, sum, sum)
				m.VPADDD(sum, sums[token], sums[token])
			}
		}
	}
}

// dotSigned is for 8-bit values, whose products with an offset would saturate
// VPMADDUBSW. It moves each weight's sign to the operand, which is never −128.
func (m *multiplier) dotSigned(p piece, first, count int, scale op, sums []vector) {
	w, size, x := m.vector(), m.vector(), m.vector()
	value := func(chunk int) { m.unpackValues(p, chunk, w, x) }
	if m.values == nil {
		offset := m.loaded(m.constant(0x80))
		value = func(chunk int) { m.VXORPS(p.codes.from.Offset(chunk*tile.VectorBytes), offset, w) }
	}
	if scale == nil {
		scale = m.constant(1, 0)
	}
	scale = m.hold(scale.(mem), 0)
	for chunk := first; chunk < first+count; chunk++ {
		value(chunk)
		m.VPABSB(w, size)
		for token, sum := range sums {
			m.VBROADCASTSS(p.x(token, chunk), x)
			m.VPSIGNB(w, x, x)
			m.VPMADDUBSW(x, size, x)
			m.VPMADDWD(scale, x, x)
			m.VPADDD(x, sum, sum)
		}
	}
}

// plainBlock adds a block of 32 weights with a single scale.
func (m *multiplier) plainBlock(into sums) {
	m.prefetch(1)
	dots := m.vectors(m.count)
	for part := range m.parts {
		for token, dot := range dots {
			if m.traits.HasMin || m.signed() {
				m.zero(dot)
			} else {
				m.VBROADCASTSS(m.tail(token, tile.TailSum), dot)
			}
		}
		m.scope(func() { m.dot(m.piece(at(m.weights, m.layout.CodesAt), m.operand, part), 0, chunksInPiece, nil, dots) })
		m.addTerms(part, dots, into[part], func(token int, spare vector) vector {
			m.VBROADCASTSS(m.tail(token, tile.TailSum), spare)
			return spare
		})
	}
}

// groupedBlock adds a block of 256 weights, whose groups have integer scales.
func (m *multiplier) groupedBlock(into sums) {
	codes := at(m.weights, m.layout.CodesAt)
	if m.layout.Grid != nil {
		m.expand()
		m.holdConstants()
		codes = m.slot(expandedAt, 0)
	}
	dots := m.vectors(m.count)
	groupsInPiece := 32 / m.traits.Group
	for part := range m.parts {
		m.scope(func() { m.unpackScales(part) })
		m.zero(dots...)
		weights, operand, scales := m.copyOf(codes.Base), m.copyOf(m.operand), m.copyOf(m.scratch)
		m.repeat("piece", m.copyOf(number(m.layout.Operand.Pieces)), 1, func() {
			m.prefetch(m.parts)
			p, chunks := m.piece(at(weights, codes.Disp), operand, part), chunksInPiece/groupsInPiece
			for g := range groupsInPiece {
				m.dot(p, g*chunks, chunks, at(scales, (scalesAt+g)*tile.VectorBytes), dots)
			}
			m.advance(m.layout.Codes.Bytes(), weights)
			m.advance(m.count*tile.PieceBytes, operand)
			m.advance(groupsInPiece*tile.VectorBytes, scales)
		})

		m.scope(func() {
			lows := m.vectors(m.count)
			if !m.signed() {
				m.scope(func() { m.dotPairs(lows) })
			}
			if m.layout.Offset != 0 && !m.signed() {
				for token, low := range lows {
					m.VPSLLD(imm(bits.TrailingZeros(uint(m.layout.Offset))), low, low)
					m.VPSUBD(low, dots[token], dots[token])
				}
			}
			m.addTerms(part, dots, into[part], func(token int, _ vector) vector { return lows[token] })
		})
	}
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
	chunks := m.traits.Size / m.traits.Group / 4
	for c := range chunks {
		m.unpack(scales, c, chunk, v)
		if m.layout.TopsAt != 0 {
			m.scope(func() { m.addTops(part, c, chunk, v) })
		}
		if m.traits.OddScales {
			m.VPADDB(chunk, chunk, chunk)
			m.VORPS(m.constant(1), chunk, chunk)
		}
		for i := range 4 {
			if m.wide() {
				spread(i, none, m.slot(scalesAt+4*c+i, 0))
			} else {
				spread(i, i, m.slot(scalesAt+4*c+i, 0))
			}
		}
		if m.traits.HasMin {
			m.unpack(scales, chunks+c, chunk, v)
		}
		spread(0, 1, m.slot(pairsAt+2*c, 0))
		spread(2, 3, m.slot(pairsAt+2*c+1, 0))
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

// dotPairs multiplies the unpacked pairs by each token's sums of groups.
func (m *multiplier) dotPairs(lows []vector) {
	sums := map[int]int{16: tile.TailSums16, 32: tile.TailSums32}[m.traits.Group]
	pair, x := m.vector(), m.vector()
	m.zero(lows...)
	for i := range m.traits.Size / m.traits.Group / 2 {
		m.VMOVUPS(m.slot(pairsAt+i, 0), pair)
		for token, low := range lows {
			if from := m.tail(token, sums+4*i); m.wide() {
				m.VPDPWSSD_BCST(from, pair, low)
			} else {
				m.VBROADCASTSS(from, x)
				m.VPMADDWD(x, pair, x)
				m.VPADDD(x, low, low)
			}
		}
	}
}

// addTerms adds (D·dot + M·low)·scale to each token's sum. It calls low only in
// a format with minimums.
func (m *multiplier) addTerms(part int, dots []vector, into []op, low func(token int, spare vector) vector) {
	m.scope(func() {
		d, minimum, spare := m.vector(), m.vector(), m.vector()
		m.factor(part, d)
		if m.traits.HasMin {
			m.VCVTPH2PS(at(m.weights, m.layout.MAt+part*m.bytes/2), minimum)
		}
		for token, dot := range dots {
			m.VCVTDQ2PS(dot, dot)
			m.VMULPS(d, dot, dot)
			if m.traits.HasMin {
				m.VCVTDQ2PS(low(token, spare), spare)
				m.VMULPS(minimum, spare, spare)
				m.VADDPS(spare, dot, dot)
			}
			m.withBroadcast(m.VMULPS, m.VMULPS_BCST, m.tail(token, tile.TailScale), spare, dot, dot)
			m.accumulate(dot, into[token])
		}
	})
}
