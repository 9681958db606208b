package ref

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
)

// Matrices lists, once each, the matrices that the programs multiply by.
// Embed reads its table a row at a time, so a table alone is not among them.
func Matrices(programs []*Program) (all []*model.Matrix) {
	for _, p := range programs {
		for _, op := range p.Ops {
			for _, matrix := range op.Needs().Matrices() {
				all = appendNew(all, matrix)
			}
		}
	}
	return all
}

// Caches lists the programs' caches, once each.
func Caches(programs []*Program) (all []*Cache) {
	for _, p := range programs {
		all = appendNew(all, p.Cache)
	}
	return all
}

// Stores lists the stores that the programs use, once each.
func Stores(programs []*Program) (all []*Store) {
	for _, p := range programs {
		for _, op := range p.Ops {
			all = appendNew(all, op.Needs().Store)
		}
	}
	return all
}

func appendNew[T any](list []*T, item *T) []*T {
	if item == nil || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Footprint is the memory that programs need, in bytes, before any padding.
type Footprint struct{ Weights, Cache, Scratch int64 }

// FootprintOf adds up the programs' memory, with their caches full.
func FootprintOf(programs []*Program) (f Footprint) {
	for _, matrix := range Matrices(programs) {
		f.Weights += matrix.Bytes()
	}
	for _, cache := range Caches(programs) {
		f.Cache += cache.Bytes()
	}
	for _, store := range Stores(programs) {
		f.Scratch += 4 * int64(store.Slots) * int64(store.Width)
	}
	var slots int64 // a row for each expert that a row uses, from each of its matrices
	for _, p := range programs {
		for _, op := range p.Ops {
			if needs := op.Needs(); needs.Experts != nil {
				width := 0
				for _, matrix := range needs.Experts {
					width += matrix.Rows / needs.Routing.Count
				}
				slots = max(slots, 4*int64(p.Capacity(p.Shapes[needs.Logits]))*int64(needs.Routing.Used*width))
			}
		}
		_, shapes := p.Buffers()
		for _, shape := range shapes {
			f.Scratch += 4 * int64(p.Capacity(shape)) * int64(shape.Width)
		}
	}
	f.Scratch += slots
	return f
}

// BytesRead is how much of their weights the programs read in a pass of so many rows. Of a mixture that is
// an estimate: in Granite, n tokens of one text wake as many experts as n^0.7 would that chose at random.
func BytesRead(programs []*Program, rows int) (bytes int64) {
	counted := map[*model.Matrix]bool{}
	for _, p := range programs {
		for _, op := range p.Ops {
			needs := op.Needs()
			for _, matrix := range needs.Matrices() {
				size := matrix.Bytes()
				if slices.Contains(needs.Experts, matrix) {
					asleep := math.Pow(1-float64(needs.Routing.Used)/float64(needs.Routing.Count), math.Pow(float64(rows), 0.7))
					size = int64(math.Round(float64(size) * (1 - asleep)))
				}
				if !counted[matrix] {
					bytes, counted[matrix] = bytes+size, true
				}
			}
		}
	}
	return bytes
}

// Describe is the memory plan of a workload that lies wholly on one device.
func (w Workload) Describe(device string) string {
	var text strings.Builder
	line := func(role string, caches []*Cache, f Footprint) {
		fmt.Fprintf(&text, "%s on %s: weights %s, scratch %s", role, device, Size(f.Weights), Size(f.Scratch))
		for _, cache := range caches {
			fmt.Fprintf(&text, ", cache up to %s for %s", Size(cache.Bytes()), cache.Capacity())
		}
		text.WriteByte('\n')
	}
	target, all := FootprintOf(w.Target), FootprintOf(w.Programs())
	line("target", Caches(w.Target), target)
	if len(w.Draft) > 0 {
		line("draft", Caches(w.Programs())[len(Caches(w.Target)):], Footprint{Weights: all.Weights - target.Weights, Scratch: all.Scratch - target.Scratch})
	}
	return text.String()
}

// Size spells a number of bytes for a person.
func Size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
}
