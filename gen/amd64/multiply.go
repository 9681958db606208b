package main

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// multiplier writes the kernel for one format and one number of tokens. This
// file has the loops over tiles and spans, and the float formats; blocks.go has
// the integer formats.
type multiplier struct {
	*assembler
	format quant.Format
	traits *quant.Traits
	layout tile.Layout
	count  int // of tokens
	parts  int // registers that a tile's vector fills

	weights, operand reg.Register // at the current step
	ahead, aheadStep reg.Register
	scratch          reg.Register
	masks            map[tile.Plane]op // for the planes of codes
	values           op                // the format's table, or nil
	arguments        mem               // of a call
}

// The kernel's scratch, in vectors.
const (
	totalsAt   = 0  // each token's sum of spans
	spansAt    = 12 // each token's current span, where registers are short
	dotsAt     = 24 // each token's current block, likewise
	scalesAt   = 36 // a block's scales, unpacked
	pairsAt    = 52 // its minimums, unpacked in pairs
	expandedAt = 60 // a step's codes, in a format with a grid
)

func (m *multiplier) slot(index, part int) mem {
	return at(m.scratch, index*tile.VectorBytes+part*m.bytes)
}

// multiply writes a format's kernels, for one token and up.
func (a *assembler) multiply(format quant.Format) (names []string) {
	m := &multiplier{assembler: a, format: format, traits: format.Traits(), layout: tile.LayoutOf(format), parts: tile.VectorBytes / a.bytes}
	if !a.vnni && m.layout.Saturates() {
		m.layout.Operand = m.layout.Operand.Apart()
	}
	for m.count = 1; m.count <= m.mostTokens(); m.count++ {
		names = append(names, a.function(fmt.Sprintf("multiply%sx%d", format, m.count), "(p *tile.Product)", m.tiles))
	}
	return names
}

// mostTokens is the largest group. Where its sums must be in registers, there are twelve for them.
// Otherwise a group of more than eight gains only where it shares the expanding of a grid.
func (m *multiplier) mostTokens() int {
	switch {
	case m.vnni || m.format.IsFloat():
		return 12 / m.parts
	case m.layout.Grid != nil:
		return 12
	}
	return 8
}

func (m *multiplier) tiles() {
	var fields tile.Product
	p := m.argument("p")
	field := func(offset uintptr) reg.Register { return m.copyOf(at(p, int(offset))) }

	scratchBytes := expandedAt * tile.VectorBytes
	if m.layout.Grid != nil {
		m.arguments, scratchBytes = m.AllocLocal(16), scratchBytes+tile.ExpansionBytes
	}
	m.scratch = m.GP64()
	m.LEAQ(m.AllocLocal(scratchBytes+tile.VectorBytes).Offset(tile.VectorBytes), m.scratch)
	m.SHRQ(imm(6), m.scratch)
	m.SHLQ(imm(6), m.scratch)
	m.weights = field(unsafe.Offsetof(fields.Weights))
	m.ahead, m.aheadStep = field(unsafe.Offsetof(fields.Ahead)), field(unsafe.Offsetof(fields.AheadStep))
	if !m.format.IsFloat() && m.layout.Grid == nil {
		m.holdConstants()
	}

	row := m.copyOf(number(0)) // the tile's offset in Out, Residual and Bias
	m.repeat("tile", field(unsafe.Offsetof(fields.Tiles)), 1, func() {
		m.operand = field(unsafe.Offsetof(fields.Operand))
		m.clear(m.slots(totalsAt))
		m.prefetchResults(row, field(unsafe.Offsetof(fields.Out)), field(unsafe.Offsetof(fields.Stride)))
		m.scope(func() { m.spans(field(unsafe.Offsetof(fields.Steps))) })
		m.finish(row, field(unsafe.Offsetof(fields.Out)), field(unsafe.Offsetof(fields.Stride)),
			field(unsafe.Offsetof(fields.Bias)), field(unsafe.Offsetof(fields.Residual)))
		m.advance(tile.VectorBytes, row)
	})
}

// sums has a sum, in a register or in memory, for each part and token.
type sums [][]op

func (m *multiplier) newSums(place func(part, token int) op) sums {
	all := make(sums, m.parts)
	for part := range all {
		for token := range m.count {
			all[part] = append(all[part], place(part, token))
		}
	}
	return all
}

func (m *multiplier) inRegisters() sums {
	return m.newSums(func(int, int) op { return m.vector() })
}

func (m *multiplier) slots(first int) sums {
	return m.newSums(func(part, token int) op { return m.slot(first+token, part) })
}

