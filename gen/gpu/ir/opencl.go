package ir

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const openCLPreamble = `#pragma OPENCL FP_CONTRACT OFF

#ifdef FP_FAST_FMAF
#define add_exact(a, b, sum) fma(a, b, sum)
#else
#define add_exact(a, b, sum) ((a) * (b) + (sum))
#endif

float from_half(ushort bits) { return vload_half(0, (const private half *)&bits); }
`

// openCLDot takes the formula for a device without the instruction.
const openCLDot = `uint add_dot(uint a, uint b, uint sum) {
#if defined(PACKED_DOT) && defined(PTX)
	__asm__("dp4a.s32.s32 %%0, %%1, %%2, %%0;" : "+r"(sum) : "r"(a), "r"(b));
	return sum;
#elif defined(PACKED_DOT) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
	return sum + as_uint(dot_4x8packed_ss_int(a, b));
#else
	return %s;
#endif
}
`

const openCLMatrixDot = `uint4 matrix_dot(uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
	uint d0, d1, d2, d3;
	__asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
		: "=r"(d0), "=r"(d1), "=r"(d2), "=r"(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "r"(0));
	return (uint4)(d0, d1, d2, d3);
}
`

var openCLTypes = [...]string{kindBool: "bool", kindInt: "uint", kindFloat: "float", kindPair: "uint2", kindQuad: "uint4"}

type openCLPrinter struct {
	text   strings.Builder
	depth  int
	uses   map[*node]int // more than one earns a name
	known  scopes[string]
	arrays map[*memory]string
	names  int
}

// OpenCL prints the kernel as OpenCL C 1.2. Defining PACKED_DOT makes it use
// cl_khr_integer_dot_product, or with PTX defined too, NVIDIA's inline assembly.
// MatrixDot always needs that.
func (k *Kernel) OpenCL() string {
	p := &openCLPrinter{uses: k.uses(), arrays: map[*memory]string{}}
	p.line("%s", openCLPreamble)
	if k.UsesDot() {
		named := func(name string) Int { return Int{&node{op: opParam, name: name}} }
		p.line(openCLDot, p.value(plainDot(named("a"), named("b"), named("sum")).node))
	}
	if k.UsesMatrix() {
		p.line("%s", openCLMatrixDot)
	}

	var arguments []string
	for _, b := range k.Buffers {
		p.arrays[b.memory] = b.Name
		if b.Written {
			arguments = append(arguments, "global uint *"+b.Name)
		} else {
			arguments = append(arguments, "global const uint *"+b.Name)
		}
	}
	for _, param := range k.params {
		arguments = append(arguments, "uint "+param.name)
	}
	p.line("// %s %s", k.Name, strings.ReplaceAll(k.Doc, "\n", "\n// "))
	p.line("kernel __attribute__((reqd_work_group_size(%s, 1, 1)))", p.value(k.Threads.node))
	p.line("void %s(\n\t%s) {", k.Name, strings.Join(arguments, ",\n\t"))
	for i, array := range k.arrays {
		p.arrays[array] = array.name + "_" + strconv.Itoa(i)
		form := "\tprivate %s %s[%s];"
		if array.space == local { // aligned, so that neighbouring loads can be merged
			form = "\tlocal %s %s[%s] __attribute__((aligned(16)));"
		}
		p.line(form, openCLTypes[array.kind], p.arrays[array], formula(array.size, openCLSpecial))
	}
	p.block(k.body)
	return p.text.String()
}

func (p *openCLPrinter) line(format string, args ...any) {
	fmt.Fprintf(&p.text, strings.Repeat("\t", p.depth)+format+"\n", args...)
}

// block prints statements and the closing brace.
func (p *openCLPrinter) block(body []statement) {
	p.depth++
	p.known.within(func() {
		for _, s := range body {
			p.statement(s)
		}
	})
	p.depth--
	p.line("}")
}

func (p *openCLPrinter) statement(s statement) {
	switch s := s.(type) {
	case load:
		from := p.arrays[s.from]
		if s.result.kind != s.from.kind {
			from = fmt.Sprintf("((global const %s *)%s)", openCLTypes[s.result.kind], from)
		}
		index := p.value(s.index)
		if s.offset != nil { // a sum of 32 bits could wrap, so it would be worked out for each load
			from, index = "("+from+" + "+index+")", p.value(s.offset)
		}
		p.define(s.result, from+"["+index+"]")
	case store:
		p.line("%s[%s] = %s;", p.arrays[s.to], p.value(s.index), p.value(s.value))
	case branch:
		p.line("if (%s) {", p.value(s.condition))
		p.block(s.body)
	case loop:
		from, to, step, i := p.value(s.from), p.value(s.to), p.value(s.step), p.name(s.counter)
		if s.unroll {
			p.line("#pragma unroll")
		}
		p.line("for (uint %s = %s; %s < %s; %s += %s) {", i, from, i, to, i, step)
		p.block(s.body)
	case barrier:
		p.line("barrier(CLK_LOCAL_MEM_FENCE);")
	}
}

func (p *openCLPrinter) name(n *node) string {
	p.names++
	return p.known.keep(n, "v"+strconv.Itoa(p.names))
}

func (p *openCLPrinter) define(n *node, expression string) string {
	name := p.name(n)
	p.line("%s %s = %s;", openCLTypes[n.kind], name, expression)
	return name
}

func (p *openCLPrinter) value(n *node) string {
	if name, ok := p.known.find(n); ok {
		return name
	}
	switch n.op {
	case opConstant:
		return openCLConstant(n)
	case opSpecial:
		return openCLSpecial(n.literal)
	case opParam:
		return n.name
	case opGroup:
		return "(uint)get_group_id(0)"
	case opThread:
		return "(uint)get_local_id(0)"
	case opElement:
		return fmt.Sprintf("%s.s%d", p.value(n.args[0]), n.literal)
	case opHalf:
		return p.define(n, fmt.Sprintf("from_half(%s >> %d)", p.value(n.args[0]), 16*n.literal))
	case opDefined:
		panic("ir: a value is used outside the block that loads it")
	}
	var args []any
	for _, arg := range n.args {
		args = append(args, p.value(arg))
	}
	expression := fmt.Sprintf(n.op.openCL, args...)
	if p.uses[n] > 1 {
		return p.define(n, expression)
	}
	return expression
}

func openCLSpecial(index uint32) string { return fmt.Sprintf("SPEC%d", index) }

func openCLConstant(n *node) string {
	switch {
	case n.kind == kindFloat:
		return strconv.FormatFloat(float64(math.Float32frombits(n.literal)), 'x', -1, 32) + "f"
	case n.literal > 4096:
		return fmt.Sprintf("%#xu", n.literal)
	}
	return fmt.Sprintf("%du", n.literal)
}
