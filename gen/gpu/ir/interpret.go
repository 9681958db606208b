package ir

import (
	"fmt"
	"math"
	"slices"
)

// Dispatch is what Interpret runs a kernel on.
type Dispatch struct {
	Specials, Params []uint32
	Buffers          [][]uint32
	Groups           int
}

// Interpret runs the kernel on the host, which can try a kernel that no driver
// at hand compiles. A work-group's threads take each statement together, so it
// cannot show a missing barrier. It refuses an index out of bounds, and a barrier or
// a MatrixDot that only some threads reach. Arrays start out holding NaNs.
func (k *Kernel) Interpret(d Dispatch) (err error) {
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case interpreterFault:
			err = fmt.Errorf("%s%v: %s", k.Name, d.Specials, string(fault))
		default:
			panic(fault)
		}
	}()
	in := &interpreter{Dispatch: d, threads: int(d.Specials[0]), arrays: map[*memory][]uint32{}}
	for i := range in.threads {
		in.active = append(in.active, i)
	}
	for in.group = range d.Groups {
		clear(in.arrays)
		in.block(k.body)
	}
	return nil
}

type interpreterFault string

// byThread holds a value for each thread, or one for all. A vector has a run of the first kind for each element.
type byThread []uint32

func (v byThread) of(thread int) uint32 { return v[min(thread, len(v)-1)] }

type interpreter struct {
	Dispatch
	threads, group int
	active         []int
	known          scopes[byThread]
	arrays         map[*memory][]uint32
}

func (in *interpreter) block(body []statement) {
	in.known.within(func() {
		for _, s := range body {
			in.statement(s)
		}
	})
}

// where runs body on the active threads that meet a condition, and reports whether there were any.
func (in *interpreter) where(holds func(thread int) bool, body []statement) bool {
	before := in.active
	defer func() { in.active = before }()
	if in.active = slices.DeleteFunc(slices.Clone(before), func(t int) bool { return !holds(t) }); len(in.active) > 0 {
		in.block(body)
	}
	return len(in.active) > 0
}

func (in *interpreter) statement(s statement) {
	switch s := s.(type) {
	case load:
		index, offset, words := in.value(s.index), byThread{0}, s.result.kind.words()
		if s.offset != nil {
			offset = in.value(s.offset)
		}
		result := in.known.keep(s.result, make([]uint32, in.threads*int(words)))
		for _, t := range in.active {
			for w := range words {
				result[int(w)*in.threads+t] = *in.word(s.from, t, (uint64(index.of(t))+uint64(offset.of(t)))*uint64(words)+uint64(w))
			}
		}
	case store:
		index, value := in.value(s.index), in.value(s.value)
		for _, t := range in.active {
			*in.word(s.to, t, uint64(index.of(t))) = value.of(t)
		}
	case branch:
		condition := in.value(s.condition)
		in.where(func(t int) bool { return condition.of(t) != 0 }, s.body)
	case loop:
		counter, to, step := in.known.keep(s.counter, slices.Clone(in.value(s.from))), in.value(s.to), in.value(s.step)[0]
		for in.where(func(t int) bool { return counter.of(t) < to.of(t) }, s.body) {
			for t := range counter {
				counter[t] += step
			}
		}
	case barrier:
		if len(in.active) < in.threads {
			panic(interpreterFault("only some threads reach a barrier"))
		}
	}
}

func (in *interpreter) word(m *memory, thread int, index uint64) *uint32 {
	words := in.arrays[m]
	switch {
	case m.space == global:
		words = in.Buffers[m.binding]
	case words == nil:
		words = slices.Repeat([]uint32{math.MaxUint32 - 1}, int(in.value(m.size)[0])*map[space]int{local: 1, private: in.threads}[m.space])
		in.arrays[m] = words
	}
	if size := len(words) / in.threads; m.space == private {
		words = words[thread*size:][:size]
	}
	if index >= uint64(len(words)) {
		panic(interpreterFault(fmt.Sprintf("thread %d of group %d reaches word %d of %s, which has %d", thread, in.group, index, m.name, len(words))))
	}
	return &words[index]
}

func (in *interpreter) value(n *node) byThread {
	if n.op == opConstant {
		return byThread{n.literal}
	}
	if known, ok := in.known.find(n); ok {
		return known
	}
	var args [6]byThread
	threads := 1
	for i, arg := range n.args {
		args[i] = in.value(arg)
		threads = max(threads, len(args[i]))
	}
	switch n.op {
	case opElement:
		return args[0][int(n.literal)*in.threads:][:in.threads]
	case opThread:
		threads = in.threads
	case opMatrixDot:
		return in.known.keep(n, in.matrixDot(args))
	}
	result := make(byThread, threads)
	for t := range result {
		var x [3]uint32
		for i := range n.args {
			x[i] = args[i].of(t)
		}
		result[t] = in.compute(n, t, x[0], x[1], x[2])
	}
	return in.known.keep(n, result)
}

func (in *interpreter) matrixDot(args [6]byThread) []uint32 {
	present := map[int]int{}
	dots := make([]uint32, 4*in.threads)
	for _, t := range in.active {
		first, g, c := t/Subgroup*Subgroup, t%Subgroup/4, t%4
		present[first]++
		for i := range 4 {
			for word := range 8 {
				left, right := args[word/4*2+i/2].of(first+4*g+word%4), args[4+word/4].of(first+4*(2*c+i%2)+word%4)
				dots[i*in.threads+t] += dot(left, right)
			}
		}
	}
	for _, threads := range present {
		if threads < Subgroup {
			panic(interpreterFault("only some of a subgroup reach a MatrixDot"))
		}
	}
	return dots
}

func dot(a, b uint32) (sum uint32) {
	for at := 0; at < 32; at += 8 {
		sum += uint32(int32(int8(a>>at)) * int32(int8(b>>at)))
	}
	return sum
}
