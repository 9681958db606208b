package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// ordered maps a tame float's bits to a signed number in the same order, and back.
func ordered(bits ir.Int) ir.Int { return bits.Xor(bits.SignedShr(31).Shr(1)) }

// absent is below every value.
const absent = -1 << 31

// highestOf loads so many neighbours together, of which there are count from the first.
func highestOf(most int, count ir.Int, load func(i ir.Int) ir.Int) ir.Int {
	highest := ir.I(absent)
	for i := range most {
		highest = highest.SignedMax(load(ir.I(i).Min(count.Plus(-1))))
	}
	return highest
}

// rankAmong counts the values that are ahead of one, in an array that is padded to a
// multiple of eight. An equal is ahead if its place is sooner.
func rankAmong(k *ir.Kernel, values ir.Array[ir.Int], count, value, place ir.Int, placeOf func(i ir.Int) ir.Int) ir.Int {
	return sumOf(k, ir.I(0), count.OverUp(eight), ir.I(1), func(step ir.Int) ir.Int {
		ahead := ir.I(0)
		for j := range eight {
			other := step.Times(eight).Plus(j)
			sooner := placeOf(other).Sub(place).Shr(31)
			ahead = ahead.Add(oneIf(value.SignedLess(values.Get(other).Add(sooner))))
		}
		return ahead
	})
}

func peaks() *ir.Kernel {
	k := ir.New("Peaks", "finds the highest value in each PeakColumns columns, for Best.\nIt takes a thread for each of those, in every row.")
	values := k.Writes("Values", "")
	width, rows, peaksAt := k.Param("Width", ""), k.Param("Rows", ""), k.Param("Peaks", "in Values")
	each, thread := width.OverUp(kernel.PeakColumns), k.Group().Mul(k.Threads).Add(k.Thread())
	row, first := thread.Div(each), thread.Rem(each).Times(kernel.PeakColumns)
	k.If(row.Less(rows), func() {
		values.Set(peaksAt.Add(thread), highestOf(kernel.PeakColumns, width.Sub(first), func(i ir.Int) ir.Int {
			return ordered(values.Get(row.Mul(width).Add(first).Add(i)))
		}))
	})
	return k
}

// best narrows ranges of columns. The best values lie in as many ranges with the
// highest peaks, so it keeps those, cuts each in four, and goes on until a range is one column.
func best() *ir.Kernel {
	const ranges = 4 * ref.BestCount
	k := ir.New("Best", "writes the ref.BestCount highest values of each row, and then their columns.\nIt takes a work-group for each row, which must be at least that wide.")
	values, target := k.Reads("Values", ""), k.Writes("Target", "")
	width, peaksAt, out := k.Param("Width", ""), k.Param("Peaks", "in Values"), k.Param("Out", "in Target")
	levels := k.Param("Levels", "so many that BestCount·4^Levels columns cover a row")
	row, rowPeaks := k.Group().Mul(width), peaksAt.Add(k.Group().Mul(width.OverUp(kernel.PeakColumns)))

	kept := ir.Local[ir.Int](k, "kept", ir.I(ref.BestCount)) // where each range starts, the best first
	starts, highest := ir.Local[ir.Int](k, "starts", ir.I(ranges)), ir.Local[ir.Int](k, "highest", ir.I(ranges))
	k.Share(ir.I(ref.BestCount), func(i ir.Int) { kept.Set(i, i.ShlBy(levels.Times(2))) })
	k.Barrier()
	k.For(ir.I(0), levels, ir.I(1), func(level ir.Int) {
		size := ir.I(1).ShlBy(levels.Sub(level).Plus(-1).Times(2))
		k.Share(ir.I(ranges), func(i ir.Int) {
			start, peak := kept.Get(i.Over(4)).Add(i.Mod(4).Mul(size)), ir.NewVar(k, "peak", ir.I(absent))
			end := start.Add(size).Min(width)
			k.If(start.Less(width).And(size.Less(ir.I(kernel.PeakColumns))), func() {
				peak.Set(highestOf(kernel.PeakColumns/4, end.Sub(start), func(i ir.Int) ir.Int { return ordered(values.Get(row.Add(start).Add(i))) }))
			})
			k.If(start.Less(width).And(ir.I(kernel.PeakColumns-1).Less(size)), func() {
				const batch = 16
				last := end.OverUp(kernel.PeakColumns)
				k.For(start.Over(kernel.PeakColumns), last, ir.I(batch), func(first ir.Int) {
					peak.Set(peak.Get().SignedMax(highestOf(batch, last.Sub(first), func(i ir.Int) ir.Int { return values.Get(rowPeaks.Add(first).Add(i)) })))
				})
			})
			starts.Set(i, start)
			highest.Set(i, peak.Get())
		})
		k.Barrier()
		k.Share(ir.I(ranges), func(i ir.Int) {
			start := starts.Get(i)
			rank := rankAmong(k, highest, ir.I(ranges), highest.Get(i), start, starts.Get)
			k.If(rank.Less(ir.I(ref.BestCount)), func() { kept.Set(rank, start) })
		})
		k.Barrier()
	})
	k.Share(ir.I(ref.BestCount), func(i ir.Int) {
		at, column := out.Add(k.Group().Times(2*ref.BestCount)).Add(i), kept.Get(i)
		target.Set(at, values.Get(row.Add(column)))
		target.Set(at.Plus(ref.BestCount), column)
	})
	return k
}
