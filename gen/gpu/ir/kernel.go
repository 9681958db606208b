package ir

import (
	"fmt"
	"strings"
)

// Kernel is what one thread of a work-group does. Its methods append statements.
type Kernel struct {
	Name, Doc string
	Threads   Int // in a work-group; the first Special

	Buffers  []Buffer
	Specials []Field // fixed when the kernel is compiled
	Params   []Field // given with each dispatch, after the number of its first group

	arrays []*memory
	params []*node
	body   []statement
}

// Field describes a parameter, for the launch function.
type Field struct {
	Name, Doc string
	Count     int // of an array, or zero
}

type space int

const (
	global space = iota
	local
	private
)

type memory struct {
	space   space
	name    string
	kind    kind
	size    *node // of an array
	binding int   // of a buffer
}

type (
	statement any

	load struct {
		result *node
		from   *memory
		index  *node // in units of the result's size
		offset *node // added to that, or nil
	}
	store struct {
		to           *memory
		index, value *node
	}
	branch struct {
		condition *node
		body      []statement
	}
	loop struct {
		counter, from, to, step *node
		unroll                  bool
		body                    []statement
	}
	barrier struct{}
)

// New starts a kernel. Its first parameter is added to each group's number, so
// that one launch can be cut into several dispatches.
func New(name, doc string) *Kernel {
	k := &Kernel{Name: name, Doc: doc}
	k.Threads = k.Special("Threads", "in a work-group")
	k.param("FirstGroup")
	return k
}

// Group is the work-group's number in the launch.
func (k *Kernel) Group() Int { return Int{k.params[0]}.Add(Int{apply(opGroup, kindInt)}) }

// Thread is the thread's number in its work-group.
func (k *Kernel) Thread() Int { return Int{apply(opThread, kindInt)} }

func (k *Kernel) param(name string) Int {
	n := &node{op: opParam, kind: kindInt, literal: uint32(len(k.params)), name: name}
	k.params = append(k.params, n)
	return Int{n}
}

// Param declares a parameter.
func (k *Kernel) Param(name, doc string) Int {
	k.Params = append(k.Params, Field{Name: name, Doc: doc})
	return k.param(name)
}

// ParamArray declares several parameters under one name.
func (k *Kernel) ParamArray(name string, count int, doc string) (all []Int) {
	k.Params = append(k.Params, Field{name, doc, count})
	for i := range count {
		all = append(all, k.param(name+string(rune('0'+i))))
	}
	return all
}

// Special declares a constant that is given when the kernel is compiled.
func (k *Kernel) Special(name, doc string) Int {
	k.Specials = append(k.Specials, Field{Name: name, Doc: doc})
	return Int{&node{op: opSpecial, kind: kindInt, literal: uint32(len(k.Specials) - 1)}}
}

// ParamCount is the number of words of parameters.
func (k *Kernel) ParamCount() int { return len(k.params) }

// LocalWords is the memory that a work-group shares, as a formula in Go over
// the Specials, whose names get a prefix.
func (k *Kernel) LocalWords(prefix string) string {
	terms := []string{"0"}
	for _, array := range k.arrays {
		if array.space == local {
			terms = append(terms, formula(array.size, func(special uint32) string { return prefix + k.Specials[special].Name }))
		}
	}
	return strings.Join(terms[min(1, len(terms)-1):], " + ")
}

// formula prints arithmetic on Specials and constants, which C and Go spell alike.
func formula(n *node, special func(index uint32) string) string {
	switch n.op {
	case opConstant:
		return fmt.Sprint(int32(n.literal))
	case opSpecial:
		return special(n.literal)
	}
	return fmt.Sprintf(n.op.openCL, formula(n.args[0], special), formula(n.args[1], special))
}

func (k *Kernel) add(s statement) { k.body = append(k.body, s) }

// nested collects the statements that describe appends.
func (k *Kernel) nested(describe func()) (body []statement) {
	outer := k.body
	k.body = nil
	describe()
	body, k.body = k.body, outer
	return body
}

// If runs then where the condition holds.
func (k *Kernel) If(condition Bool, then func()) { k.add(branch{condition.node, k.nested(then)}) }

// For runs body for from, from+step and so on, while that is below to. All threads have the same step.
func (k *Kernel) For(from, to, step Int, body func(i Int)) { k.loop(from, to, step, false, body) }

// Share runs body for each number below count, dealt out among the work-group.
func (k *Kernel) Share(count Int, body func(i Int)) { k.For(k.Thread(), count, k.Threads, body) }

// Unrolled runs body count times, and asks the compiler to unroll it.
func (k *Kernel) Unrolled(count Int, body func(i Int)) { k.loop(I(0), count, I(1), true, body) }

