package kernel

import (
	"encoding/binary"
	"iter"
	"slices"
)

// The numbers that SPIR-V gives to the instructions and decorations that prune reads.
const (
	opConstant, opDecorate    = 43, 71
	opUnequal, opAnd          = 171, 199
	opSelectionMerge, opLabel = 247, 248
	opBranchConditional       = 250
	specID                    = 1

	moduleHeader = 5 // words
)

// rounding lists the instructions whose results may be decorated: an extended one, and floats' sum, difference and product.
var rounding = []uint16{12, 129, 131, 133}

type instruction []byte

func (in instruction) opcode() uint16    { return binary.LittleEndian.Uint16(in) }
func (in instruction) word(i int) uint32 { return binary.LittleEndian.Uint32(in[4*i:]) }

func instructions(module []byte) iter.Seq[instruction] {
	return func(yield func(instruction) bool) {
		for rest := module[4*moduleHeader:]; len(rest) > 0; {
			size := 4 * int(binary.LittleEndian.Uint16(rest[2:]))
			if !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// prune empties the branches of a generated module that test for bits which its constants
// lack. Most of a Multiply is other formats' code, and a driver translates it all before it drops any.
// It relies on the generator: a branch has no else, and nothing that it defines is used after it.
func prune(module []byte, constants []uint32) []byte {
	var kept []instruction
	known, dropped := map[uint32]uint32{}, map[uint32]bool{}
	var previous instruction
	var until uint32 // the label that ends the branch being dropped
	for in := range instructions(module) {
		if until != 0 && in.opcode() == opLabel && in.word(1) == until {
			kept, until = append(kept, previous), 0
		}
		before := previous
		if previous = in; until != 0 {
			if before.opcode() == opBranchConditional && before.word(3) == until {
				kept = append(kept, in) // the branch's own label
			}
			if slices.Contains(rounding, in.opcode()) {
				dropped[in.word(2)] = true
			}
			continue
		}
		switch kept = append(kept, in); in.opcode() {
		case opDecorate:
			if in.word(2) == specID {
				known[in.word(1)] = constants[in.word(3)]
			}
		case opConstant:
			known[in.word(2)] = in.word(3)
		case opAnd, opUnequal:
			a, knowsA := known[in.word(3)]
			b, knowsB := known[in.word(4)]
			if knowsA && knowsB && in.opcode() == opAnd {
				known[in.word(2)] = a & b
			} else if knowsA && knowsB {
				known[in.word(2)] = a ^ b
			}
		case opBranchConditional:
			if holds, knows := known[in.word(1)]; knows && holds == 0 && before.opcode() == opSelectionMerge {
				until = in.word(3)
			}
		}
	}
	pruned := slices.Clone(module[:4*moduleHeader])
	for _, in := range kept {
		if in.opcode() != opDecorate || !dropped[in.word(1)] {
			pruned = append(pruned, in...)
		}
	}
	return pruned
}
