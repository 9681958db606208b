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

#if defined(PACKED_DOT) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define packed_dot(x, y) as_uint(dot_4x8packed_ss_int(x, y))
#else
#define packed_dot(x, y) plain_dot(x, y)
#endif
`

var openCLTypes = [...]string{kindBool: "bool", kindInt: "uint", kindFloat: "float", kindPair: "uint2", kindQuad: "uint4"}

type openCLPrinter struct {
	text   strings.Builder
	depth  int
	uses   map[*node]int
	known  scopes[string]
	arrays map[*memory]string
	names  int
}

// OpenCL prints the kernel as OpenCL C 1.2. Defining PACKED_DOT makes it use
// cl_khr_integer_dot_product.
func (k *Kernel) OpenCL() string {
	p := &openCLPrinter{uses: map[*node]int{}, arrays: map[*memory]string{}}
	p.line("%s", openCLPreamble)
	x, y := Int{&node{op: opParam, name: "x"}}, Int{&node{op: opParam, name: "y"}}
	p.line("uint plain_dot(uint x, uint y) { return %s; }\n", p.value(plainDot(x, y).node))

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
	p.line("kernel __attribute__((reqd_work_group_size(%d, 1, 1)))", k.GroupSize)
	p.line("void %s(\n\t%s) {", k.Name, strings.Join(arguments, ",\n\t"))
	for i, array := range k.arrays {
		p.arrays[array] = array.name + "_" + strconv.Itoa(i)
		p.line("\t%s %s %s[%d];", map[space]string{local: "local", private: "private"}[array.space], openCLTypes[array.kind], p.arrays[array], array.size)
	}
	p.countUses(k.body)
	p.block(k.body)
	return p.text.String()
}

func (p *openCLPrinter) line(format string, args ...any) {
	fmt.Fprintf(&p.text, strings.Repeat("\t", p.depth)+format+"\n", args...)
}

// countUses finds the expressions that deserve a name.
func (p *openCLPrinter) countUses(body []statement) {
	var use func(nodes ...*node)
	use = func(nodes ...*node) {
		for _, n := range nodes {
			if p.uses[n]++; p.uses[n] == 1 {
				use(n.args...)
			}
		}
	}
	for _, s := range body {
		switch s := s.(type) {
		case load:
			use(s.index)
		case store:
			use(s.index, s.value)
		case branch:
			use(s.condition)
			p.countUses(s.body)
		case loop:
			use(s.from, s.to)
			p.countUses(s.body)
		}
	}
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
		p.define(s.result, from+"["+p.value(s.index)+"]")
	case store:
		p.line("%s[%s] = %s;", p.arrays[s.to], p.value(s.index), p.value(s.value))
	case branch:
		p.line("if (%s) {", p.value(s.condition))
		p.block(s.body)
	case loop:
		from, to, i := p.value(s.from), p.value(s.to), p.name(s.counter)
		if s.unroll {
			p.line("#pragma unroll")
		}
		p.line("for (uint %s = %s; %s < %s; %s += %s) {", i, from, i, to, i, p.value(s.step))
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
		return fmt.Sprintf("SPEC%d", n.literal)
	case opParam:
		return n.name
	case opGroup:
		return "(uint)get_group_id(0)"
	case opThread:
		return "(uint)get_local_id(0)"
	case opElement:
		return fmt.Sprintf("%s.s%d", p.value(n.args[0]), n.literal)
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

func openCLConstant(n *node) string {
	switch {
	case n.kind == kindFloat:
		return strconv.FormatFloat(float64(math.Float32frombits(n.literal)), 'x', -1, 32) + "f"
	case n.literal > 4096:
		return fmt.Sprintf("%#xu", n.literal)
	}
	return fmt.Sprintf("%du", n.literal)
}
