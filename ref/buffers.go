package ref

// Buffers assigns the program's tensors to as few buffers as it can. Tensors
// share one only if they have the same shape and are never alive together, so
// an op's results never overlap its operands. It returns each tensor's buffer,
// −1 for None, and each buffer's shape.
func (p *Program) Buffers() (bufferOf []int, shapes []Shape) {
	lastUse := make([]int, len(p.Shapes))
	for i, op := range p.Ops {
		reads, writes := op.Needs().Tensors()
		for _, t := range append(writes, reads...) {
			lastUse[*t] = max(lastUse[*t], i)
		}
		if output, ok := op.(*Output); ok {
			lastUse[output.X] = len(p.Ops)
		}
	}

	bufferOf = make([]int, len(p.Shapes))
	bufferOf[None] = -1
	var busyUntil []int
	for i, op := range p.Ops {
		_, writes := op.Needs().Tensors()
		for _, t := range writes {
			buffer := 0
			for buffer < len(shapes) && (shapes[buffer] != p.Shapes[*t] || busyUntil[buffer] >= i) {
				buffer++
			}
			if buffer == len(shapes) {
				shapes, busyUntil = append(shapes, p.Shapes[*t]), append(busyUntil, 0)
			}
			bufferOf[*t], busyUntil[buffer] = buffer, lastUse[*t]
		}
	}
	return bufferOf, shapes
}

// Operands reports, by tensor, whether an op other than an Output reads it. If
// none does, a backend may skip its columns outside Batch.Stripes.
func (p *Program) Operands() []bool {
	read := make([]bool, len(p.Shapes))
	for _, op := range p.Ops {
		if _, output := op.(*Output); !output {
			reads, _ := op.Needs().Tensors()
			for _, t := range reads {
				read[*t] = true
			}
		}
	}
	return read
}
