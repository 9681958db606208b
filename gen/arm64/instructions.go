package main

import (
	"fmt"
	"strings"
)

// instruction is one form of a NEON instruction. Go's assembler lacks most of
// them, so each is written as a word, with its syntax in a comment.
//
// As in Arm's manual, the destination D comes first, then the sources N and M.
// H is D as a 16-bit scalar, and I is a lane or a count of bits or bytes.
type instruction struct {
	bits   uint32
	syntax string
	place  func(i uint32) uint32 // gives I's bits, in a form that has one
}

var (
	fabs      = instruction{0x4ea0f800, "fabs D.4s, N.4s", nil}
	facge     = instruction{0x6e20ec00, "facge D.4s, N.4s, M.4s", nil}
	fadd      = instruction{0x4e20d400, "fadd D.4s, N.4s, M.4s", nil}
	fcmeqZero = instruction{0x4ea0d800, "fcmeq D.4s, N.4s, #0.0", nil}
	fcmge     = instruction{0x6e20e400, "fcmge D.4s, N.4s, M.4s", nil}
	fcmgt     = instruction{0x6ea0e400, "fcmgt D.4s, N.4s, M.4s", nil}
	fdiv      = instruction{0x6e20fc00, "fdiv D.4s, N.4s, M.4s", nil}
	fmaxnm    = instruction{0x4e20c400, "fmaxnm D.4s, N.4s, M.4s", nil}
	fminnm    = instruction{0x4ea0c400, "fminnm D.4s, N.4s, M.4s", nil}
	fmla      = instruction{0x4e20cc00, "fmla D.4s, N.4s, M.4s", nil}
	fmul      = instruction{0x6e20dc00, "fmul D.4s, N.4s, M.4s", nil}
	fsub      = instruction{0x4ea0d400, "fsub D.4s, N.4s, M.4s", nil}

	fcvtas = instruction{0x4e21c800, "fcvtas D.4s, N.4s", nil}
	fcvtl  = instruction{0x0e217800, "fcvtl D.4s, N.4h", nil}
	fcvtl2 = instruction{0x4e217800, "fcvtl2 D.4s, N.8h", nil}
	fcvtn  = instruction{0x0e216800, "fcvtn D.4h, N.4s", nil}
	fcvtn2 = instruction{0x4e216800, "fcvtn2 D.8h, N.4s", nil}
	fcvtns = instruction{0x4e21a800, "fcvtns D.4s, N.4s", nil}
	fcvtzs = instruction{0x4ea1b800, "fcvtzs D.4s, N.4s", nil}
	scvtf  = instruction{0x4e21d800, "scvtf D.4s, N.4s", nil}

	add       = instruction{0x4ea08400, "add D.4s, N.4s, M.4s", nil}
	addp      = instruction{0x4e60bc00, "addp D.8h, N.8h, M.8h", nil}
	mla       = instruction{0x4ea09400, "mla D.4s, N.4s, M.4s", nil}
	mls       = instruction{0x6ea09400, "mls D.4s, N.4s, M.4s", nil}
	mul       = instruction{0x4ea09c00, "mul D.4s, N.4s, M.4s", nil}
	sadalp    = instruction{0x4e606800, "sadalp D.4s, N.8h", nil}
	saddlv    = instruction{0x4e303800, "saddlv H, N.16b", nil}
	smlal     = instruction{0x0e208000, "smlal D.8h, N.8b, M.8b", nil}
	smlal2    = instruction{0x4e208000, "smlal2 D.8h, N.16b, M.16b", nil}
	smmla     = instruction{0x4e80a400, "smmla D.4s, N.16b, M.16b", nil}
	smull     = instruction{0x0e20c000, "smull D.8h, N.8b, M.8b", nil}
	smull2    = instruction{0x4e20c000, "smull2 D.8h, N.16b, M.16b", nil}
	sub       = instruction{0x6ea08400, "sub D.4s, N.4s, M.4s", nil}
	subBytes  = instruction{0x6e208400, "sub D.16b, N.16b, M.16b", nil}
	umax      = instruction{0x6ea06400, "umax D.4s, N.4s, M.4s", nil}
	uminBytes = instruction{0x6e206c00, "umin D.16b, N.16b, M.16b", nil}
	usmmla    = instruction{0x4e80ac00, "usmmla D.4s, N.16b, M.16b", nil}

	and  = instruction{0x4e201c00, "and D.16b, N.16b, M.16b", nil}
	bic  = instruction{0x4e601c00, "bic D.16b, N.16b, M.16b", nil}
	bit  = instruction{0x6ea01c00, "bit D.16b, N.16b, M.16b", nil}
	zero = instruction{0x6f00e400, "movi D.2d, #0x0", nil}
	eor  = instruction{0x6e201c00, "eor D.16b, N.16b, M.16b", nil}
	orr  = instruction{0x4ea01c00, "orr D.16b, N.16b, M.16b", nil}

	shll       = instruction{0x2e613800, "shll D.4s, N.4h, #16", nil}
	shll2      = instruction{0x6e613800, "shll2 D.4s, N.8h, #16", nil}
	sxtl       = instruction{0x0f10a400, "sxtl D.4s, N.4h", nil}
	sxtlBytes  = instruction{0x0f08a400, "sxtl D.8h, N.8b", nil}
	sxtl2Bytes = instruction{0x4f08a400, "sxtl2 D.8h, N.16b", nil}
	tbl        = instruction{0x4e000000, "tbl D.16b, {N.16b}, M.16b", nil}
	uxtl       = instruction{0x2f10a400, "uxtl D.4s, N.4h", nil}
	uxtlBytes  = instruction{0x2f08a400, "uxtl D.8h, N.8b", nil}

	uzp1       = instruction{0x4e801800, "uzp1 D.4s, N.4s, M.4s", nil}
	uzp2       = instruction{0x4e805800, "uzp2 D.4s, N.4s, M.4s", nil}
	uzp1Halves = instruction{0x4e401800, "uzp1 D.8h, N.8h, M.8h", nil}
	uzp1Bytes  = instruction{0x4e001800, "uzp1 D.16b, N.16b, M.16b", nil}
	zip1       = instruction{0x4e803800, "zip1 D.4s, N.4s, M.4s", nil}
	zip2       = instruction{0x4e807800, "zip2 D.4s, N.4s, M.4s", nil}
	zip1Bytes  = instruction{0x4e003800, "zip1 D.16b, N.16b, M.16b", nil}
	zip2Bytes  = instruction{0x4e007800, "zip2 D.16b, N.16b, M.16b", nil}

	fmlaLane   = instruction{0x4f801000, "fmla D.4s, N.4s, M.s[I]", lane32}
	fmulLane   = instruction{0x4f809000, "fmul D.4s, N.4s, M.s[I]", lane32}
	sdotLane   = instruction{0x4f80e000, "sdot D.4s, N.16b, M.4b[I]", lane32}
	smlalLane  = instruction{0x0f402000, "smlal D.4s, N.4h, M.h[I]", lane16}
	smlal2Lane = instruction{0x4f402000, "smlal2 D.4s, N.8h, M.h[I]", lane16}

	dup       = instruction{0x4e040400, "dup D.4s, N.s[I]", func(i uint32) uint32 { return i << 19 }}
	ext       = instruction{0x6e000000, "ext D.16b, N.16b, M.16b, #I", func(i uint32) uint32 { return i << 11 }}
	shl       = instruction{0x4f205400, "shl D.4s, N.4s, #I", func(i uint32) uint32 { return i << 16 }}
	shlBytes  = instruction{0x4f085400, "shl D.16b, N.16b, #I", func(i uint32) uint32 { return i << 16 }}
	sliBytes  = instruction{0x6f085400, "sli D.16b, N.16b, #I", func(i uint32) uint32 { return i << 16 }}
	ushr      = instruction{0x6f200400, "ushr D.4s, N.4s, #I", func(i uint32) uint32 { return (32 - i) << 16 }}
	ushrBytes = instruction{0x6f080400, "ushr D.16b, N.16b, #I", func(i uint32) uint32 { return (8 - i) << 16 }}
	usra      = instruction{0x6f201400, "usra D.4s, N.4s, #I", func(i uint32) uint32 { return (32 - i) << 16 }}
)

func lane32(i uint32) uint32 { return i>>1<<11 | i&1<<21 }

// lane16 takes the top bit of M's field, so M must be one of v0 to v15.
func lane16(i uint32) uint32 { return i>>2<<11 | i&3<<20 }

// with fills in I.
func (in instruction) with(i int) instruction {
	return instruction{bits: in.bits | in.place(uint32(i)), syntax: strings.Replace(in.syntax, "I", fmt.Sprint(i), 1)}
}

// encode fills in the registers D, N and M, or as many as the form has.
func (in instruction) encode(registers ...int) string {
	if len(registers) == 3 && registers[2] > 15 && strings.Contains(in.syntax, "M.h[") {
		panic(in.syntax + " cannot reach that register")
	}
	bits, syntax := in.bits, strings.Replace(in.syntax, "H", fmt.Sprint("h", registers[0]), 1)
	for i, r := range registers {
		bits |= uint32(r) << []int{0, 5, 16}[i]
		syntax = strings.Replace(syntax, "DNM"[i:i+1], fmt.Sprint("v", r), 1)
	}
	return fmt.Sprintf("WORD $0x%08x // %s", bits, syntax)
}
