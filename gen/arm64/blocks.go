package main

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The integer formats. A code of under 8 bits is a valid signed byte as it
// stands, and its offset comes out through the sums in the operand's tail. An
// 8-bit code loses its offset as it is unpacked, and a table's values have none.

const (
	chunksInVector = vectorBytes / 4 // of one token's operand
	groupBytes     = 8               // a scale of each of a register's rows, in 16 bits
)

// unpack returns new registers with one chunk of a panel, from the planes at from.
func (a *assembler) unpack(planes tile.Planes, width int, from address, chunk int) vectors {
	v := a.vectors(width)
	for _, plane := range planes {
		a.scope(func() {
			offset, shift := plane.Place(chunk)
			fields := v
			if plane.Low > 0 {
				fields = a.vectors(width)
			}
			a.load(fields, from.plus(offset))
			a.addField(v, plane, fields, shift, fields)
		})
	}
	return v
}

// addField moves a plane's field, which is at a shift in each byte of from, to its place in v.
// The lowest plane comes first, and clears the rest. An upper one may overwrite spare.
func (a *assembler) addField(v vectors, plane tile.Plane, from vectors, shift int, spare vectors) {
	if plane.Low == 0 {
		spare = v
	}
	if shift > plane.Low {
		a.do(ushrBytes.with(shift-plane.Low), spare, from)
		from = spare
	} else if shift < plane.Low {
		a.do(shlBytes.with(plane.Low-shift), spare, from)
		from = spare
	}
	mask := byte(1<<plane.Width-1) << plane.Low
	if plane.Low > 0 {
		a.do(bit, v, from, a.constant(mask))
	} else if shift+plane.Width < 8 {
		a.do(and, v, from, a.constant(mask))
	}
}

// values returns new registers with one chunk of the panel, as signed bytes.
func (m *multiplier) values(codes address, chunk int) vectors {
	w := m.unpack(m.layout.Codes, m.width, codes, chunk)
	if m.traits.Bits == 8 {
		m.do(eor, w, w, m.constant(0x80))
	} else if m.traits.Values != nil {
		m.do(tbl, w, m.valueTable(), w)
	}
	return w
}

func (m *multiplier) valueTable() vectors {
	var table []byte
	for _, value := range m.traits.Values {
		table = append(table, byte(value))
	}
	return m.constant(table...)
}

// tail is the address of a field in a token's tail.
func (m *multiplier) tail(token, field int) address {
	o := m.layout.Operand
	return at(m.operand, o.Pieces*m.count*tile.PieceBytes+token*o.TailBytes+field)
}

// dot adds to each token's sum the products of some columns of a piece.
func (m *multiplier) dot(sums []vectors, codes address, operand register, first, columns int) {
	for column := first; column < first+columns; column += vectorBytes {
		m.scope(func() {
			var chunks []vectors
			for i := range chunksInVector {
				chunks = append(chunks, m.values(codes, column/4+i))
			}
			if m.set == neon {
				m.dotBytes(sums, chunks, at(operand, column))
				return
			}
			for token, sum := range sums {
				m.scope(func() { m.dotWidening(sum, chunks, at(operand, column+token*tile.PieceBytes)) })
			}
		})
	}
}

// dotBytes takes enough tokens together to keep four sums in flight.
func (m *multiplier) dotBytes(sums, chunks []vectors, operand address) {
	for together := range slices.Chunk(sums, 4/m.width) {
		m.scope(func() {
			x := m.gather(len(together), vectorBytes, operand, tile.PieceBytes)
			for i, w := range chunks {
				for token, sum := range together {
					m.do(sdotLane.with(i), sum, w, x.at(token))
				}
			}
		})
		operand = operand.plus(len(together) * tile.PieceBytes)
	}
}

// dotWidening stands in for SDOT. It sums in 16 bits for as many chunks as
// cannot overflow, and then adds up each row's four sums.
func (m *multiplier) dotWidening(sum vectors, chunks []vectors, operand address) {
	x, low, high := m.vectors(chunksInVector), m.vectors(1), m.vectors(1)
	last := x.at(chunksInVector - 1)
	m.load(last, operand)
	for i := range x {
		m.do(dup.with(i), x.at(i), last)
	}
	largest := m.layout.Largest
	if m.traits.Bits == 8 || m.traits.Values != nil {
		largest = m.layout.Offset
	}
	run := min(len(chunks), math.MaxInt16/(2*127*largest))
	for rows := range sum {
		for i, w := range chunks {
			lower, upper := smlal, smlal2
			if i%run == 0 {
				lower, upper = smull, smull2
			}
			m.do(lower, low, w.at(rows), x.at(i))
			m.do(upper, high, w.at(rows), x.at(i))
			if (i+1)%run == 0 || i+1 == len(chunks) {
				m.do(addp, low, low, high)
				m.do(sadalp, sum.at(rows), low)
			}
		}
	}
}