func (m *multiplier) clear(all sums) {
	m.scope(func() {
		var zero vector
		for _, sum := range slices.Concat(all...) {
			if v, inRegister := sum.(vector); inRegister {
				m.zero(v)
				continue
			}
			if zero == nil {
				zero = m.vector()
				m.zero(zero)
			}
			m.VMOVUPS(zero, sum)
		}
	})
}

// accumulate adds term, which it may overwrite, to a sum.
func (m *multiplier) accumulate(term vector, sum op) {
	if _, ok := sum.(mem); ok {
		m.VADDPS(sum, term, term)
		m.VMOVUPS(term, sum)
	} else {
		m.VADDPS(term, sum, sum)
	}
}

// spans adds up all the steps of a tile.
func (m *multiplier) spans(steps reg.Register) {
	step := func(into sums) {
		switch {
		case m.format.IsFloat():
			m.floatStep(into)
		case m.traits.ScaleBits == 0:
			m.plainBlock(into)
		default:
			m.groupedBlock(into)
		}
		m.advance(m.layout.Bytes, m.weights)
		m.advance(m.count*m.layout.Operand.StepBytes(), m.operand)
	}
	totals, stepsInSpan := m.slots(totalsAt), ref.MatrixSpan/m.layout.Columns
	if stepsInSpan == 1 {
		m.repeat("span", steps, 1, func() { step(totals) })
		return
	}

	span := m.slots(spansAt)
	if m.isa == avx512 || m.format.IsFloat() {
		span = m.inRegisters()
	}
	m.repeat("span", steps, stepsInSpan, func() {
		m.clear(span)
		count := m.copyOf(number(stepsInSpan))
		m.CMPQ(steps, count)
		m.CMOVQLT(steps, count)
		m.repeat("step", count, 1, func() { step(span) })
		term := m.vector()
		for part := range span {
			for token, sum := range span[part] {
				m.VMOVUPS(sum, term)
				m.accumulate(term, totals[part][token])
			}
		}
	})
}

// prefetch asks for a piece's worth of weights.
func (m *multiplier) prefetch() {
	const line = 64
	for offset := 0; offset < m.layout.Bytes/m.layout.Operand.Pieces; offset += line {
		m.fetchAhead(at(m.ahead, offset))
	}
	m.ADDQ(m.aheadStep, m.ahead)
}

// prefetchResults asks for the lines that finish will write.
func (m *multiplier) prefetchResults(row, out, stride reg.Register) {
	m.repeat("result", m.copyOf(number(m.count)), 1, func() {
		m.PREFETCHT0(at(out, 0).Idx(row, 1))
		m.ADDQ(stride, out)
	})
}

func (m *multiplier) floatStep(into sums) {
	m.prefetch()
	weights, x, product := m.vectors(m.parts), m.vector(), m.vector()
	columnBytes := m.layout.Bytes / m.layout.Columns
	for column := range m.layout.Columns {
		for part, w := range weights {
			switch from := at(m.weights, column*columnBytes+part*columnBytes/m.parts); m.format {
			case quant.F32:
				m.VMOVUPS(from, w)
			case quant.F16:
				m.VCVTPH2PS(from, w)
			case quant.BF16:
				m.VPMOVZXWD(from, w)
				m.VPSLLD(imm(16), w, w)
			}
		}
		for token := range m.count {
			// With one part, an instruction that broadcasts by itself saves a turn of a vector unit.
			var factor op = at(m.operand, token*tile.PieceBytes+4*column)
			multiply, multiplyAdd := m.VMULPS_BCST, m.VFMADD231PS_BCST
			if !m.wide() {
				m.VBROADCASTSS(factor, x)
				factor, multiply, multiplyAdd = x, m.VMULPS, m.VFMADD231PS
			}
			for part, w := range weights {
				if m.format == quant.F32 { // the product is not exact, so it may not be fused
					multiply(factor, w, product)
					m.accumulate(product, into[part][token])
				} else {
					multiplyAdd(factor, w, into[part][token])
				}
			}
		}
	}
}

// finish adds the bias and the residual to each token's total, and stores it.
func (m *multiplier) finish(row, out, stride, bias, residual reg.Register) {
	total, offset := m.copyOf(m.scratch), m.copyOf(row)
	m.repeat("token", m.copyOf(number(m.count)), 1, func() {
		v := m.vector()
		for part := range m.parts {
			m.VMOVUPS(at(total, part*m.bytes), v)
			m.unlessZero(bias, func() { m.VADDPS(at(bias, part*m.bytes).Idx(row, 1), v, v) })
			m.unlessZero(residual, func() { m.VADDPS(at(residual, part*m.bytes).Idx(offset, 1), v, v) })
			m.tame(v)
			m.VMOVUPS(v, at(out, part*m.bytes).Idx(offset, 1))
		}
		m.advance(tile.VectorBytes, total)
		m.ADDQ(stride, offset)
	})
}
