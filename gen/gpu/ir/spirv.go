package ir

import "slices"

// Features are what a Vulkan device has beyond version 1.1.
type Features struct {
	RoundToNearest bool // SPV_KHR_float_controls, with RoundingModeRTE for float32
	Dot            bool // SPV_KHR_integer_dot_product

	// Metal spells every float operation as an FMA, which leaves nothing to fuse.
	// MoltenVK turns one marked NoContraction into a call that is never optimised.
	Metal bool
}

type spirvPrinter struct {
	module
	kernel   *Kernel
	features Features
	known    scopes[uint32]
	arrays   map[*memory]uint32

	standard, params, group, thread uint32
	usesMatrix                      bool
}

// SPIRV prints the kernel as a compute shader for Vulkan 1.1.
// One that has a MatrixDot needs SPV_KHR_cooperative_matrix too.
func (k *Kernel) SPIRV(features Features) []byte {
	p := &spirvPrinter{module: module{unique: map[string]uint32{}}, kernel: k, features: features, arrays: map[*memory]uint32{}}
	p.usesMatrix = k.UsesMatrix()
	void := p.sharedType(spvTypeVoid)
	main := p.result(&p.variables, spvFunction, void, controlNone, p.sharedType(spvTypeFunction, void))
	p.variables.emit(spvLabel, p.id())
	p.declare()
	p.block(k.body)
	p.code.emit(spvReturn)
	p.code.emit(spvFunctionEnd)
	p.writeHead(main)
	return p.bytes()
}

var classes = [...]uint32{global: classStorage, local: classWorkgroup, private: classFunction}

func (p *spirvPrinter) declare() {
	word := p.typeOf(kindInt)
	builtIn := func(name string, which uint32) uint32 {
		id := p.variable(name, classInput, p.sharedType(spvTypeVector, word, 3))
		p.decorations.emit(spvDecorate, id, decorateBuiltIn, which)
		return id
	}
	p.standard, p.group, p.thread = p.id(), builtIn("group", builtInGroup), builtIn("thread", builtInThread)
	p.params = p.variable("params", classPush, p.blockType(slices.Repeat([]uint32{word}, len(p.kernel.params))...))
	for _, array := range p.kernel.arrays {
		arrayType := p.sharedType(spvTypeArray, p.typeOf(array.kind), p.specialized(array.size))
		p.arrays[array] = p.variable(array.name, classes[array.space], arrayType)
	}
	one := p.constant(kindInt, 1)
	size := p.result(&p.globals, spvSpecConstantComposite, p.sharedType(spvTypeVector, word, 3), p.specialized(p.kernel.Threads.node), one, one)
	p.decorations.emit(spvDecorate, size, decorateBuiltIn, builtInGroupSize)
}

// specialized is arithmetic on Specials and constants, done as the kernel is compiled.
func (p *spirvPrinter) specialized(n *node) uint32 {
	if len(n.args) == 0 {
		return p.compute(n)
	}
	return p.result(&p.globals, spvSpecConstantOp, p.typeOf(kindInt), n.op.opcode, p.specialized(n.args[0]), p.specialized(n.args[1]))
}

func (p *spirvPrinter) writeHead(main uint32) {
	p.head.emit(spvCapability, capabilityShader)
	var extensions, modes section
	modes.emit(spvExecutionMode, main, modeLocalSize, 1, 1, 1) // which the built-in overrides
	if p.features.RoundToNearest {
		p.head.emit(spvCapability, capabilityRTE)
		extensions.emit(spvExtension, text("SPV_KHR_float_controls")...)
		modes.emit(spvExecutionMode, main, modeRTE, 32)
	}
	if p.features.Dot && p.kernel.UsesDot() {
		p.head.emit(spvCapability, capabilityDot)
		p.head.emit(spvCapability, capabilityPackedInput)
		extensions.emit(spvExtension, text("SPV_KHR_integer_dot_product")...)
	}
	model := uint32(memoryGLSL450)
	if p.usesMatrix {
		model = p.askForMatrices(&extensions)
	}
	p.head = append(p.head, extensions...)
	p.head.emit(spvExtInstImport, append([]uint32{p.standard}, text("GLSL.std.450")...)...)
	p.head.emit(spvMemoryModel, addressingLogical, model)
	p.head.emit(spvEntryPoint, slices.Concat([]uint32{modelCompute, main}, text("main"), []uint32{p.group, p.thread})...)
	p.head = append(p.head, modes...)
}