// plainBlock adds a block of 32 weights with a single scale.
func (m *multiplier) plainBlock(sums []vectors) {
	tailSum := func(token int) vectors { return m.gather(1, 4, m.tail(token, tile.TailSum), 0) }
	var dots []vectors
	for token := range m.count {
		dot := m.vectors(m.width)
		if m.traits.Offset == 0 || m.traits.Bits == 8 {
			m.do(zero, dot)
		} else {
			m.scope(func() { m.do(dup.with(0), dot, tailSum(token)) })
		}
		dots = append(dots, dot)
	}
	m.dot(dots, m.codes, m.operand, 0, m.traits.Size)
	m.terms(dots, func(token int, minimum vectors) vectors {
		low := tailSum(token)
		m.do(scvtf, low, low)
		return m.result(fmulLane.with(0), m.width, minimum, low)
	})
	for token, sum := range sums {
		m.do(fadd, sum, sum, dots[token])
	}
}

// groupedBlock returns each token's product with a block of 256 weights, whose
// groups have integer scales.
func (m *multiplier) groupedBlock() []vectors {
	m.hoisting(m.unpackScales)
	var dots []vectors
	if m.set == i8mm {
		dots = m.groupedPairs()
	} else {
		dots = m.groupedDots()
	}
	m.hoisting(func() {
		var lows []vectors
		hasOffset := m.traits.Offset != 0 && m.set != i8mm
		if hasOffset || m.traits.HasMin {
			lows = m.dotSums()
		}
		if hasOffset {
			for token, dot := range dots {
				m.do(mls, dot, lows[token], m.integer(uint32(m.traits.Offset)))
			}
		}
		m.terms(dots, func(token int, minimum vectors) vectors {
			m.do(scvtf, lows[token], lows[token])
			m.do(fmul, lows[token], lows[token], minimum)
			return lows[token]
		})
	})
	return dots
}

// groupedDots returns each token's sum of its groups' products times their scales.
func (m *multiplier) groupedDots() []vectors {
	dots := m.zeros(m.count, m.width)
	m.eachPiece(func(codes address, operand, scales register) {
		for column := 0; column < tile.PieceBytes; column += m.traits.Group {
			m.scope(func() {
				products := m.zeros(m.count, m.width)
				m.dot(products, codes, operand, column, m.traits.Group)
				scale := m.nextScale(scales)
				for token, dot := range dots {
					m.do(mla, dot, products[token], scale)
				}
			})
		}
	})
	return dots
}

// eachPiece runs body at each piece of a block of 256.
func (m *multiplier) eachPiece(body func(codes address, operand, scales register)) {
	m.hoisting(func() {
		lanes, operand, scales := m.copyOf(m.codes.base), m.copyOf(m.operand), m.copyOf(m.scratch)
		m.repeat("piece", m.number(m.layout.Operand.Pieces), 1, func() {
			m.prefetchPiece()
			body(at(lanes, m.codes.offset), operand, scales)
			m.advance(m.layout.Codes.Bytes(), lanes)
			m.advance(m.count*tile.PieceBytes, operand)
		})
	})
}

// nextScale returns new registers with each row's scale for a group, and moves scales to the next.
func (m *multiplier) nextScale(scales register) vectors {
	scale := m.gather(m.width, groupBytes, at(scales, scalesAt), scalesStride)
	m.do(sxtl, scale, scale)
	m.advance(groupBytes, scales)
	return scale
}

// groups is the number in a block.
func (m *multiplier) groups() int { return m.traits.Size / m.traits.Group }

