package ir

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// The numbers that the SPIR-V specification gives to the instructions and
// operands used here. Those of expressions are in value.go.
const (
	spvName, spvExtension, spvExtInstImport, spvExtInst                = 5, 10, 11, 12
	spvMemoryModel, spvEntryPoint, spvExecutionMode, spvCapability     = 14, 15, 16, 17
	spvTypeVoid, spvTypeBool, spvTypeInt, spvTypeFloat, spvTypeVector  = 19, 20, 21, 22, 23
	spvTypeArray, spvTypeRuntimeArray, spvTypeStruct                   = 28, 29, 30
	spvTypePointer, spvTypeFunction, spvConstant, spvSpecConstant      = 32, 33, 43, 50
	spvFunction, spvFunctionEnd, spvVariable, spvLoad, spvStore        = 54, 56, 59, 61, 62
	spvAccessChain, spvDecorate, spvMemberDecorate, spvExtract         = 65, 71, 72, 81
	spvControlBarrier, spvLoopMerge, spvSelectionMerge                 = 224, 246, 247
	spvLabel, spvBranch, spvBranchConditional, spvReturn               = 248, 249, 250, 253
	classInput, classWorkgroup, classFunction, classPush, classStorage = 1, 4, 7, 9, 12

	decorateSpecID, decorateBlock, decorateStride, decorateBuiltIn, decorateNonWritable = 1, 2, 6, 11, 24
	decorateBinding, decorateSet, decorateOffset, decorateNoContraction                 = 33, 34, 35, 42

	capabilityShader, capabilityRTE, capabilityPackedInput, capabilityDot = 1, 4467, 6018, 6019
	modeLocalSize, modeRTE, builtInGroup, builtInThread                   = 17, 4462, 26, 27

	modelCompute, addressingLogical, memoryGLSL450                       = 5, 0, 1
	scopeWorkgroup, orderLocalMemory                                     = 2, 0x108
	controlNone, controlUnroll, packed4x8                                = 0, 1, 0
	spvConstantNull, spvSpecConstantComposite, spvSpecConstantOp, spvDot = 46, 51, 52, 4450
	builtInGroupSize, unpackHalves                                       = 25, 62
	magicNumber, version13                                               = 0x07230203, 0x00010300
)

// section is a run of instructions.
type section []uint32

func (s *section) emit(opcode uint32, operands ...uint32) {
	*s = append(append(*s, uint32(len(operands)+1)<<16|opcode), operands...)
}

// module is a SPIR-V module under construction, in the sections that come before
// and inside its one function.
type module struct {
	head, names, decorations, globals, variables, code section

	ids    uint32
	unique map[string]uint32
}

func (m *module) id() uint32 {
	m.ids++
	return m.ids
}

// once returns the id that declare gave when first asked for this key.
func (m *module) once(declare func() uint32, key ...any) uint32 {
	text := fmt.Sprintln(key...)
	if _, ok := m.unique[text]; !ok {
		m.unique[text] = declare()
	}
	return m.unique[text]
}

func (m *module) newType(opcode uint32, operands ...uint32) uint32 {
	id := m.id()
	m.globals.emit(opcode, append([]uint32{id}, operands...)...)
	return id
}

func (m *module) sharedType(opcode uint32, operands ...uint32) uint32 {
	return m.once(func() uint32 { return m.newType(opcode, operands...) }, opcode, operands)
}

func (m *module) typeOf(k kind) uint32 {
	switch k {
	case kindBool:
		return m.sharedType(spvTypeBool)
	case kindInt:
		return m.sharedType(spvTypeInt, 32, 0)
	case kindFloat:
		return m.sharedType(spvTypeFloat, 32)
	}
	return m.sharedType(spvTypeVector, m.typeOf(kindInt), k.words())
}

func (k kind) words() uint32 { return max(map[kind]uint32{kindPair: 2, kindQuad: 4}[k], 1) }

// result emits an instruction that has a type and a result.
func (m *module) result(to *section, opcode, typeID uint32, operands ...uint32) uint32 {
	id := m.id()
	to.emit(opcode, append([]uint32{typeID, id}, operands...)...)
	return id
}

func (m *module) constant(k kind, bits uint32) uint32 {
	return m.once(func() uint32 { return m.result(&m.globals, spvConstant, m.typeOf(k), bits) }, "constant", k, bits)
}

func (m *module) variable(name string, class, typeID uint32) uint32 {
	to := &m.globals
	if class == classFunction {
		to = &m.variables
	}
	id := m.result(to, spvVariable, m.sharedType(spvTypePointer, class, typeID), class)
	m.names.emit(spvName, append([]uint32{id}, text(name)...)...)
	return id
}

// blockType is a struct for a buffer or the push constants, a word a member.
func (m *module) blockType(members ...uint32) uint32 {
	id := m.newType(spvTypeStruct, members...)
	m.decorations.emit(spvDecorate, id, decorateBlock)
	for i := range uint32(len(members)) {
		m.decorations.emit(spvMemberDecorate, id, i, decorateOffset, 4*i)
	}
	return id
}

// text is a string as operands.
func text(s string) (words []uint32) {
	for four := range slices.Chunk(append([]byte(s), make([]byte, 4-len(s)%4)...), 4) {
		words = append(words, binary.LittleEndian.Uint32(four))
	}
	return words
}

func (m *module) bytes() (out []byte) {
	header := section{magicNumber, version13, 0, m.ids + 1, 0}
	for _, word := range slices.Concat(header, m.head, m.names, m.decorations, m.globals, m.variables, m.code) {
		out = binary.LittleEndian.AppendUint32(out, word)
	}
	return out
}