// view is a buffer seen as an array of words or of vectors. Views share its binding.
func (p *spirvPrinter) view(buffer *memory, element kind) uint32 {
	return p.once(func() uint32 {
		array := p.newType(spvTypeRuntimeArray, p.typeOf(element))
		p.decorations.emit(spvDecorate, array, decorateStride, 4*element.words())
		block := p.blockType(array)
		if !p.kernel.Buffers[buffer.binding].Written {
			p.decorations.emit(spvMemberDecorate, block, 0, decorateNonWritable)
		}
		id := p.variable(buffer.name, classStorage, block)
		p.decorations.emit(spvDecorate, id, decorateSet, 0)
		p.decorations.emit(spvDecorate, id, decorateBinding, uint32(buffer.binding))
		return id
	}, "view", buffer.binding, element)
}

func (p *spirvPrinter) pointer(class uint32, element kind, path ...uint32) uint32 {
	return p.result(&p.code, spvAccessChain, p.sharedType(spvTypePointer, class, p.typeOf(element)), path...)
}

func (p *spirvPrinter) address(m *memory, element kind, index *node) uint32 {
	if m.space == global {
		return p.pointer(classStorage, element, p.view(m, element), p.constant(kindInt, 0), p.value(index))
	}
	return p.pointer(classes[m.space], element, p.arrays[m], p.value(index))
}

func (p *spirvPrinter) loadWord(pointer uint32) uint32 {
	return p.result(&p.code, spvLoad, p.typeOf(kindInt), pointer)
}

func (p *spirvPrinter) block(body []statement) {
	p.known.within(func() {
		for _, s := range body {
			p.statement(s)
		}
	})
}

// enter ends the current basic block by going on to the next.
func (p *spirvPrinter) enter(label uint32) {
	p.code.emit(spvBranch, label)
	p.code.emit(spvLabel, label)
}

func (p *spirvPrinter) statement(s statement) {
	switch s := s.(type) {
	case load:
		index := s.index
		if s.offset != nil {
			index = apply(opAdd, kindInt, index, s.offset)
		}
		pointer := p.address(s.from, s.result.kind, index)
		p.known.keep(s.result, p.result(&p.code, spvLoad, p.typeOf(s.result.kind), append([]uint32{pointer}, p.access(s.from)...)...))
	case store:
		p.code.emit(spvStore, append([]uint32{p.address(s.to, s.to.kind, s.index), p.value(s.value)}, p.access(s.to)...)...)
	case branch:
		condition, then, after := p.value(s.condition), p.id(), p.id()
		p.code.emit(spvSelectionMerge, after, controlNone)
		p.code.emit(spvBranchConditional, condition, then, after)
		p.code.emit(spvLabel, then)
		p.block(s.body)
		p.enter(after)
	case loop:
		p.loop(s)
	case barrier:
		scope := p.constant(kindInt, scopeWorkgroup)
		p.code.emit(spvControlBarrier, scope, scope, p.constant(kindInt, p.barrierOrder()))
	}
}

