package main

import (
	"encoding/binary"

	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

const eachByte = 0x01010101

// valueTables keeps tables of 16 values in local memory. With a word for each
// value, no two lie in one bank, so threads never wait for each other's lookups.
type valueTables map[[16]int8]ir.Array[ir.Int]

// stageValues fills those that the kernel's formats need. All of a work-group must reach it.
func stageValues(k *ir.Kernel, formats ir.Int) valueTables {
	tables := valueTables{}
	for _, format := range quant.All {
		values := stagedValues(format)
		if values == nil {
			continue
		}
		if _, done := tables[*values]; done {
			continue
		}
		table := ir.Local[ir.Int](k, "table", ir.I(len(values)))
		tables[*values] = table
		users := kernel.FormatBits(func(f quant.Format) bool { return stagedValues(f) != nil && *stagedValues(f) == *values })
		k.If(formats.Mask(users).Unequal(ir.I(0)), func() {
			k.Share(ir.I(len(values)), func(code ir.Int) { table.Set(code, pickByte(values, code)) })
			k.Barrier()
		})
	}
	return tables
}

// stagedValues is nil for a format with no table, or with a grid that holds the values itself.
func stagedValues(format quant.Format) *[16]int8 {
	if t := format.Traits(); t.Grid == nil {
		return t.Values
	}
	return nil
}

// pickByte takes a value out of constants, with no load.
func pickByte(values *[16]int8, index ir.Int) ir.Int {
	bytes, _ := binary.Append(nil, binary.LittleEndian, values) // which fails only on a type of no fixed size
	word := ir.I(int(binary.LittleEndian.Uint32(bytes)))
	for at := 4; at < len(bytes); at += 4 {
		word = ir.Select(index.Less(ir.I(at)), word, ir.I(int(binary.LittleEndian.Uint32(bytes[at:]))))
	}
	return word.ShrBy(index.Mod(4).Times(8)).Mask(0xff)
}

// lookUp gives the values of the codes in the low nibbles of a word's bytes.
func (t valueTables) lookUp(values *[16]int8, four ir.Int) ir.Int {
	table := t[*values]
	four = four.Mask(15 * eachByte) // so that an instruction which reads one byte can take each
	found := table.Get(four.Mask(0xff))
	for at := 8; at < 32; at += 8 {
		found = found.Or(table.Get(four.Shr(at).Mask(0xff)).Shl(at))
	}
	return found
}

// gridReader reads a format with a grid. Its entries come through the cache from
// the start of the weights' buffer: a copy in local memory would cost a
// work-group of a few rows as much as its weights do.
type gridReader struct{ *spanReader }

// load gives a chunk's indices, its signs, and its high bits if those are listed.
// Every thread that shares the row needs them all.
func (g gridReader) load(r, chunk ir.Int) (words []ir.Int) {
	for _, plane := range g.Planes {
		words = append(words, g.field(r, g.planeAt(chunk, plane), plane.Bits)...)
	}
	if g.HighsAt != kernel.InSigns && g.HighBits() > 0 {
		words = append(words, g.listed(r, g.HighsAt, chunk, g.HighBits()))
	}
	return words
}

// spare is the entry of the list that lies in the signs.
func (g gridReader) spare(words []ir.Int) ir.Int {
	return words[g.ChunkWords-1].Shr(32 - kernel.SpareBits)
}

// signs puts back those that follow from the rest. The parity of eight stored
// bits is what turns the eighth into the sign that makes it even.
func (g gridReader) signs(words []ir.Int) ir.Int {
	signs := words[g.ChunkWords-1]
	if g.Grid.SignBits == 8 {
		return signs
	}
	parity := signs
	for _, distance := range []int{16, 8, 4} {
		parity = parity.Xor(parity.Shr(distance))
	}
	return signs.Xor(parity.Shl(32 - kernel.SpareBits))
}

// values gives the thread's fours of a chunk, as signed bytes.
func (g gridReader) values(words []ir.Int) (fours []ir.Int) {
	own, step := g.ownFours()
	entryWords, high := g.Grid.Run/4, g.Grid.IndexBits-8
	ownRun, together := own.Over(entryWords), max(entryWords/step, 1)
	highs := words[len(words)-1]
	if g.HighsAt == kernel.InSigns {
		highs = g.spare(words)
	}
	highs = highs.ShrBy(ownRun.Times(high))
	signs := g.signs(words).ShrBy(own.Over(2).Add(own.Mod(2).Times(kernel.SignAt(1))))
	for q := 0; q < chunkFours; q += step * together {
		run := q / entryWords
		index := words[run/4].ShrBy(ownRun.Times(8)).Shr(run % 4 * 8).Mask(0xff)
		if high > 0 {
			index = index.Or(highs.Shr(run * high).Mask(1<<high - 1).Shl(8))
		}
		for i, sizes := range g.weights.Words(index.Times(entryWords).Add(own.Mod(entryWords)), ir.I(kernel.GridAt(g.format)), together) {
			// No magnitude is zero, so no byte carries into its neighbour.
			negative := signs.Shr(kernel.SignAt(q + i)).Mask(eachByte)
			fours = append(fours, sizes.Xor(negative.Shl(8).Sub(negative)).Add(negative))
		}
	}
	return fours
}
