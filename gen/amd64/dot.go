package main

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The integer products of a piece. Every part of a vector is taken at once, so that
// each broadcast of the operand, which is a load, feeds all the rows of the tile.
//
// Without VNNI, products are summed in 16 bits for as many chunks as cannot
// overflow. Widening those sums multiplies by the scale for free.

// chunks is some consecutive chunks of a piece, and what becomes of their products.
type chunks struct {
	from, count int
	scale       *mem // nil is one
	into        sums
	first       bool // the sums hold nothing yet, unless this is VNNI
}

// run is how many chunks are summed in 16 bits.
func (m *multiplier) run() int {
	fit := max(math.MaxInt16/(2*127*m.layout.Largest), 1)
	return min(1<<(bits.Len(uint(fit))-1), m.traits.Group/4)
}

// byChunk reports whether the tokens' sums of 16 bits stay in registers while the chunks
// pass by. Otherwise some chunks stay there while the tokens do.
func (m *multiplier) byChunk() bool {
	return !m.wide() && m.run() == m.traits.Group/4 && m.parts*(m.count+1)+2 <= m.registers
}

// held is how many chunks stay in registers. Sums in memory are worth visiting less often.
func (m *multiplier) held(dotsFit bool) int {
	most := m.registers / 2 / m.parts
	if dotsFit {
		return min(m.run(), most)
	}
	return min(m.traits.Group/4, most)
}

// dotsFit reports whether a block's sums are in registers.
func (m *multiplier) dotsFit() bool { return m.parts*m.count+m.workingWith(true) <= m.registers }

// working is how many registers dot takes, besides those sums.
func (m *multiplier) working() int { return m.workingWith(m.dotsFit()) }

func (m *multiplier) workingWith(dotsFit bool) int {
	grouped := m.traits.ScaleBits > 0
	switch {
	case m.vnni && grouped:
		return max(m.parts*(m.count+1)+1, termRegisters)
	case m.vnni:
		return max(m.parts+1, termRegisters-1)
	case m.byChunk() && !grouped:
		return m.parts + 2
	case m.byChunk():
		return m.parts*(m.count+1) + 2
	}
	working := m.held(dotsFit)*m.parts + m.parts + 2
	if !dotsFit && m.run() > 1 && m.held(dotsFit) > m.run() {
		working += m.parts
	}
	if m.layout.Operand.SignsApart {
		working++
	}
	return working
}

// termRegisters is the most that addTerms takes when the sums are in registers.
const termRegisters = 4

// dot adds the products of some chunks, times their scale, to each token's sums.
func (m *multiplier) dot(p piece, c chunks) {
	m.scope(func() {
		switch {
		case m.vnni:
			m.dotVNNI(p, c)
		case m.byChunk():
			m.dotByChunk(p, c)
		default:
			m.dotByToken(p, c)
		}
	})
}

// dotBytes is VPDPBUSD on registers. Go's assembler knows only its AVX-512 encoding.
func (a *assembler) dotBytes(signed, unsigned, sum vector) {
	if a.wide() {
		a.VPDPBUSD(signed, unsigned, sum)
		return
	}
	const vex, map0F38, ymm66, opcode, registersOnly = 0xc4, 0b00010, 0b101, 0x50, 0xc0
	rm, vvvv, r := byte(signed.PhysicalIndex()), byte(unsigned.PhysicalIndex()), byte(sum.PhysicalIndex())
	start := []byte{vex, ^(r>>3<<7|rm>>3<<5)&0xe0 | map0F38, ^vvvv&15<<3 | ymm66, opcode}
	a.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []op{operand.U32(binary.LittleEndian.Uint32(start))}})
	a.Instruction(&ir.Instruction{Opcode: "BYTE", Operands: []op{operand.U8(registersOnly | r&7<<3 | rm&7)}})
}

func (m *multiplier) dotVNNI(p piece, c chunks) {
	w, x, products := m.vectors(m.parts), m.vector(), c.into
	if c.scale != nil {
		products = m.inRegisters()
		m.clear(products)
	}
	for chunk := c.from; chunk < c.from+c.count; chunk++ {
		for part, codes := range p.codes {
			m.unpackValues(codes, chunk, w[part], x)
		}
		for token := range m.count {
			if m.wide() {
				m.VPDPBUSD_BCST(p.x(token, chunk), w[0], products[0][token])
				continue
			}
			m.VBROADCASTSS(p.x(token, chunk), x)
			for part := range m.parts {
				m.dotBytes(x, w[part], products[part][token].(vector))
			}
		}
	}
	if c.scale != nil {
		m.addScaled(m.VPMULLD, products, c, x)
	}
}

