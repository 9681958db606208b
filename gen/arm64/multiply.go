package main

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// mostTokens is the most that a Multiply kernel has registers for.
const mostTokens = 8

// multiplier writes the kernel for one format and one number of tokens. This
// file has the loops over tiles and spans, and the float formats; blocks.go has
// the integer formats, and pairs.go their products with i8mm.
//
// A tile's vector fills four registers. The more tokens, the fewer of the four
// there is room for, so a kernel passes over each span once for each panel of
// rows. A weight is still unpacked only once.
type multiplier struct {
	*assembler
	format quant.Format
	traits *quant.Traits
	layout tile.Layout
	count  int // of tokens
	width  int // registers in a panel
	set    isa

	lanes, halves    register // the current step, at the panel's 32-bit lanes and at its factors
	codes            address  // the current step's, at the panel's lanes
	operand          register // the current step
	ahead, aheadStep register
	scratch          register
}

// The kernel's scratch, in bytes.
const (
	totalsAt     = 0 // a tile's vector for each token: its sum of spans
	scalesAt     = totalsAt + mostTokens*tile.VectorBytes
	scalesStride = 32 * groupBytes                   // each register of a panel has up to 32 scales and minimums
	expandedAt   = scalesAt + tileWidth*scalesStride // a step's codes, in a format with a grid
	spreadAt     = expandedAt                        // or a span's tails, as i8mm reads those of blocks of 32

	tileWidth = tile.VectorBytes / vectorBytes
)

// multiplyKernels writes a format's kernels for so many tokens and more.
func (a *assembler) multiplyKernels(format quant.Format, set isa, fewest int) (names []string) {
	for tokens := fewest; tokens <= mostTokens; tokens++ {
		m := &multiplier{
			assembler: a, format: format, traits: format.Traits(), layout: tile.LayoutOf(format),
			count: tokens, width: panelWidth(format, set, tokens), set: set,
		}
		names = append(names, a.function(fmt.Sprintf("multiply%sx%d%s", format, tokens, set.suffix), "(p *tile.Product)", m.tiles))
	}
	return names
}

// panelWidth is as many registers of rows as leave room for the tokens' sums.
func panelWidth(format quant.Format, set isa, tokens int) int {
	switch {
	case set == i8mm && format.Traits().ScaleBits > 0:
		return 1
	case tokens == 1, set == i8mm && tokens == 2, format.IsFloat() && tokens <= 4:
		return 4
	case tokens <= 4, format.IsFloat():
		return 2
	}
	return 1
}

func (m *multiplier) panels() int { return tileWidth / m.width }

func (m *multiplier) tiles() {
	var p tile.Product
	scratchBytes := expandedAt
	if m.layout.Grid != nil {
		scratchBytes += tile.ExpansionBytes
	} else if m.spreadsTails() {
		scratchBytes += ref.MatrixSpan / m.layout.Columns * m.spreadBytes()
	}
	m.scratch = m.local(scratchBytes)
	m.ahead, m.aheadStep = m.field(unsafe.Offsetof(p.Ahead)), m.field(unsafe.Offsetof(p.AheadStep))
	if m.panels() > 1 {
		m.emit("LSR $%d, %s", bits.TrailingZeros(uint(m.panels())), m.aheadStep)
	}
	weights := m.field(unsafe.Offsetof(p.Weights))
	row := m.number(0) // the tile's offset in Out, Residual and Bias
	m.repeat("tile", m.field(unsafe.Offsetof(p.Tiles)), 1, func() {
		m.scope(func() {
			nothing := m.result(zero, 2)
			for offset := 0; offset < m.count*tile.VectorBytes; offset += 2 * vectorBytes {
				m.store(nothing, at(m.scratch, totalsAt+offset))
			}
		})
		m.scope(func() { m.spans(weights, m.field(unsafe.Offsetof(p.Operand)), m.field(unsafe.Offsetof(p.Steps))) })
		m.hoisting(func() { m.finish(row) })
		m.advance(tile.VectorBytes, row)
	})
}