// unpackScales writes a block's scales, and then its minimums, to scratch.
func (m *multiplier) unpackScales() {
	count := m.groups()
	if m.traits.HasMin {
		count *= 2
	}
	byGroup := m.constant(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)
	for first := 0; first < count; first += 4 {
		m.scope(func() {
			v, to := m.unpack(m.layout.Scales, m.width, at(m.lanes, m.layout.ScalesAt), first/4), at(m.scratch, scalesAt+first*groupBytes)
			if m.layout.TopsAt != 0 {
				m.addTops(v, first/4)
			}
			if m.traits.OddScales {
				m.do(shlBytes.with(1), v, v)
				m.do(orr, v, v, m.constant(1))
			}
			if m.traits.ScaleOffset != 0 {
				m.do(subBytes, v, v, m.constant(byte(m.traits.ScaleOffset)))
			}
			m.do(tbl, v, v, byGroup)
			m.scatter(m.result(sxtlBytes, m.width, v), vectorBytes, to, scalesStride)
			m.scatter(m.result(sxtl2Bytes, m.width, v), vectorBytes, to.plus(vectorBytes), scalesStride)
		})
	}
}

// addTops completes a chunk of scales, whose top bits are a byte of the row's 16.
func (m *multiplier) addTops(scales vectors, chunk int) {
	tops := m.gather(m.width, vectorBytes/2, at(m.halves, m.layout.TopsAt), vectorBytes/2)
	m.do(uxtl, tops, tops)
	m.do(shl.with(24-8*chunk), tops, tops)
	m.do(ushr.with(24), tops, tops)
	m.do(mul, tops, tops, m.integer(1<<4|1<<16))
	m.do(orr, tops, tops, m.result(shl.with(6), m.width, tops))
	m.do(bit, scales, tops, m.constant(0x30))
}

// dotSums multiplies each token's sums of groups by the minimums, or by the
// scales in a format with an offset.
func (m *multiplier) dotSums() []vectors {
	const sumsInVector = vectorBytes / 2
	field, factors := map[int]int{16: tile.TailSums16, 32: tile.TailSums32}[m.traits.Group], at(m.scratch, scalesAt)
	if m.traits.HasMin {
		factors = factors.plus(m.groups() * groupBytes)
	}
	sums := m.vectors(m.count) // before the others, as smlalLane reaches only low registers
	lows := m.zeros(m.count, m.width)
	for g := 0; g < m.groups(); g += 2 {
		m.scope(func() {
			pair, lane := m.gather(m.width, vectorBytes, factors.plus(g*groupBytes), scalesStride), g%sumsInVector
			for token, low := range lows {
				if lane == 0 {
					m.load(sums.at(token), m.tail(token, field+2*g))
				}
				m.do(smlalLane.with(lane), low, pair, sums.at(token))
				m.do(smlal2Lane.with(lane+1), low, pair, sums.at(token))
			}
		})
	}
	return lows
}

// floats returns new registers with an F16 of each row, for so many of the panel's registers from one on.
func (m *multiplier) floats(offset, first, count int) vectors {
	const bytes = vectorBytes / 2
	v := m.gather(count, bytes, at(m.halves, offset+first*bytes), bytes)
	m.do(fcvtl, v, v)
	return v
}

// factor is like floats, with each row's D.
func (m *multiplier) factor(first, count int) (d vectors) {
	shift := m.traits.DShift
	if m.traits.DIsExponent {
		const bytes = vectorBytes / 4
		d = m.gather(count, bytes, at(m.halves, first*bytes), bytes)
		m.do(uxtlBytes, d, d)
		m.do(uxtl, d, d)
		m.do(shl.with(23), d, d)
		shift = 1 // its bias is one more than a float's
	} else {
		d = m.floats(0, first, count)
	}
	if shift != 0 { // not a constant: the tokens may leave no register to hold one
		m.scope(func() {
			unit := m.vectors(1)
			m.emit("FMOVS $(%v), F%d", 1/float32(int(1)<<shift), unit[0])
			m.do(fmulLane.with(0), d, d, unit)
		})
	}
	return d
}

// terms turns each token's dot into (D·dot + M·low)·scale. In a format with
// minimums, it calls timesLow for M·low.
func (m *multiplier) terms(dots []vectors, timesLow func(token int, minimum vectors) vectors) {
	d, minimum := m.factor(0, m.width), vectors(nil)
	if m.traits.HasMin {
		minimum = m.floats(m.layout.MAt, 0, m.width)
	}
	for token, dot := range dots {
		m.scope(func() {
			m.do(scvtf, dot, dot)
			m.do(fmul, dot, dot, d)
			if m.traits.HasMin {
				m.do(fadd, dot, dot, timesLow(token, minimum))
			}
			m.do(fmulLane.with(0), dot, dot, m.gather(1, 4, m.tail(token, tile.TailScale), 0))
		})
	}
}