func (k *Kernel) loop(from, to, step Int, unroll bool, body func(i Int)) {
	counter := apply(opDefined, kindInt)
	k.add(loop{counter, from.node, to.node, step.node, unroll, k.nested(func() { body(Int{counter}) })})
}

// Barrier waits for all of the work-group, which then sees its local arrays alike.
func (k *Kernel) Barrier() { k.add(barrier{}) }

func (k *Kernel) load(from *memory, result kind, index Int) *node {
	n := apply(opDefined, result)
	k.add(load{n, from, index.node, nil})
	return n
}

func (k *Kernel) loadAt(from *memory, result kind, base, offset Int) Int {
	n := apply(opDefined, result)
	k.add(load{n, from, base.node, offset.node})
	return Int{n}
}

// Array is memory that holds numbers of one type.
type Array[T Number] struct {
	k *Kernel
	*memory
}

// Local declares an array that the work-group shares. The size of an array is
// arithmetic on Specials and constants.
func Local[T Number](k *Kernel, name string, size Int) Array[T] {
	return declare[T](k, local, name, size)
}

// Private declares an array of the thread's own. It stays in registers if every
// index is known once the loops are unrolled.
func Private[T Number](k *Kernel, name string, size Int) Array[T] {
	return declare[T](k, private, name, size)
}

func declare[T Number](k *Kernel, where space, name string, size Int) Array[T] {
	m := &memory{space: where, name: name, kind: kindInt, size: size.node}
	if _, ok := any(T{}).(Float); ok {
		m.kind = kindFloat
	}
	k.arrays = append(k.arrays, m)
	return Array[T]{k, m}
}

// Get reads an element now.
func (a Array[T]) Get(index Int) T { return T(wrapped{a.k.load(a.memory, a.kind, index)}) }

// Set writes an element.
func (a Array[T]) Set(index Int, value T) { a.k.add(store{a.memory, index.node, wrapped(value).node}) }

// Var is a variable of the thread's own.
type Var[T Number] struct{ array Array[T] }

// NewVar declares a variable, and sets it.
func NewVar[T Number](k *Kernel, name string, value T) Var[T] {
	v := Var[T]{Private[T](k, name, I(1))}
	v.Set(value)
	return v
}

func (v Var[T]) Get() T      { return v.array.Get(I(0)) }
func (v Var[T]) Set(value T) { v.array.Set(I(0), value) }

// Buffer is device memory, indexed by words.
type Buffer struct {
	Array[Int]
	Field
	Written bool
}

// Reads declares a buffer that the kernel does not write.
func (k *Kernel) Reads(name, doc string) Buffer { return k.buffer(name, doc, false) }

// Writes declares a buffer that the kernel writes, and may read.
func (k *Kernel) Writes(name, doc string) Buffer { return k.buffer(name, doc, true) }

func (k *Kernel) buffer(name, doc string, written bool) Buffer {
	m := &memory{space: global, name: name, kind: kindInt, binding: len(k.Buffers)}
	k.Buffers = append(k.Buffers, Buffer{Array[Int]{k, m}, Field{Name: name, Doc: doc}, written})
	return k.Buffers[m.binding]
}

func (b Buffer) Float(index Int) Float           { return b.Get(index).AsFloat() }
func (b Buffer) SetFloat(index Int, value Float) { b.Set(index, value.Bits()) }

// Words reads 1, 2, 4 or a multiple of 4 words by the widest loads, at base plus
// offset, which are both multiples of their width. An offset that is known once
// the loops are unrolled costs no arithmetic.
func (b Buffer) Words(base, offset Int, count int) (words []Int) {
	if count == 1 {
		return []Int{b.k.loadAt(b.memory, kindInt, base, offset)}
	}
	width, vector := 4, kindQuad
	if count == 2 {
		width, vector = 2, kindPair
	}
	for i := range count / width {
		loaded := b.k.loadAt(b.memory, vector, base.Over(width), offset.Over(width).Plus(i)).node
		for e := range width {
			words = append(words, element(loaded, e))
		}
	}
	return words
}

// scopes remembers what a printer has worked out, for as long as the statements
// that did so are sure to have run.
type scopes[T any] []map[*node]T

func (s scopes[T]) find(n *node) (found T, ok bool) {
	for _, scope := range s {
		if found, ok = scope[n]; ok {
			break
		}
	}
	return found, ok
}

func (s scopes[T]) keep(n *node, value T) T {
	s[len(s)-1][n] = value
	return value
}

func (s *scopes[T]) within(f func()) {
	*s = append(*s, map[*node]T{})
	f()
	*s = (*s)[:len(*s)-1]
}