// spans adds up all the steps of a tile, and moves weights past it.
func (m *multiplier) spans(weights, operand, steps register) {
	stepsInSpan := ref.MatrixSpan / m.layout.Columns
	m.repeat("span", steps, stepsInSpan, func() {
		count := m.number(stepsInSpan)
		m.emit("CMP %s, %s", count, steps)
		m.emit("CSEL LT, %s, %s, %s", steps, count, count)
		if m.layout.Grid != nil {
			m.scope(func() { m.expand(weights) })
		} else if m.spreadsTails() {
			m.hoisting(func() { m.spreadTails(operand, count) })
		}
		m.sweep("panel", tile.VectorBytes, m.width*vectorBytes, func(panel register) {
			narrower := 1
			if m.traits.DIsExponent {
				narrower = 2
			}
			m.lanes, m.halves, m.operand = m.sum(weights, panel), m.computed("ADD %s>>%d, %s", panel, narrower, weights), m.copyOf(operand)
			totals := m.sum(m.scratch, panel)
			if m.codes = at(m.lanes, m.layout.CodesAt); m.layout.Grid != nil {
				m.codes = at(totals, expandedAt)
			}
			for token, sum := range m.span(count) {
				total := at(totals, totalsAt+token*tile.VectorBytes)
				m.apply(fadd, sum, total)
				m.store(sum, total)
			}
		})
		m.emit("MADD %s, %s, %s, %s", count, weights, m.number(m.layout.Bytes), weights)
		m.advanceBy(m.number(stepsInSpan*m.count*m.layout.Operand.StepBytes()), operand)
	})
}

// span returns each token's sum over so many steps.
func (m *multiplier) span(steps register) []vectors {
	if m.traits.ScaleBits > 0 {
		return m.groupedBlock()
	}
	if m.set == i8mm {
		return m.plainPairs(steps)
	}
	sums := m.zeros(m.count, m.width)
	m.eachStep(steps, func() {
		if m.format.IsFloat() {
			m.floatStep(sums)
		} else {
			m.plainBlock(sums)
		}
	})
	return sums
}

// eachStep runs body at so many steps, of one piece each.
func (m *multiplier) eachStep(steps register, body func()) {
	m.hoisting(func() {
		m.repeat("step", m.copyOf(steps), 1, func() {
			m.prefetchPiece()
			body()
			m.advance(m.layout.Bytes, m.lanes, m.halves)
			m.advance(m.count*m.layout.Operand.StepBytes(), m.operand)
		})
	})
}

// prefetchPiece asks for this panel's share of a piece's worth of weights.
func (m *multiplier) prefetchPiece() {
	m.prefetch(at(m.ahead, 0), m.layout.Bytes/m.layout.Operand.Pieces/m.panels())
	m.advanceBy(m.aheadStep, m.ahead)
}

func (m *multiplier) floatStep(sums []vectors) {
	for first := 0; first < m.layout.Columns; first += 4 {
		m.scope(func() {
			x := m.gather(m.count, vectorBytes, at(m.operand, 4*first), tile.PieceBytes)
			for lane := range 4 {
				m.scope(func() { m.addColumn(sums, m.column(first+lane), x, lane) })
			}
		})
	}
}

// column returns new registers with one column of the panel.
func (m *multiplier) column(index int) vectors {
	switch m.format {
	case quant.F16:
		return m.widened(fcvtl, fcvtl2, m.width, at(m.halves, index*tile.HalvesBytes))
	case quant.BF16:
		return m.widened(shll, shll2, m.width, at(m.halves, index*tile.HalvesBytes))
	}
	return m.loaded(m.width, at(m.lanes, index*tile.VectorBytes))
}

func (m *multiplier) addColumn(sums []vectors, weights, x vectors, lane int) {
	for token, sum := range sums {
		if m.format == quant.F32 { // the product is not exact, so it may not be fused
			m.scope(func() { m.do(fadd, sum, sum, m.result(fmulLane.with(lane), m.width, weights, x.at(token))) })
		} else {
			m.do(fmlaLane.with(lane), sum, weights, x.at(token))
		}
	}
}

// finish adds the bias and the residual to each token's total, and stores it.
func (m *multiplier) finish(row register) {
	var p tile.Product
	out, stride := m.field(unsafe.Offsetof(p.Out)), m.field(unsafe.Offsetof(p.Stride))
	bias, residual := m.field(unsafe.Offsetof(p.Bias)), m.field(unsafe.Offsetof(p.Residual))
	total, offset := m.copyOf(m.scratch), m.copyOf(row)
	m.repeat("token", m.number(m.count), 1, func() {
		v := m.loaded(tileWidth, at(total, totalsAt))
		m.unlessZero(bias, func() { m.apply(fadd, v, at(m.sum(bias, row), 0)) })
		m.unlessZero(residual, func() { m.apply(fadd, v, at(m.sum(residual, offset), 0)) })
		m.tame(v)
		m.store(v, at(m.sum(out, offset), 0))
		m.advance(tile.VectorBytes, total)
		m.advanceBy(stride, offset)
	})
}
