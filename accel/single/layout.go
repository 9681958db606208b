package single

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

const (
	// largestBuffer keeps every offset within 32 bits, counted in bytes too.
	largestBuffer = 1 << 28
	// granule is what a driver is taken to round each buffer up to.
	granule = 64
)

// buffer is planned first, and allocated once the whole plan fits.
type buffer struct {
	words    int
	memory   driver.Memory
	contents [][]float32 // that it starts with: gains, biases, or the bits of grids
	handle   driver.Buffer
}

func (b *buffer) whole() driver.Range { return driver.Whole(b.handle) }

func (b *buffer) part(at, words int) driver.Range {
	return driver.Range{Buffer: b.handle, Offset: 4 * int64(at), Size: 4 * int64(words)}
}

// take adds room at the end, aligned for wide loads, and returns where it starts.
func (b *buffer) take(words int) int {
	at := roundUp(b.words, 4)
	b.words = at + words
	return at
}

// piece is the part of a matrix, a store or an output that lies in one buffer:
// count of its rows, slots or columns, from first.
type piece struct {
	*buffer
	at           int
	first, count int
}

// layout says where everything lies. No buffer is larger than a binding.
type layout struct {
	limits driver.Limits
	limit  int // on a buffer

	matrices map[*model.Matrix][]piece
	caches   map[*ref.Cache]*cache
	stores   map[*ref.Store][]piece
	programs map[*ref.Program]*program

	weights, cached, fixed []*buffer
	// Programs take turns, so they share these.
	scratch, uploads, outputs, candidates []*buffer
}

// Footprint is the device memory that programs need, padding included. It is an
// error if something cannot be cut small enough for one buffer.
func Footprint(programs []*ref.Program, limits driver.Limits) (ref.Footprint, error) {
	l, err := newLayout(programs, limits)
	if err != nil {
		return ref.Footprint{}, err
	}
	bytes := func(buffers ...[]*buffer) (total int64) {
		for _, b := range slices.Concat(buffers...) {
			total += 4 * int64(roundUp(b.words, granule))
		}
		return total
	}
	return ref.Footprint{Weights: bytes(l.weights), Cache: bytes(l.cached), Scratch: bytes(l.fixed, l.scratch, l.uploads, l.outputs, l.candidates)}, nil
}

func newLayout(programs []*ref.Program, limits driver.Limits) (*layout, error) {
	l := &layout{
		limits: limits, limit: int(min(limits.MaxAlloc/4, limits.MaxBinding/4, largestBuffer)) &^ 3,
		matrices: map[*model.Matrix][]piece{}, caches: map[*ref.Cache]*cache{},
		stores: map[*ref.Store][]piece{}, programs: map[*ref.Program]*program{},
	}
	for _, c := range ref.Caches(programs) {
		if err := l.addCache(c); err != nil {
			return nil, err
		}
	}
	for _, store := range ref.Stores(programs) {
		if err := l.fit(store.Width, "one hidden state", ""); err != nil {
			return nil, err
		}
		l.stores[store] = l.cut(&l.fixed, len(l.fixed), driver.Local, store.Slots, 1, store.Width)
	}
	for _, p := range programs {
		if err := l.addProgram(p); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *layout) buffers() []*buffer {
	return slices.Concat(l.weights, l.cached, l.fixed, l.scratch, l.uploads, l.outputs, l.candidates)
}

// fit refuses something that cannot be cut further and exceeds a buffer.
func (l *layout) fit(words int, what, cure string) error {
	if words <= l.limit {
		return nil
	}
	return fmt.Errorf("%s needs a buffer of %s, and the largest allowed is %s; %suse another --device, or a higher --device-limit",
		what, ref.Size(4*int64(words)), ref.Size(4*int64(l.limit)), cure)
}

func newBuffer(list *[]*buffer, memory driver.Memory, words int) *buffer {
	*list = append(*list, &buffer{words: words, memory: memory})
	return (*list)[len(*list)-1]
}

// cut places count things, which come in units of so many words, at the end of a
// list of buffers. It fills the last buffer first if that is at or after index from.
func (l *layout) cut(list *[]*buffer, from int, memory driver.Memory, count, unit, unitWords int) []piece {
	return l.cutAfter(nil, list, from, memory, count, unit, unitWords)
}

// cutAfter is cut, with grids at the start of each buffer that it adds.
func (l *layout) cutAfter(grids []uint32, list *[]*buffer, from int, memory driver.Memory, count, unit, unitWords int) (pieces []piece) {
	for first := 0; first < count; {
		if len(*list) == from || roundUp((*list)[len(*list)-1].words, 4)+unitWords > l.limit {
			if b := newBuffer(list, memory, len(grids)); len(grids) > 0 {
				b.contents = [][]float32{floatsOf(grids)}
			}
		}
		b := (*list)[len(*list)-1]
		units := min(over(count-first, unit), (l.limit-roundUp(b.words, 4))/unitWords)
		pieces = append(pieces, piece{b, b.take(units * unitWords), first, min(units*unit, count-first)})
		first += units * unit
	}
	return pieces
}

// addMatrices keeps an op's matrices in one buffer if they fit, so that one
// dispatch can take them all.
func (l *layout) addMatrices(op *ref.Multiply) error {
	from := len(l.weights)
	var formats []quant.Format
	for _, product := range op.Products {
		formats = append(formats, product.Matrix.Format)
	}
	for _, product := range op.Products {
		m := product.Matrix
		if l.matrices[m] != nil {
			continue
		}
		packing := kernel.PackingOf(m.Format)
		tile := packing.TileWords(m.Cols)
		own, grids := kernel.Grids(m.Format), kernel.Grids(formats...)
		if err := l.fit(len(own)+tile, fmt.Sprintf("a tile of %d rows of %s", kernel.Tile, m.Name), ""); err != nil {
			return err
		}
		if len(grids)+tile > l.limit {
			grids = own
		}
		if len(l.weights) > from && len(slices.Concat(l.weights[len(l.weights)-1].contents...)) < len(own) {
			from = len(l.weights)
		}
		l.matrices[m] = l.cutAfter(grids, &l.weights, from, driver.Local, m.Rows, kernel.Tile, tile)
	}
	return nil
}

// addVectors makes a buffer of vectors, or returns nil if they are all absent.
// It gives each one's offset, or None.
func (l *layout) addVectors(vectors ...[]float32) (b *buffer, offsets []int) {
	at := 0
	for _, vector := range vectors {
		if offsets = append(offsets, at); len(vector) == 0 {
			offsets[len(offsets)-1] = kernel.None
		}
		at += len(vector)
	}
	if at > 0 {
		b = newBuffer(&l.weights, driver.Local, at)
		b.contents = vectors
	}
	return b, offsets
}

// share makes the index-th buffer of a shared list at least so large.
func share(list *[]*buffer, index int, memory driver.Memory, words int) *buffer {
	if index == len(*list) {
		newBuffer(list, memory, 0)
	}
	b := (*list)[index]
	b.words = max(b.words, words)
	return b
}
