package main

import (
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// With few tokens, loads are what limits a kernel. So whatever unpacking reads
// more than once is held in the registers that the tokens leave free.

// hold loads a vector into a register until the end of the scope, unless that
// would leave fewer than spare. It returns where the vector then is.
func (a *assembler) hold(from mem, spare int) op {
	if a.taken+spare >= a.registers {
		return from
	}
	return a.loaded(from)
}

// fieldMask picks out a plane's field, once that is in its place in the value.
func (a *assembler) fieldMask(p tile.Plane) mem { return a.constant((1<<p.Width - 1) << p.Low) }

// packed is some values in their planes.
type packed struct {
	planes tile.Planes
	from   mem
	held   map[int]op // by offset
	masks  map[tile.Plane]op
}

// holdMasks holds the masks of some planes, as far as that leaves spare registers.
func (a *assembler) holdMasks(planes tile.Planes, spare int) map[tile.Plane]op {
	masks := map[tile.Plane]op{}
	for _, plane := range planes {
		if plane.Width < 8 {
			masks[plane] = a.hold(a.fieldMask(plane), spare)
		}
	}
	return masks
}

// holdVectors does the same for their vectors. The narrowest planes come first, as they are read most often.
func (a *assembler) holdVectors(p *packed, spare int) {
	p.held = map[int]op{}
	for _, plane := range slices.Backward(p.planes) {
		for offset := plane.At; plane.Width < 8 && offset < plane.At+plane.Vectors*tile.VectorBytes; offset += tile.VectorBytes {
			p.held[offset] = a.hold(p.from.Offset(offset), spare)
		}
	}
}

// orMasked adds to a vector the bits of field that are in mask. It may use work.
func (a *assembler) orMasked(field, mask op, to, work vector) {
	if a.wide() {
		a.VPTERNLOGD(imm(0xf8), mask, field, to)
		return
	}
	a.VANDPS(mask, field, work)
	a.VORPS(work, to, to)
}

// unpack gathers one chunk of every row.
func (a *assembler) unpack(p packed, chunk int, to, spare vector) {
	for i, plane := range p.planes {
		work := to
		if i > 0 {
			work = spare
		}
		offset, shift := plane.Place(chunk)
		field, mask := p.held[offset], p.masks[plane]
		if field == nil {
			field = p.from.Offset(offset)
		}
		if plane.Width == 8 {
			a.VMOVUPS(field, to)
			continue
		}
		field = a.shifted(field, plane.Low-shift, work)
		// Only an instruction's first operand may be in memory.
		if _, inMemory := field.(mem); inMemory {
			if _, both := mask.(mem); both {
				a.VMOVUPS(field, work)
				field = work
			} else {
				field, mask = mask, field
			}
		}
		if i == 0 {
			a.VANDPS(mask, field, to)
		} else {
			a.orMasked(field, mask, to, work)
		}
	}
}

// shifted returns from with its lanes shifted left, or right if by is negative. It may use work.
func (a *assembler) shifted(from op, by int, work vector) op {
	if by == 0 {
		return from
	}
	if _, inMemory := from.(mem); inMemory && !a.wide() {
		a.VMOVUPS(from, work)
		from = work
	}
	if by > 0 {
		a.VPSLLD(imm(by), from, work)
	} else {
		a.VPSRLD(imm(-by), from, work)
	}
	return work
}
