package cpu

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// multiplication is a compiled Multiply. Its tokens go in even groups, each as
// large as a kernel can take.
type multiplication struct {
	*pass
	x       *ref.Values
	forms   forms
	results []result

	tokens tokens
	groups int

	lead   int             // of a single group's prefetching, in bytes
	tuners []tuner         // by the number of tokens; shared by the products of a format
	times  []time.Duration // likewise: of this product's latest run that was no trial
}

// result is one of a Multiply's products.
type result struct {
	product
	limit      float32 // of a soft cap, or zero
	onlyOutput bool    // so the batch's stripes apply

	stripes []int32 // the tiles wanted in this batch, or nil for all
	wanted  int
}

func (s *pass) multiply(op *ref.Multiply) func() {
	m := &multiplication{pass: s, x: &s.tensors[op.X]}
	for _, p := range op.Products {
		compiled := result{product: s.product(p.Linear, &m.forms, &s.tensors[p.Out]), limit: p.Cap, onlyOutput: !s.isOperand[p.Out]}
		if p.Residual != ref.None {
			compiled.residual = &s.tensors[p.Residual]
		}
		m.results = append(m.results, compiled)
	}
	first := m.results[0]
	most := len(first.kernels)
	for _, r := range m.results {
		most = min(most, len(r.kernels))
	}
	if s.tuners[first.Format] == nil {
		s.tuners[first.Format] = make([]tuner, len(first.kernels))
	}
	m.tuners, m.times = s.tuners[first.Format], make([]time.Duration, len(first.kernels))

	prepare, tiles := m.prepare, m.tiles
	return func() {
		if m.tokens.count = s.count(op.X); m.tokens.count > 0 {
			m.groups = ceilDiv(m.tokens.count, most)
			m.forms.place(&s.operands, m.tokens.count)
			s.pool.run(m.groups*m.chunks(), prepare)
			m.runTiles(tiles)
		}
	}
}

// runTiles shares out the tiles. With a single group, it takes part in the choice of a lead.
func (m *multiplication) runTiles(task func(w *worker, first, end int)) {
	tiles, most := m.planTiles()
	if m.groups > 1 {
		m.pool.runRanges(tiles, most, task)
		return
	}
	t := &m.tuners[m.tokens.count-1]
	m.lead = t.lead()
	start := time.Now()
	m.pool.runRanges(tiles, most, task)
	t.observe(time.Since(start), &m.times[m.tokens.count-1])
}

// chunks is the number of ranges of columns in which a group is prepared.
func (m *multiplication) chunks() int {
	return max(min(m.tokens.count/m.groups*m.x.Width/grain, ceilDiv(m.pool.threads(), m.groups)), 1)
}

func (m *multiplication) prepare(_ *worker, item int) {
	chunks := m.chunks()
	group := m.tokens.group(item/chunks, m.groups)
	for token := group.first; token < group.first+group.count; token++ {
		m.forms.write(wholeRow(m.x, token), token, group, item%chunks, chunks)
	}
}

// planTiles returns the number of tiles in all the results, and the most that a thread should take at a time.
func (m *multiplication) planTiles() (tiles, most int) {
	largest := 0
	for i := range m.results {
		p := &m.results[i]
		p.stripes, p.wanted = nil, p.tiles
		if p.onlyOutput && m.batch.Stripes != nil {
			p.stripes = m.batch.Stripes
			p.wanted, _ = slices.BinarySearch(p.stripes, int32(p.tiles))
		}
		tiles, largest = tiles+p.wanted, max(largest, p.tileBytes)
	}
	return tiles, max(itemBytes/largest, 1)
}

// tiles does a range of the tiles, which are counted through all the results.
func (m *multiplication) tiles(w *worker, first, end int) {
	for i := range m.results {
		p := &m.results[i]
		if from, to := max(first, 0), min(end, p.wanted); from < to {
			m.runWanted(w, p, from, to)
		}
		first, end = first-p.wanted, end-p.wanted
	}
}

func (m *multiplication) runWanted(w *worker, p *result, first, end int) {
	if p.stripes == nil {
		m.run(w, p, first, end-first, end)
		return
	}
	for i := first; i < end; { // a stripe is a tile
		count := 1
		for i+count < end && p.stripes[i+count] == p.stripes[i]+int32(count) {
			count++
		}
		m.run(w, p, int(p.stripes[i]), count, int(p.stripes[min(i+count, p.wanted-1)]))
		i += count
	}
}

// run multiplies count tiles by every group. It prefetches on the guess that
// this thread goes on to the tile next.
func (m *multiplication) run(w *worker, p *result, first, count, next int) {
	ahead := p.address(next)
	if m.groups == 1 && next == first+count {
		ahead = p.address(first) + uintptr(m.lead)
	}
	p.multiply(w, first, count, first*tile.Rows, m.tokens, m.groups, ahead)
	if p.limit != 0 {
		rate := ref.CapRate(p.limit)
		for token := range m.tokens.count {
			m.kernels.SoftCap(wholeRow(p.out, token)[first*tile.Rows:][:count*tile.Rows], p.limit, rate)
		}
	}
}
