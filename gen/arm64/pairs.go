package main

import (
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The integer products with i8mm. SMMLA multiplies two rows by two tokens over an
// octet, which is 8 columns: twice the work of SDOT.
//
// A kernel takes four rows at a time. Zipping two chunks of them makes an octet, in a register for each two rows.
// Prepare interleaves the octets of each pair of tokens. So a pair's sums are two registers, each
// of one row for both tokens and then of the next row. They stay in that order until the span ends.
//
// An odd last token is not interleaved. It is paired with zeros for its products, which then
// close up into one register. So the sums take a register for each token, as they do with SDOT.

const (
	octetBytes  = 8
	pieceOctets = tile.PieceBytes / octetBytes
	pairWidth   = 2 // registers in an octet, and in a pair's sums

	// Pairs take turns, so that a product need not wait for the one before.
	pairsTogether = 2

	// floatBias is a float whose last bit is worth one. A dot that starts from its bits
	// becomes a float by a subtraction, which is cheaper than a conversion.
	floatBias = 0x1.8p23
)

// fewestPaired is the number of tokens from which i8mm saves more than its zips cost.
// A block of 256 needs more, since the scales of its groups are shuffled too.
func fewestPaired(o tile.Operand) int {
	if o.Pieces > 1 {
		return 4
	}
	return 2
}

func pairsIn(tokens int) int { return (tokens + 1) / 2 }

// alone reports whether a pair is only an odd last token.
func (m *multiplier) alone(pair int) bool { return 2*pair+1 == m.count }

// eachPairs runs body with a few pairs' sums at a time, and the number of the first.
func (m *multiplier) eachPairs(sums vectors, body func(first int, sums vectors)) {
	first := 0
	for some := range slices.Chunk(sums, pairsTogether*pairWidth) {
		m.scope(func() { body(first, some) })
		first += pairsTogether
	}
}

// pair returns the registers of one pair, or of one octet.
func (v vectors) pair(i int) vectors { return v[i*pairWidth:][:pairWidth] }

// zip interleaves the lanes of two registers. The second of to may be a source.
func (a *assembler) zip(to, x, y vectors) {
	a.do(zip1, to.at(0), x, y)
	a.do(zip2, to.at(1), x, y)
}

// rowFactors is a value for each of four rows, in the order of a pair's sums and in that of an odd token's.
type rowFactors struct{ paired, odd vectors }

// like returns the register that goes with each of some sums.
func (f rowFactors) like(sums vectors) vectors {
	return slices.Concat(slices.Repeat(f.paired, len(sums)/pairWidth), f.odd)
}

// zipped returns the factors for a register with a row in each lane.
func (m *multiplier) zipped(v vectors) rowFactors {
	f := rowFactors{paired: append(m.vectors(1), v[0])}
	if m.count%2 == 1 {
		f.paired[1], f.odd = m.vectors(1)[0], v
	}
	m.zip(f.paired, v, v)
	return f
}

// byToken turns the pairs' sums, for each of the panel's registers, into each token's. It works in place.
func (m *multiplier) byToken(parts ...vectors) []vectors {
	tokens := make([]vectors, m.count)
	for _, sums := range parts {
		for pair := range m.count / 2 {
			m.scope(func() {
				upper, lower := sums.pair(pair).at(0), sums.pair(pair).at(1)
				first := m.result(uzp1, 1, upper, lower)
				m.do(uzp2, lower, upper, lower)
				m.do(orr, upper, first, first)
			})
		}
		for token, r := range sums {
			tokens[token] = append(tokens[token], r)
		}
	}
	return tokens
}

// octets returns new registers with a piece of four rows. Only blocks of 32 keep their codes' offset.
func (m *multiplier) octets(codes address) vectors {
	w := m.vectors(pieceOctets * pairWidth)
	if m.layout.Grid != nil { // its two chunks share a vector, so they are unpacked first
		for octet := range pieceOctets {
			m.scope(func() {
				plane := m.layout.Codes[0]
				offset, _ := plane.Place(2 * octet)
				low, high := m.vectors(1), m.loaded(1, codes.plus(offset))
				m.addField(low, plane, high, 0, nil)
				m.addField(high, plane, high, plane.Width, nil)
				m.zip(w.pair(octet), low, high)
			})
		}
	} else {
		for _, plane := range m.layout.Codes {
			m.addPlane(w, plane, codes)
		}
	}
	if m.traits.Values != nil {
		m.do(tbl, w, m.valueTable(), w)
	} else if m.traits.ScaleBits > 0 && m.traits.Offset != 0 {
		m.do(subBytes, w, w, m.constant(byte(m.traits.Offset)))
	}
	return w
}

// addPlane adds a plane's field to each octet. It zips the vectors while they
// are packed, so that one zip serves all the octets that they hold.
func (m *multiplier) addPlane(w vectors, plane tile.Plane, codes address) {
	apart := max(plane.Vectors/2, 1) // from an octet to the next in the same vectors
	for first := range apart {
		m.scope(func() {
			offset, _ := plane.Place(2 * first)
			var even, odd vectors
			if even = m.loaded(1, codes.plus(offset)); plane.Vectors > 1 {
				odd = m.loaded(1, codes.plus(offset+tile.VectorBytes))
			} else {
				odd = m.result(ushrBytes.with(plane.Width), 1, even)
			}
			if plane.Width == 8 {
				m.zip(w.pair(first), even, odd)
				return
			}
			zipped := m.vectors(pairWidth)
			m.zip(zipped, even, odd)
			for octet := first; octet < pieceOctets; octet += apart {
				_, shift := plane.Place(2 * octet)
				m.addField(w.pair(octet), plane, zipped, shift, slices.Concat(even, odd))
			}
		})
	}
}

// dotPairs returns new registers with the products of some octets, from one on, and some tokens, from a pair on.
// start fills the first register of each pair, and then the second.
func (m *multiplier) dotPairs(w vectors, operand register, firstPair, tokens, firstOctet, octets int, start func(vectors)) vectors {
	product := smmla
	if m.traits.Bits == 8 {
		product = usmmla
	}
	pairs := pairsIn(tokens)
	upper, lower := m.vectors(pairs), m.vectors(pairs)
	start(upper)
	start(lower)
	for octet := firstOctet; octet < firstOctet+octets; octet += 2 {
		m.scope(func() {
			var x [2]vectors // each pair's, for this octet and the next
			for pair := firstPair; pair < firstPair+pairs; pair++ {
				both, piece := m.vectors(2), at(operand, 2*pair*tile.PieceBytes)
				if m.alone(pair) {
					m.emit("FLDPD %s, (F%d, F%d)", piece.plus(octet*octetBytes), both[0], both[1])
				} else {
					m.load(both, piece.plus(octet*vectorBytes))
				}
				x[0], x[1] = append(x[0], both[0]), append(x[1], both[1])
			}
			for i := range x {
				m.do(product, upper, w.pair(octet+i).at(0), x[i])
				m.do(product, lower, w.pair(octet+i).at(1), x[i])
			}
		})
	}
	var dots vectors
	for pair := range pairs {
		if dots = append(dots, upper[pair], lower[pair]); m.alone(firstPair + pair) {
			m.do(uzp1, upper.at(pair), upper.at(pair), lower.at(pair))
		}
	}
	return dots[:tokens]
}

// groupedPairs is groupedDots with i8mm, and without the codes' offset.
func (m *multiplier) groupedPairs() []vectors {
	dots := m.result(zero, m.count)
	m.eachPiece(func(codes address, operand, scales register) {
		w, octets := m.octets(codes), m.traits.Group/octetBytes
		for octet := 0; octet < pieceOctets; octet += octets {
			m.scope(func() {
				scale := m.zipped(m.nextScale(scales))
				m.eachPairs(dots, func(first int, dots vectors) {
					products := m.dotPairs(w, operand, first, len(dots), octet, octets, func(v vectors) { m.do(zero, v) })
					m.do(mla, dots, products, scale.like(dots))
				})
			})
		}
	})
	return m.byToken(dots)
}

// The tails of a block of 32 are spread over these fields. Each has a vector for each pair, in the order of its sums.
const (
	spreadScale = iota
	spreadSum   // what the dots start from, or a float in a format with minimums
	spreadFields
)

func (m *multiplier) spreadsTails() bool { return m.set == i8mm && m.traits.ScaleBits == 0 }

// spreadBytes is the size of a step's spread tails.
func (m *multiplier) spreadBytes() int { return spreadFields * pairsIn(m.count) * vectorBytes }

func (m *multiplier) spread(step register, field, pair int) address {
	return at(step, spreadAt+(field*pairsIn(m.count)+pair)*vectorBytes)
}

// spreadTails writes a span's to scratch, once for all the panels.
func (m *multiplier) spreadTails(operand, steps register) {
	m.operand = m.copyOf(operand)
	step := m.copyOf(m.scratch)
	m.repeat("tails", m.copyOf(steps), 1, func() {
		for pair := range pairsIn(m.count) {
			m.scope(func() {
				tails, from := m.vectors(1), m.tail(2*pair, tile.TailScale)
				if m.alone(pair) {
					m.emit("VLD1R (%s), [V%d.D2]", m.computed("ADD $%d, %s", from.offset, from.base), tails[0])
				} else {
					m.load(tails, from)
				}
				m.store(m.result(uzp1, 1, tails, tails), m.spread(step, spreadScale, pair))
				if m.traits.Values != nil {
					return
				}
				sum := m.result(uzp2, 1, tails, tails)
				if m.traits.HasMin {
					m.do(scvtf, sum, sum)
				} else {
					m.do(add, sum, sum, m.float(floatBias))
				}
				m.store(sum, m.spread(step, spreadSum, pair))
			})
		}
		m.advance(m.count*m.layout.Operand.StepBytes(), m.operand)
		m.advance(m.spreadBytes(), step)
	})
}

// plainPairs returns each token's sum over so many blocks of 32.
func (m *multiplier) plainPairs(steps register) []vectors {
	parts, step := m.zeros(m.width, m.count), m.copyOf(m.scratch)
	m.eachStep(steps, func() {
		for part, sums := range parts {
			m.scope(func() { m.addPlainPairs(sums, part, step) })
		}
		m.advance(m.spreadBytes(), step)
	})
	return m.byToken(parts...)
}

// addPlainPairs adds a block's terms to the sums of one of the panel's registers.
func (m *multiplier) addPlainPairs(sums vectors, part int, step register) {
	w, d, minimum := m.octets(m.codes.plus(part*vectorBytes)), m.zipped(m.factor(part, 1)), rowFactors{}
	if m.traits.HasMin {
		minimum = m.zipped(m.floats(m.layout.MAt, part, 1))
	}
	bias := m.float(floatBias)
	m.eachPairs(sums, func(first int, sums vectors) {
		// field returns the register that goes with each of the sums.
		field := func(field int) (like vectors) {
			for _, r := range m.loaded(pairsIn(len(sums)), m.spread(step, field, first)) {
				like = append(like, r, r)
			}
			return like
		}
		dots := m.dotPairs(w, m.operand, first, len(sums), 0, pieceOctets, func(v vectors) {
			if m.traits.Offset == 0 {
				m.do(orr, v, bias, bias)
			} else {
				m.load(v, m.spread(step, spreadSum, first))
			}
		})
		m.do(fsub, dots, dots, bias)
		m.do(fmul, dots, dots, d.like(dots))
		if m.traits.HasMin { // a product of 11 bits and 12 is exact, so it may be fused
			m.scope(func() { m.do(fmla, dots, minimum.like(dots), field(spreadSum)) })
		}
		m.do(fmul, dots, dots, field(spreadScale))
		m.do(fadd, sums, sums, dots)
	})
}
