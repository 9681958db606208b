package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

const (
	vectorBytes     = 16
	vectorRegisters = 32
)

// vectors is some vector registers, taken as one wide vector. An instruction
// goes to each in turn, which gives the CPU independent work to overlap.
type vectors []int

func (v vectors) at(i int) vectors { return v[i : i+1] }

// vectors takes registers until the end of the scope.
func (a *assembler) vectors(count int) (v vectors) {
	for range count {
		v = append(v, a.taken.vectors)
		a.taken.vectors++
	}
	if a.most = max(a.most, a.taken.vectors); a.taken.vectors > vectorRegisters {
		panic("out of vector registers")
	}
	return v
}

// zeros takes count wide vectors, and clears them.
func (a *assembler) zeros(count, width int) (all []vectors) {
	for range count {
		all = append(all, a.result(zero, width))
	}
	return all
}

// do writes an instruction for each register of to. A shorter source repeats.
func (a *assembler) do(in instruction, to vectors, sources ...vectors) {
	for i, d := range to {
		registers := []int{d}
		for _, source := range sources {
			registers = append(registers, source[i%len(source)])
		}
		a.emit("%s", in.encode(registers...))
	}
}

// result returns new registers as the destination of an instruction.
func (a *assembler) result(in instruction, count int, sources ...vectors) vectors {
	v := a.vectors(count)
	a.do(in, v, sources...)
	return v
}

type address struct {
	base   register
	offset int
}

func at(base register, offset int) address { return address{base, offset} }

func (p address) plus(bytes int) address { return at(p.base, p.offset+bytes) }
func (p address) String() string         { return fmt.Sprintf("%d(%s)", p.offset, p.base) }

// moves names the loads and stores by their sizes.
var moves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// gather loads the lowest bytes of new registers from places a stride apart.
func (a *assembler) gather(count, bytes int, from address, stride int) vectors {
	v := a.vectors(count)
	for i, r := range v {
		a.emit("%s %s, F%d", moves[bytes], from.plus(i*stride), r)
	}
	return v
}

// scatter stores the lowest bytes of each register at places a stride apart.
func (a *assembler) scatter(v vectors, bytes int, to address, stride int) {
	for i, r := range v {
		a.emit("%s F%d, %s", moves[bytes], r, to.plus(i*stride))
	}
}

// pairReach bounds the offset of a load or a store of two registers.
const pairReach = 1024

func (a *assembler) load(v vectors, from address) {
	for pair := range slices.Chunk(v, 2) {
		if len(pair) == 2 && from.offset < pairReach {
			a.emit("FLDPQ %s, (F%d, F%d)", from, pair[0], pair[1])
		} else {
			for i, r := range pair {
				a.emit("FMOVQ %s, F%d", from.plus(i*vectorBytes), r)
			}
		}
		from = from.plus(2 * vectorBytes)
	}
}

func (a *assembler) loaded(count int, from address) vectors {
	v := a.vectors(count)
	a.load(v, from)
	return v
}

func (a *assembler) store(v vectors, to address) {
	for ; len(v) >= 2 && to.offset < pairReach; v, to = v[2:], to.plus(2*vectorBytes) {
		a.emit("FSTPQ (F%d, F%d), %s", v[0], v[1], to)
	}
	a.scatter(v, vectorBytes, to, vectorBytes)
}

// broadcastArgument fills a new register with a float argument.
func (a *assembler) broadcastArgument(name string) vectors {
	v := a.vectors(1)
	a.emit("FMOVS %s, F%d", a.slot(name), v[0])
	a.do(dup.with(0), v, v)
	return v
}

// hoisting is a scope in which constants may be used. They are loaded at its
// start, outside its loops, into the last registers. It does not nest.
func (a *assembler) hoisting(body func()) {
	before := a.lines
	a.lines, a.most = nil, a.taken.vectors
	a.scope(body)
	if a.most+len(a.held) > vectorRegisters {
		panic("out of vector registers for constants")
	}
	inside := a.lines
	a.lines = before
	for i, pattern := range a.held {
		v := vectors{vectorRegisters - 1 - i}
		if len(pattern) == 1 {
			a.emit("VMOVI $%#x, V%d.B16", pattern[0], v[0])
			continue
		}
		if !slices.Contains(a.data, pattern) {
			a.data = append(a.data, pattern)
		}
		a.emit("MOVD $c%x<>(SB), %s", pattern, pointer)
		a.load(v, at(pointer, 0))
	}
	a.lines, a.held = append(a.lines, inside...), nil
}

// constant is a register that repeats a pattern of bytes.
func (a *assembler) constant(pattern ...byte) vectors {
	if !slices.Contains(a.held, string(pattern)) {
		a.held = append(a.held, string(pattern))
	}
	return vectors{vectorRegisters - 1 - slices.Index(a.held, string(pattern))}
}

func (a *assembler) integer(n uint32) vectors {
	return a.constant(binary.LittleEndian.AppendUint32(nil, n)...)
}

func (a *assembler) float(x float32) vectors { return a.integer(math.Float32bits(x)) }

// words defines a table, and returns a new register with its address.
func (a *assembler) words(name string, words []uint32) register {
	a.tables += "\n"
	for i := 0; i < len(words); i += 2 {
		a.tables += fmt.Sprintf("DATA %s<>+%d(SB)/8, $0x%08x%08x\n", name, 4*i, words[i+1], words[i])
	}
	a.tables += fmt.Sprintf("GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", name, 4*len(words))
	return a.computed("MOVD $%s<>(SB)", name)
}

// definitions is the text that defines the file's constants.
func (a *assembler) definitions() (text string) {
	for _, pattern := range a.data {
		data := slices.Repeat([]byte(pattern), vectorBytes/len(pattern))
		text += "\n"
		for offset := 0; offset < vectorBytes; offset += 8 {
			text += fmt.Sprintf("DATA c%x<>+%d(SB)/8, $0x%016x\n", pattern, offset, binary.LittleEndian.Uint64(data[offset:]))
		}
		text += fmt.Sprintf("GLOBL c%x<>(SB), RODATA|NOPTR, $%d\n", pattern, vectorBytes)
	}
	return text
}
