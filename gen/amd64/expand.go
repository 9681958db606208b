package main

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The formats with a grid. One function expands a step, as tile.Grid says, for
// the kernels of every number of tokens. With VBMI it looks up 64 indices at a
// time. Otherwise it takes one at a time, since gathers are microcoded on AMD's
// CPUs and on those of Intel's that mitigate Downfall.

func expanderName(format quant.Format) string { return fmt.Sprint("expand", format) }

// expand calls the format's expander for the current step. No vector register survives.
func (m *multiplier) expand() {
	to := m.GP64()
	m.LEAQ(m.slot(expandedAt, 0), to)
	m.MOVQ(to, m.arguments)
	m.MOVQ(m.weights, m.arguments.Offset(8))
	call := func(set isa) { m.CALL(operand.LabelRef("·" + expanderName(m.format) + set.name + "(SB)")) }
	if m.isa != avx512 {
		call(avx2)
		return
	}
	narrow, done := m.newLabel("narrow"), m.newLabel("expanded")
	m.CMPB(operand.NewDataAddr(operand.Symbol{Name: "·hasVBMI"}, 0), imm(0))
	m.JE(narrow)
	call(avx512)
	m.JMP(done)
	m.Label(string(narrow))
	call(avx2)
	m.Label(string(done))
}

// expander writes one format's function.
type expander struct {
	*assembler
	*tile.Grid
	name     string
	to, step reg.Register
}

// expander's function keeps the general registers, since avo does not know that a call may change them.
func (a *assembler) expander(format quant.Format) {
	e := &expander{assembler: a, Grid: tile.LayoutOf(format).Grid, name: "grid" + format.String(), to: reg.RDI, step: reg.RSI}
	used, body := []reg.Register{e.to, e.step}, e.permute
	if !a.wide() {
		used, body = append(used, reg.RAX, reg.RBX, reg.RCX), e.oneByOne
	}
	a.function(expanderName(format), "(to, step *byte)", func() {
		a.Attributes(attr.NOSPLIT) // the caller's registers point into the stack, so it must not move
		saved := a.AllocLocal(8 * len(used))
		for i, r := range used {
			a.MOVQ(r, saved.Offset(8*i))
		}
		e.loadArguments()
		body()
		for i, r := range used {
			a.MOVQ(saved.Offset(8*i), r)
		}
	})
}

func (e *expander) loadArguments() {
	e.Load(e.Param("to"), e.to)
	e.Load(e.Param("step"), e.step)
}

// word is the place of one part of an expanded piece's vector.
func (e *expander) word(piece, j, part int) mem {
	return at(e.to, (piece*tile.PieceWords+j)*tile.VectorBytes+part*e.bytes)
}

// signs returns a function that gives each piece's signs in turn, in a new register.
func (e *expander) signs(part int) func(piece int) vector {
	stored := func(piece int) vector { return e.loaded(at(e.step, e.SignsAt+piece*tile.VectorBytes+part*e.bytes)) }
	if e.SignBits == 8 {
		return stored
	}
	last, top := e.vector(), e.loaded(e.integer(tile.TopNibble))
	e.zero(last)
	return func(piece int) vector {
		signs := last
		if piece < tile.Pieces-1 {
			signs = stored(piece)
		}
		e.scope(func() {
			parity, spare := e.vector(), e.vector()
			if signs != last {
				e.orMasked(signs, top, last, spare)
				e.VPSRLD(imm(4), last, last)
			}
			// The top nibble becomes the XOR of all eight, which cancels what it held.
			for from, by := signs, 16; by >= 4; from, by = parity, by/2 {
				e.VPSLLD(imm(by), from, spare)
				e.VXORPS(spare, from, parity)
			}
			e.VANDPS(top, parity, parity)
			e.VXORPS(parity, signs, signs)
		})
		return signs
	}
}

// storeSigned adds their signs to word j's magnitudes, and stores it.
func (e *expander) storeSigned(word, signs, mask vector, j int, to mem) {
	e.scope(func() {
		spare := e.vector()
		e.orMasked(e.shifted(signs, bits.TrailingZeros(quant.SignCode)-j, spare), mask, word, spare)
		e.VMOVUPS(word, to)
	})
}

func (e *expander) oneByOne() {
	var entries []byte
	for _, word := range e.Words() {
		entries = binary.LittleEndian.AppendUint32(entries, word)
	}
	table, pieces, indexBytes, load := reg.RBX, reg.RCX, 1, e.MOVBLZX
	e.LEAQ(e.data(e.name, entries), table)
	if e.High == nil {
		e.advance(e.LowAt, e.step)
	} else {
		e.scope(e.widenIndices)
		e.LEAQ(at(e.to, tile.ExpandedBytes), e.step)
		indexBytes, load = 2, e.MOVWLZX
	}
	e.MOVQ(number(tile.Pieces), pieces)
	e.repeat("piece", pieces, 1, func() {
		word, high, entry := e.vector(), e.vector(), e.vector()
		// A broadcast is a plain load, and a blend runs on any vector unit.
		lookUp := func(indices mem, to vector) {
			for lane := range e.bytes / 4 {
				load(indices.Offset(4*lane*indexBytes), reg.EAX)
				if from := at(table, 0).Idx(reg.RAX, 4); lane == 0 {
					e.VPBROADCASTD(from, to)
				} else {
					e.VPBROADCASTD(from, entry)
					e.VPBLENDD(imm(1<<lane), entry, to, to)
				}
			}
		}
		for j := range tile.PieceWords {
			for part := range tile.VectorBytes / e.bytes {
				indices := at(e.step, (part*e.bytes+j)*indexBytes)
				if lookUp(indices, word); e.Vectors == 2 {
					lookUp(indices.Offset(tile.VectorBytes*indexBytes), high)
					e.VORPS(e.shifted(high, 4, high), word, word)
				}
				e.VMOVUPS(word, e.word(0, j, part))
			}
		}
		e.advance(e.Vectors*tile.VectorBytes*indexBytes, e.step)
		e.advance(tile.PieceWords*tile.VectorBytes, e.to)
	})

	e.loadArguments()
	mask := e.loaded(e.constant(tile.SignBits))
	for part := range tile.VectorBytes / e.bytes {
		e.scope(func() {
			signsOf := e.signs(part)
			for piece := range tile.Pieces {
				e.scope(func() {
					signs := signsOf(piece)
					for j := range tile.PieceWords {
						e.storeSigned(e.loaded(e.word(piece, j, part)), signs, mask, j, e.word(piece, j, part))
					}
				})
			}
		})
	}
}

// widenIndices puts whole indices after the expanded step.
func (e *expander) widenIndices() {
	plane := e.High[0]
	low, high, mask := e.vector(), e.vector(), e.loaded(e.constant(0, 1<<plane.Width-1))
	for offset := 0; offset < tile.VectorBytes; offset += e.bytes / 2 {
		e.scope(func() {
			fields := e.vectors(plane.Vectors)
			for i, v := range fields {
				e.VPMOVZXBW(at(e.step, e.HighAt+i*tile.VectorBytes+offset), v)
			}
			for i := range tile.Pieces * e.Vectors {
				from, shift := plane.Place(i)
				e.VPMOVZXBW(at(e.step, e.LowAt+i*tile.VectorBytes+offset), low)
				e.orMasked(e.shifted(fields[from/tile.VectorBytes], 8-shift, high), mask, low, high)
				e.VMOVUPS(low, at(e.to, tile.ExpandedBytes+2*(i*tile.VectorBytes+offset)))
			}
		})
	}
}