// scale returns where a part's scale is.
func (m *multiplier) scale(c chunks, part int) mem {
	if c.scale == nil {
		return m.constant(1, 0)
	}
	return c.scale.Offset(part * m.bytes)
}

// addScaled multiplies some sums in registers by the chunks' scale, and adds them to the chunks' sums.
func (m *multiplier) addScaled(multiply func(...op), products sums, c chunks, scale vector) {
	for part := range products {
		m.VMOVUPS(m.scale(c, part), scale)
		for token, product := range products[part] {
			multiply(scale, product, product)
			m.addDot(product.(vector), c.into[part][token], c.first)
		}
	}
}

// addDot adds v, which it may overwrite, to a sum, or starts the sum with it.
func (m *multiplier) addDot(v vector, sum op, first bool) {
	switch _, inMemory := sum.(mem); {
	case sum == op(v):
	case first:
		m.VMOVUPS(v, sum)
	case inMemory:
		m.VPADDD(sum, v, v)
		m.VMOVUPS(v, sum)
	default:
		m.VPADDD(v, sum, sum)
	}
}

// dotByChunk needs the chunks to be a single run.
func (m *multiplier) dotByChunk(p piece, c chunks) {
	w, x, product, words := m.vectors(m.parts), m.vector(), m.vector(), c.into
	if !c.first {
		words = m.inRegisters()
	}
	for i := range c.count {
		for part, codes := range p.codes {
			m.unpackValues(codes, c.from+i, w[part], x)
		}
		for token := range m.count {
			m.VBROADCASTSS(p.x(token, c.from+i), x)
			for part := range m.parts {
				if sum := words[part][token]; i == 0 {
					m.VPMADDUBSW(x, w[part], sum)
				} else {
					m.VPMADDUBSW(x, w[part], product)
					m.VPADDW(product, sum, sum)
				}
			}
		}
	}
	m.addScaled(m.VPMADDWD, words, c, x)
}

// factor is a chunk of one token's operand, in every lane.
type factor struct {
	codes vector // or their sizes
	signs op     // nil unless they are apart
}

// broadcast loads a factor. Only a wide vector's XOR can broadcast the signs by itself.
func (m *multiplier) broadcast(from mem) factor {
	f := factor{codes: m.vector()}
	m.VBROADCASTSS(from, f.codes)
	if m.layout.Operand.SignsApart {
		if f.signs = from.Offset(tile.PieceBytes); !m.wide() {
			signs := m.vector()
			m.VBROADCASTSS(f.signs, signs)
			f.signs = signs
		}
	}
	return f
}

// multiplyBytes writes the sums of pairs of products, in 16 bits.
func (m *multiplier) multiplyBytes(w vector, x factor, to vector) {
	switch {
	case x.signs == nil:
		m.VPMADDUBSW(x.codes, w, to)
		return
	case m.wide():
		m.VPXORD_BCST(x.signs, w, to)
	default:
		m.VPXOR(x.signs, w, to)
	}
	m.VPMADDUBSW(to, x.codes, to)
}

func (m *multiplier) dotByToken(p piece, c chunks) {
	fit := m.dotsFit()
	held := m.held(fit)
	run := min(m.run(), held)
	scales := make([]op, m.parts)
	for part := range scales {
		if scales[part] = scales[0]; part == 0 || c.scale != nil {
			scales[part] = m.hold(m.scale(c, part), m.working())
		}
	}
	weights, product, dots := m.vectors(held*m.parts), m.vector(), m.vectors(m.parts)
	later := []vector{product, product} // for the runs after a token's first
	if run > 1 && held > run {
		later = m.vectors(m.parts)
	}
	for from := c.from; from < c.from+c.count; from += held {
		first := c.first && from == c.from
		for i, w := range weights {
			m.unpackValues(p.codes[i%m.parts], from+i/m.parts, w, product)
		}
		for token := range m.count {
			dots := slices.Clone(dots)
			if first && fit {
				for part := range dots {
					dots[part] = c.into[part][token].(vector)
				}
			}
			for i := range held {
				m.scope(func() {
					x := m.broadcast(p.x(token, from+i))
					for part, sum := range dots {
						if i >= run {
							sum = later[part]
						}
						if w := weights[i*m.parts+part]; i%run == 0 {
							m.multiplyBytes(w, x, sum)
						} else {
							m.multiplyBytes(w, x, product)
							m.VPADDW(product, sum, sum)
						}
						if (i+1)%run == 0 {
							m.VPMADDWD(scales[part], sum, sum)
							m.addDot(sum, dots[part], false)
						}
					}
				})
			}
			for part, dot := range dots {
				m.addDot(dot, c.into[part][token], first)
			}
		}
	}
}