func (p *spirvPrinter) loop(s loop) {
	control := uint32(controlNone)
	if s.unroll {
		control = controlUnroll
	}
	counter, to := p.variable("i", classFunction, p.typeOf(kindInt)), p.value(s.to)
	p.code.emit(spvStore, counter, p.value(s.from))
	header, test, body, next, after := p.id(), p.id(), p.id(), p.id(), p.id()
	p.enter(header)
	p.code.emit(spvLoopMerge, after, next, control)
	p.enter(test)
	i := p.known.keep(s.counter, p.loadWord(counter))
	p.code.emit(spvBranchConditional, p.result(&p.code, opLess.opcode, p.typeOf(kindBool), i, to), body, after)
	p.code.emit(spvLabel, body)
	p.block(s.body)
	p.enter(next)
	p.code.emit(spvStore, counter, p.result(&p.code, opAdd.opcode, p.typeOf(kindInt), i, p.value(s.step)))
	p.code.emit(spvBranch, header)
	p.code.emit(spvLabel, after)
}

func (p *spirvPrinter) value(n *node) uint32 {
	if id, ok := p.known.find(n); ok {
		return id
	}
	return p.known.keep(n, p.compute(n))
}

func (p *spirvPrinter) compute(n *node) uint32 {
	var args []uint32
	for _, arg := range n.args {
		args = append(args, p.value(arg))
	}
	switch n.op {
	case opConstant:
		return p.constant(n.kind, n.literal)
	case opSpecial:
		return p.special(n.literal)
	case opParam:
		return p.loadWord(p.pointer(classPush, kindInt, p.params, p.constant(kindInt, n.literal)))
	case opGroup:
		return p.loadWord(p.pointer(classInput, kindInt, p.group, p.constant(kindInt, 0)))
	case opThread:
		return p.loadWord(p.pointer(classInput, kindInt, p.thread, p.constant(kindInt, 0)))
	case opElement:
		return p.result(&p.code, spvExtract, p.typeOf(kindInt), args[0], n.literal)
	case opDefined:
		panic("ir: a value is used outside the block that loads it")
	case opHalf:
		float := p.typeOf(kindFloat)
		both := p.result(&p.code, spvExtInst, p.sharedType(spvTypeVector, float, 2), p.standard, unpackHalves, args[0])
		return p.result(&p.code, spvExtract, float, both, n.literal)
	case opToFloat:
		if !p.features.RoundToNearest {
			return p.value(plainToFloat(Int{n.args[0]}).node)
		}
	case opAddDot:
		if !p.features.Dot {
			return p.value(plainDot(Int{n.args[0]}, Int{n.args[1]}, Int{n.args[2]}).node)
		}
		word := p.typeOf(kindInt)
		return p.result(&p.code, opAdd.opcode, word, p.result(&p.code, spvDot, word, args[0], args[1], packed4x8), args[2])
	case opMatrixDot:
		return p.matrixDot(args[:4], args[4:])
	}
	if p.features.Metal && n.op.rounds() {
		return p.result(&p.code, spvExtInst, p.typeOf(kindFloat), append([]uint32{p.standard, opAddExact.extended}, p.asFMA(n.op, args)...)...)
	}
	opcode := n.op.opcode
	if n.op.extended != 0 {
		opcode, args = spvExtInst, append([]uint32{p.standard, n.op.extended}, args...)
	}
	id := p.result(&p.code, opcode, p.typeOf(n.kind), args...)
	if n.op.rounds() {
		p.decorations.emit(spvDecorate, id, decorateNoContraction)
	}
	return id
}

// asFMA gives the operands of the FMA that rounds as an operation does. A product may lose the sign of a zero.
func (p *spirvPrinter) asFMA(o *op, args []uint32) []uint32 {
	switch o {
	case opFloatAdd:
		return []uint32{args[1], p.value(F(1).node), args[0]}
	case opFloatSub:
		return []uint32{args[1], p.value(F(-1).node), args[0]}
	case opFloatMul:
		return []uint32{args[0], args[1], p.value(F(0).node)}
	}
	return args
}

func (p *spirvPrinter) special(index uint32) uint32 {
	return p.once(func() uint32 {
		id := p.result(&p.globals, spvSpecConstant, p.typeOf(kindInt), 1)
		p.decorations.emit(spvDecorate, id, decorateSpecID, index)
		return id
	}, "special", index)
}
