package main

import (
	"fmt"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// packKernels writes a kernel for each integer format, which follows its tile.Route.
func (a *assembler) packKernels() map[quant.Format]string {
	names := map[quant.Format]string{}
	for _, format := range quant.All {
		if !format.IsFloat() {
			names[format] = a.function(fmt.Sprint("pack", format), table.LoadSignature, func() { a.pack(tile.RouteOf(format)) })
		}
	}
	return names
}

// squareSide is how many rows are transposed at a time, and how many words of each: a register's lanes.
const squareSide = vectorBytes / 4

// pack turns the words of a step's blocks into vectors on the stack, and then moves their bits to the planes.
func (a *assembler) pack(r *tile.Route) {
	words, step, blocks := a.local(r.Words*tile.VectorBytes), a.base("dst"), a.base("src")
	stride := a.computed("LSR $4, %s", a.length("src"))
	a.repeat("step", a.copyOf(stride), r.BlockBytes, func() {
		block, factors, lanes := a.copyOf(blocks), a.copyOf(step), a.copyOf(words)
		a.repeat("rows", a.number(tile.Rows), squareSide, func() {
			var rows []register
			for range squareSide {
				for i, f := range r.Factors {
					a.scope(func() { a.packFactor(f, block, at(factors, i*tile.HalvesBytes)) })
				}
				rows = append(rows, a.computed("ADD $%d, %s", r.Start, block))
				a.advanceBy(stride, block)
				a.advance(r.Factors[0].Bytes, factors)
			}
			for next := 0; next < r.Words; next += squareSide {
				first := min(next, r.Words-squareSide) // the last square may overlap, so as not to read past the block
				a.scope(func() {
					a.scatter(a.transposed(rows, 4*first), vectorBytes, at(lanes, first*tile.VectorBytes), tile.VectorBytes)
				})
			}
			a.advance(vectorBytes, lanes)
		})
		planes := a.computed("ADD $%d, %s", r.ScalesAt, step)
		for to := range r.Words {
			a.scope(func() { a.store(a.moved(r.Moves, to, words), at(planes, 0)) })
			a.advance(tile.VectorBytes, planes)
		}
		a.advance(r.Bytes, step)
		a.advance(r.BlockBytes, blocks)
	})
}

func (a *assembler) packFactor(f tile.Factor, block register, to address) {
	move := map[int]string{1: "MOVBU", 2: "MOVHU"}[f.Bytes]
	factor := a.computed(move+" %s", at(block, f.At))
	if f.Invert != 0 {
		a.emit("EOR $%#x, %s", f.Invert, factor)
	}
	a.emit("%s %s, %s", move, factor, to)
}

// transposed returns a new register for each of four words from an offset, with that word of each row.
func (a *assembler) transposed(rows []register, offset int) vectors {
	v, zipped := a.vectors(squareSide), a.vectors(squareSide)
	for i, row := range rows {
		a.load(v.at(i), at(row, offset))
	}
	for _, round := range [][2]vectors{{zipped, v}, {v, zipped}} {
		to, from := round[0], round[1]
		a.zip(to.pair(0), from.at(0), from.at(2))
		a.zip(to.pair(1), from.at(1), from.at(3))
	}
	return v
}

// moved returns new registers with the result of the moves that end in one vector.
func (a *assembler) moved(moves []tile.Move, to int, words register) vectors {
	v, field := a.vectors(tileWidth), a.vectors(tileWidth)
	var filled, invert uint32
	for _, m := range moves {
		if m.To != to {
			continue
		}
		into := field
		if filled == 0 {
			into = v // what lies outside its mask is overwritten by the later moves
		}
		a.load(into, at(words, m.From*tile.VectorBytes))
		if m.Shift > 0 {
			a.do(shl.with(m.Shift), into, into)
		} else if m.Shift < 0 {
			a.do(ushr.with(-m.Shift), into, into)
		}
		if filled != 0 {
			a.hoisting(func() { a.do(bit, v, field, a.integer(m.Mask)) }) // there may be more masks than registers
		}
		filled, invert = filled|m.Mask, invert|m.Invert
	}
	if ^filled != 0 {
		panic("a route leaves a gap in a vector")
	}
	if invert != 0 {
		a.hoisting(func() { a.do(eor, v, v, a.integer(invert)) })
	}
	return v
}
