package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// Every vector is padded with zeros to whole lanes, so no kernel has a ragged
// end. Ops keep the padding zero, and zeros change no sum.

func padded(width int) int { return ceilDiv(width, ref.Lanes) * ref.Lanes }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (m *machine) newTensor(rows, width int) (ref.Values, error) {
	// An odd number of cache lines keeps the rows out of each other's cache sets.
	stride := padded(width) + 16
	memory, err := m.arena.Allocate(4*int64(rows)*int64(stride), true)
	return ref.Values{Data: host.View[float32](memory), Width: width, Stride: stride}, err
}

// wholeRow is a row with its padding.
func wholeRow(v *ref.Values, r int) []float32 { return v.Data[r*v.Stride:][:padded(v.Width)] }

// paddedCopy pads a vector of weights. Nil stays nil.
func paddedCopy(vector []float32) []float32 {
	if vector == nil {
		return nil
	}
	out := host.Aligned[float32](padded(len(vector)))
	copy(out, vector)
	return out
}

// sized returns a scratch buffer cut to size, replacing it first if it is too
// small. It grows in steps, so that a steady load allocates nothing.
func sized[T byte | uint16 | float32](buffer *[]T, size int) []T {
	if len(*buffer) < size {
		*buffer = host.Aligned[T](size + size/2)
	}
	return (*buffer)[:size]
}

// resized is like sized for a list, whose entries may be anything.
func resized[T any](list []T, size int) []T { return slices.Grow(list[:0], size)[:size] }

// split cuts count things into even parts, and gives the bounds of one.
func split(count, parts, part int) (first, end int) {
	return count * part / parts, count * (part + 1) / parts
}
