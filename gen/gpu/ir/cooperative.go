package ir

// The numbers of SPV_KHR_cooperative_matrix, and of the memory model that it needs.
const (
	spvTypeMatrix, spvMatrixMulAdd, spvConstruct, spvInsert, spvBitcast = 4456, 4459, 80, 82, 124
	capabilityInt8, capabilityMemoryModel, capabilityMatrix             = 39, 5345, 6022

	useLeft, useRight, useSums, scopeSubgroup, allSigned = 0, 1, 2, 3, 0xf
	memoryVulkan, nonPrivate, makeAvailableAndVisible    = 3, 0x20, 0x6000
)

// askForMatrices returns the memory model.
func (p *spirvPrinter) askForMatrices(extensions *section) uint32 {
	for _, capability := range []uint32{capabilityInt8, capabilityMemoryModel, capabilityMatrix} {
		p.head.emit(spvCapability, capability)
	}
	extensions.emit(spvExtension, text("SPV_KHR_vulkan_memory_model")...)
	extensions.emit(spvExtension, text("SPV_KHR_cooperative_matrix")...)
	return memoryVulkan
}

// In Vulkan's memory model a barrier covers only the accesses that ask for it.
func (p *spirvPrinter) access(m *memory) []uint32 {
	if p.usesMatrix && m.space == local {
		return []uint32{nonPrivate}
	}
	return nil
}

func (p *spirvPrinter) barrierOrder() uint32 {
	if p.usesMatrix {
		return orderLocalMemory | makeAvailableAndVisible
	}
	return orderLocalMemory
}

// matrixDot fills the matrices from registers. Vulkan leaves it to the device
// which thread holds which element, so only known answers can tell that its
// order is MatrixDot's, as NVIDIA's is.
func (p *spirvPrinter) matrixDot(left, right []uint32) uint32 {
	word, int8Type, int32Type := p.typeOf(kindInt), p.sharedType(spvTypeInt, 8, 1), p.sharedType(spvTypeInt, 32, 1)
	zeros := func(component, rows, cols, use uint32) (matrixType, matrix uint32) {
		number := func(n uint32) uint32 { return p.constant(kindInt, n) }
		matrixType = p.sharedType(spvTypeMatrix, component, number(scopeSubgroup), number(rows), number(cols), number(use))
		return matrixType, p.once(func() uint32 { return p.result(&p.globals, spvConstantNull, matrixType) }, "zeros", matrixType)
	}
	filled := func(words []uint32, rows, cols, use uint32) uint32 {
		matrixType, matrix := zeros(int8Type, rows, cols, use)
		for i, w := range words {
			four := p.result(&p.code, spvBitcast, p.sharedType(spvTypeVector, int8Type, 4), w)
			for j := range uint32(4) {
				matrix = p.result(&p.code, spvInsert, matrixType, p.result(&p.code, spvExtract, int8Type, four, j), matrix, 4*uint32(i)+j)
			}
		}
		return matrix
	}
	sumsType, sums := zeros(int32Type, 16, 8, useSums)
	sums = p.result(&p.code, spvMatrixMulAdd, sumsType, filled(left, 16, 32, useLeft), filled(right, 32, 8, useRight), sums, allSigned)
	var dots []uint32
	for i := range uint32(4) {
		dots = append(dots, p.result(&p.code, spvBitcast, word, p.result(&p.code, spvExtract, int32Type, sums, i)))
	}
	return p.result(&p.code, spvConstruct, p.typeOf(kindQuad), dots...)
}
