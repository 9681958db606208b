package single

import (
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
)

const mostRivals = 4

func (j *job) rivals(info driver.Info, count int) []Tiling {
	if j.experts == nil {
		return Rivals(info, j.form, j.cols(), count, j.norm != nil)
	}
	// Tiles as wide as the seating allows read each expert once, and those for twice its likely rows pad less.
	align, likely := alignment(j.experts, info.Kind, count), BatchSizes[sizeOf(over(2*count*j.experts.Used, j.experts.Count))]
	var all []Tiling
	for _, rows := range []int{max(align, likely), align, max(likely, 2)} {
		for _, t := range Rivals(info, j.form, j.cols(), min(rows, count), false) {
			if t.Seated = true; t.Tokens <= align && !slices.Contains(all, t) {
				all = append(all, t)
			}
		}
	}
	return all[:min(len(all), mostRivals)]
}

// Rivals lists the tilings that may be fastest for a product and a size of batch,
// the likeliest first. Each costs a compilation on a first run, so they are few.
//
// With few rows, memory is the limit: a lane for each span puts a whole matrix's
// loads in flight at once, which a large GPU needs and a small one does not.
// With many, each thread takes several rows, to load less for each product.
func Rivals(info driver.Info, form kernel.Form, cols, count int, afterNorm bool) (all []Tiling) {
	if info.Kind == driver.Software {
		return nil
	}
	spans, matrixUnit := spansOf(cols), info.Limits.Matrix && form != kernel.Shorts
	// lanes shares the spans evenly among the fewest rounds.
	lanes := func(most int) int { return over(spans, over(spans, most)) }
	add := func(t Tiling) {
		if t.fits(info.Limits, cols) && !slices.Contains(all, t) && (!t.Matrix || matrixUnit) && (!t.Normed || afterNorm) {
			all = append(all, t)
		}
	}
	dot := func(threads, rowsEach, lanes, tokens, unroll int) Tiling {
		threads = max(threads, roundUp(over(kernel.GroupSize, lanes), kernel.Tile))
		return Tiling{Threads: threads * lanes, Lanes: lanes, Rows: threads * rowsEach, Tokens: tokens, Unroll: unroll}
	}
	matrix := func(subgroups, rowsEach, lanes, tokens, unroll int) Tiling {
		return Tiling{Matrix: true, Threads: 32 * subgroups * lanes, Lanes: lanes, Rows: subgroups * rowsEach, Tokens: tokens, Unroll: unroll}
	}
	tall := dot(16, 4, lanes(4), 8, 1)
	if matrixUnit { // NVIDIA's compiler spills without this, and AMD's needs twice the registers with it
		tall.Unroll = 2
	}
	switch {
	case count == 1:
		normed := dot(32, 1, lanes(16), 1, 8)
		normed.Normed = true
		add(normed)
		add(dot(8, 1, lanes(40), 1, 8))
		add(dot(32, 1, lanes(4), 1, 8))
		add(matrix(1, 16, lanes(20), 8, 8))
	case count <= 8:
		add(matrix(1, 16, lanes(20), 8, 8))
		add(matrix(1, 16, lanes(5), 8, 8))
		add(dot(8, over(count, 4), lanes(20), count, 8/over(count, 4)))
		if !matrixUnit {
			add(dot(16, 2, lanes(4), count, 2))
		}
	case count <= decodingRows:
		add(matrix(1, 16, lanes(10), 16, 2))
		add(matrix(1, 16, lanes(5), 16, 4))
		add(dot(8, 2, lanes(20), 8, 4))
		add(tall)
	default:
		add(matrix(2, 32, lanes(2), 32, 2))
		add(matrix(4, 16, 1, 32, 8))
		add(tall)
		if !matrixUnit {
			add(dot(32, 4, lanes(2), 16, 1))
		}
	}
	return all
}
