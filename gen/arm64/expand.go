package main

import (
	"fmt"
	"math/bits"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The formats with a grid. One function expands a step, as tile.Grid says, for
// all of a format's kernels. It looks up one index at a time, since TBL reaches only 64 bytes.

// callerRegisters is how many general registers an expander leaves alone. The next two are its arguments.
const callerRegisters = 12

func expanderName(format quant.Format) string { return fmt.Sprint("expand", format) }

// expanderArguments takes the registers for the expansion and the step.
func (a *assembler) expanderArguments() (to, step register) {
	if a.taken.general > callerRegisters {
		panic("an expander would overwrite its caller's registers")
	}
	a.taken.general = callerRegisters
	return a.register(), a.register()
}

// expand calls the format's expander for a step. No vector register survives.
func (m *multiplier) expand(weights register) {
	to, step := m.expanderArguments()
	m.emit("ADD $%d, %s, %s", expandedAt, m.scratch, to)
	m.emit("MOVD %s, %s", weights, step)
	m.emit("CALL ·%s(SB)", expanderName(m.format))
}

// expander writes a format's function. It is a leaf without a frame, so it never moves the stack.
func (a *assembler) expander(format quant.Format) {
	g := tile.LayoutOf(format).Grid
	a.function(expanderName(format), "()", func() {
		to, step := a.expanderArguments()
		indices, indexBytes := at(step, g.LowAt), 1
		if g.High != nil {
			indices, indexBytes = at(to, tile.ExpandedBytes), 2
			a.hoisting(func() { a.widenIndices(g, step, indices) })
		}
		a.scope(func() { a.lookUp(g, a.words(fmt.Sprint("grid", format), g.Words()), indices, indexBytes, a.copyOf(to)) })
		a.hoisting(func() { a.addSigns(g, step, to) })
	})
}

func (a *assembler) widenIndices(g *tile.Grid, step register, to address) {
	for i := range tile.Pieces * g.Vectors {
		a.scope(func() {
			low, high := a.loaded(tileWidth, at(step, g.LowAt+i*tile.VectorBytes)), a.unpack(g.High, tileWidth, at(step, g.HighAt), i)
			place := to.plus(2 * i * tile.VectorBytes)
			a.scatter(a.result(zip1Bytes, tileWidth, low, high), vectorBytes, place, 2*vectorBytes)
			a.scatter(a.result(zip2Bytes, tileWidth, low, high), vectorBytes, place.plus(vectorBytes), 2*vectorBytes)
		})
	}
}

// lookUp writes the magnitudes, two rows to a store.
func (a *assembler) lookUp(g *tile.Grid, table register, indices address, indexBytes int, to register) {
	from, load := a.computed("ADD $%d, %s", indices.offset, indices.base), map[int]string{1: "MOVBU", 2: "MOVHU"}[indexBytes]
	entry := func(index int) register {
		r := a.computed(load+" %s", at(from, index*indexBytes))
		a.emit("MOVWU (%s)(%s<<2), %s", table, r, r)
		return r
	}
	word := func(row, j int) register {
		r := entry(4*row + j)
		if g.Vectors == 2 {
			a.scope(func() { a.emit("ORRW %s<<4, %s", entry(tile.VectorBytes+4*row+j), r) })
		}
		return r
	}
	a.repeat("piece", a.number(tile.Pieces), 1, func() {
		for j := range tile.PieceWords {
			for row := 0; row < tile.Rows; row += 2 {
				a.scope(func() { a.emit("STPW (%s, %s), %s", word(row, j), word(row+1, j), at(to, j*tile.VectorBytes+4*row)) })
			}
		}
		a.advance(g.Vectors*tile.VectorBytes*indexBytes, from)
		a.advance(tile.PieceWords*tile.VectorBytes, to)
	})
}

func (a *assembler) addSigns(g *tile.Grid, step, to register) {
	last, spare := a.result(zero, tileWidth), a.vectors(tileWidth)
	for piece := range tile.Pieces {
		a.scope(func() {
			signs := last
			if piece < g.SignBits {
				signs = a.loaded(tileWidth, at(step, g.SignsAt+piece*tile.VectorBytes))
			}
			if g.SignBits == 7 {
				if piece < g.SignBits {
					a.do(bit, last, signs, a.integer(tile.TopNibble))
					a.do(ushr.with(4), last, last)
				}
				// The top nibble becomes the XOR of all eight, which cancels what it held.
				parity := a.vectors(tileWidth)
				for from, by := signs, 16; by >= 4; from, by = parity, by/2 {
					a.do(shl.with(by), spare, from)
					a.do(eor, parity, from, spare)
				}
				a.do(and, parity, parity, a.integer(tile.TopNibble))
				a.do(eor, signs, signs, parity)
			}
			words := a.vectors(tileWidth)
			for j := range tile.PieceWords {
				place := at(to, j*tile.VectorBytes)
				a.load(words, place)
				a.do(shl.with(bits.TrailingZeros(quant.SignCode)-j), spare, signs)
				a.do(bit, words, spare, a.constant(tile.SignBits))
				a.store(words, place)
			}
			a.advance(tile.PieceWords*tile.VectorBytes, to)
		})
	}
}
