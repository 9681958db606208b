package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/table"
)

// isa is an instruction set.
type isa struct {
	name      string
	bytes     int // in a vector register
	registers int
	vnni      bool // one instruction multiplies four bytes and adds them to a lane
}

var (
	avx2     = isa{"AVX2", 32, 16, false}
	avxVNNI  = isa{"AVXVNNI", 32, 16, true}
	avx512BW = isa{"AVX512BW", 64, 32, false}
	avx512   = isa{"AVX512", 64, 32, true}
)

func (s isa) wide() bool { return s.bytes == 64 }

type (
	op     = operand.Op
	mem    = operand.Mem
	vector = reg.VecPhysical
)

// assembler writes one file of kernels. avo allocates the general registers;
// the vector registers are counted out by hand, since tiles are sized to them.
type assembler struct {
	*build.Context
	isa
	stubs     *table.File
	constants map[string]mem
	taken     int // vector registers in use
	labels    int
}

func newAssembler(set isa, stubs *table.File) *assembler {
	a := &assembler{Context: build.NewContext(), isa: set, stubs: stubs, constants: map[string]mem{}}
	a.ConstraintExpr("!purego")
	return a
}

func (a *assembler) save(name string) error {
	file, err := a.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "gen/amd64"}).Print(file)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(table.Folder, name+"_amd64.s"), text, 0o644)
}

var tileType = regexp.MustCompile(`tile\.\w+`)

// function writes one kernel, and returns its name.
func (a *assembler) function(name, signature string, body func()) string {
	name += a.name
	a.stubs.Declare(name, signature)
	a.Function(name)
	a.SignatureExpr("func" + tileType.ReplaceAllString(signature, "byte")) // fields are read by offset
	a.taken, a.labels = 0, 0
	body()
	a.VZEROUPPER()
	a.RET()
	return name
}

// vector takes a vector register until the end of the kernel, or of a scope.
func (a *assembler) vector() vector {
	if a.taken == a.registers {
		panic("out of vector registers")
	}
	a.taken++
	return resize(reg.Index(a.taken-1), a.bytes)
}

func (a *assembler) vectors(count int) (all []vector) {
	for range count {
		all = append(all, a.vector())
	}
	return all
}

// scope gives back the vector registers that body takes.
func (a *assembler) scope(body func()) {
	taken := a.taken
	body()
	a.taken = taken
}

func resize(index reg.Index, bytes int) vector {
	return reg.Vector.Lookup(index, map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes]).(vector)
}

func xmm(v vector) vector { return resize(v.PhysicalIndex(), 16) }
func ymm(v vector) vector { return resize(v.PhysicalIndex(), 32) }

// constant is a vector in memory that repeats a pattern of bytes.
func (a *assembler) constant(pattern ...byte) mem {
	return a.data(fmt.Sprintf("c%x", pattern), slices.Repeat(pattern, a.bytes/len(pattern)))
}

// data is some bytes in memory, which the file defines once.
func (a *assembler) data(name string, data []byte) mem {
	if _, ok := a.constants[string(data)]; !ok {
		a.constants[string(data)] = a.StaticGlobal(name)
		a.DataAttributes(attr.RODATA | attr.NOPTR)
		for word := range slices.Chunk(data, 8) {
			a.AppendDatum(operand.U64(binary.LittleEndian.Uint64(word)))
		}
	}
	return a.constants[string(data)]
}

func (a *assembler) integer(n uint32) mem {
	return a.constant(binary.LittleEndian.AppendUint32(nil, n)...)
}
func (a *assembler) float(x float32) mem { return a.integer(math.Float32bits(x)) }

func at(base reg.Register, offset int) mem { return mem{Base: base, Disp: offset} }
func imm(n int) op                         { return operand.U8(n) }

// number is an immediate for a general register.
func number(n int) op { return operand.U32(n) }

// copyOf returns a new general register holding a register, a number or a word of memory.
func (a *assembler) copyOf(from op) reg.GPVirtual {
	r := a.GP64()
	a.MOVQ(from, r)
	return r
}

func (a *assembler) argument(name string) reg.Register { return a.Load(a.Param(name), a.GP64()) }
func (a *assembler) base(slice string) reg.Register    { return a.Load(a.Param(slice).Base(), a.GP64()) }
func (a *assembler) length(slice string) reg.Register  { return a.Load(a.Param(slice).Len(), a.GP64()) }

// broadcastArgument fills a new vector with a 32-bit argument.
func (a *assembler) broadcastArgument(name string) vector {
	v := a.vector()
	argument, err := a.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	a.VBROADCASTSS(argument.Addr, v)
	return v
}

func (a *assembler) newLabel(name string) operand.LabelRef {
	a.labels++
	return operand.LabelRef(fmt.Sprintf("%s%d", name, a.labels))
}

// repeat runs body until count, which starts above zero and falls by step each
// time, is used up.
func (a *assembler) repeat(name string, count reg.Register, step int, body func()) {
	top := a.newLabel(name)
	a.Label(string(top))
	a.scope(body)
	a.SUBQ(number(step), count)
	a.JG(top)
}

// unlessZero runs body if a register is not zero.
func (a *assembler) unlessZero(r reg.Register, body func()) {
	skip := a.newLabel("skip")
	a.TESTQ(r, r)
	a.JZ(skip)
	body()
	a.Label(string(skip))
}

func (a *assembler) advance(bytes int, pointers ...reg.Register) {
	for _, pointer := range pointers {
		a.ADDQ(number(bytes), pointer)
	}
}

// fetchAhead asks for a line that is streamed from memory. It goes only as far as the
// second cache: the first has few places for lines in flight, and the loads need them.
func (a *assembler) fetchAhead(line mem) { a.PREFETCHT1(line) }
