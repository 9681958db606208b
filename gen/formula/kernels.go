package formula

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// Kernel is a CPU kernel that writes a formula's value to each element of out.
type Kernel struct {
	Name     string
	Multiple int      // of which out's length is one
	Slices   []string // the arguments that it reads at the same index, which may include out
	Scalars  []string
	Formula  func(in []Value) Value // of the slices, and then the scalars
}

// Signature is the kernel's, in Go.
func (k Kernel) Signature() string {
	text := "(" + strings.Join(slices.Compact(append([]string{"out"}, k.Slices...)), ", ") + " []float32"
	if k.Scalars != nil {
		text += ", " + strings.Join(k.Scalars, ", ") + " float32"
	}
	return text + ")"
}

// Kernels each fill the field of their name in a tile.Kernels.
var Kernels = []Kernel{
	{"scale", ref.Lanes, []string{"x", "gain"}, []string{"scale"}, func(in []Value) Value { return Tame(Normed(in[0], in[2], in[1])) }},
	{"scaleAdd", ref.Lanes, []string{"x", "gain", "residual"}, []string{"scale"}, func(in []Value) Value { return Tame(Normed(in[0], in[3], in[1]).Add(in[2])) }},
	{"addScaled", ref.Lanes, []string{"out", "x"}, []string{"scale"}, func(in []Value) Value { return in[1].Mul(in[2]).Add(in[0]) }},
	{"addProduct", ref.Lanes, []string{"out", "x", "gain"}, nil, func(in []Value) Value { return in[1].Mul(in[2]).Add(in[0]) }},
	{"floorQuery", ref.Lanes, []string{"out"}, nil, func(in []Value) Value { return in[0].Flush(Float(ref.KeyFloor)) }},
	{"floorKey", ref.Lanes, []string{"out"}, nil, func(in []Value) Value { return Lift(in[0], ref.KeyFloor) }},
	{"correct", ref.Lanes, []string{"out", "values"}, []string{"decay", "strength"}, func(in []Value) Value { return Correction(in[1], in[0], in[2], in[3]) }},
	{"scaleQuery", ref.Lanes, []string{"out"}, []string{"scale"}, func(in []Value) Value { return Query(in[0], in[1]) }},
	{"softCap", tile.Rows, []string{"out"}, []string{"limit", "rate"}, func(in []Value) Value { return SoftCap(in[0], in[1], in[2]) }},
}

// GateKernel is ref.Gate with one activation.
func GateKernel(f ref.Activation) Kernel {
	return Kernel{"gate" + f.String(), ref.Lanes, []string{"x", "up", "residual"}, nil, func(in []Value) Value { return Gate(f, in[0], in[1], in[2]) }}
}
