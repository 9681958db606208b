package cpu

import (
	"slices"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// itemBytes bounds the weights in one item of work. Every group of tokens passes over
// them while they are in the cache, and a longer run keeps memory streaming.
const itemBytes = 192 << 10

// multiplication is a compiled Multiply. Its tokens go in even groups, each as
// large as a kernel can take.
type multiplication struct {
	*pass
	x        *ref.Values
	forms    []form
	products []product

	tokens, groups int

	lead   int             // of a single group's prefetching, in bytes
	tuners []tuner         // by the number of tokens; shared by the products of a format
	times  []time.Duration // likewise: of this product's latest run that was no trial
}

// form is the operand as some of the matrices need it.
type form struct {
	tile.Operand
	steps   int
	prepare func(dst []byte, x []float32, token, tokens int, sumFactor int32)
	data    []byte
}

// group returns the operand of the group that starts at a token.
func (f *form) group(token int) []byte { return f.data[token*f.steps*f.StepBytes():] }

type product struct {
	*matrix
	form          int
	out, residual *ref.Values
	bias          []float32
	limit         float32 // of a soft cap, or zero
	onlyOutput    bool    // so the batch's stripes apply

	stripes            []int32 // the tiles wanted in this batch, or nil for all
	wanted             int
	items, tilesInItem int
}

func (s *pass) multiply(op *ref.Multiply) func() {
	m := &multiplication{pass: s, x: &s.tensors[op.X]}
	for _, p := range op.Products {
		x := s.matrices[p.Matrix]
		index := slices.IndexFunc(m.forms, func(f form) bool { return f.Operand == x.layout.Operand })
		if index < 0 {
			index = len(m.forms)
			m.forms = append(m.forms, form{Operand: x.layout.Operand, steps: x.steps, prepare: s.kernels.Prepare[x.layout.Columns]})
		}
		compiled := product{matrix: x, form: index, out: &s.tensors[p.Out], bias: paddedCopy(p.Bias), limit: p.Cap, onlyOutput: !s.isOperand[p.Out]}
		if p.Residual != ref.None {
			compiled.residual = &s.tensors[p.Residual]
		}
		m.products = append(m.products, compiled)
	}
	first := m.products[0]
	if s.tuners[first.Format] == nil {
		s.tuners[first.Format] = make([]tuner, len(first.kernels))
	}
	m.tuners, m.times = s.tuners[first.Format], make([]time.Duration, len(first.kernels))

	prepare, tiles := m.prepare, m.tiles
	return func() {
		if m.tokens = s.count(op.X); m.tokens > 0 {
			m.groups = ceilDiv(m.tokens, len(first.kernels))
			m.placeForms()
			s.pool.run(m.groups*m.chunks(), prepare)
			m.runItems(tiles)
		}
	}
}

// runItems shares out the tiles. With a single group, it takes part in the choice of a lead.
func (m *multiplication) runItems(task func(w *worker, item int)) {
	if m.groups > 1 {
		m.pool.run(m.planItems(), task)
		return
	}
	t := &m.tuners[m.tokens-1]
	if m.lead = farLead; t.near() {
		m.lead = nearLead
	}
	start := time.Now()
	m.pool.run(m.planItems(), task)
	t.observe(time.Since(start), &m.times[m.tokens-1])
}

func (m *multiplication) placeForms() {
	size := func(f *form) int { return padded(m.tokens * f.steps * f.StepBytes()) }
	total := 0
	for i := range m.forms {
		total += size(&m.forms[i])
	}
	space := sized(&m.operands, total)
	for i := range m.forms {
		f := &m.forms[i]
		f.data, space = space[:size(f)], space[size(f):]
	}
}

// chunks is the number of ranges of columns in which a group is prepared.
func (m *multiplication) chunks() int {
	return max(min(m.tokens/m.groups*m.x.Width/grain, ceilDiv(m.pool.threads(), m.groups)), 1)
}

func (m *multiplication) prepare(_ *worker, item int) {
	chunks := m.chunks()
	first, end := split(m.tokens, m.groups, item/chunks)
	for i := range m.forms {
		f := &m.forms[i]
		from, to := split(f.steps, chunks, item%chunks)
		for token := first; token < end && from < to; token++ {
			x := wholeRow(m.x, token)[from*f.Columns : to*f.Columns]
			f.prepare(f.group(first)[from*(end-first)*f.StepBytes():], x, token-first, end-first, f.SumFactor)
		}
	}
}

func (m *multiplication) planItems() (items int) {
	for i := range m.products {
		p := &m.products[i]
		p.stripes, p.wanted = nil, p.tiles
		if p.onlyOutput && m.batch.Stripes != nil {
			p.stripes = m.batch.Stripes
			p.wanted, _ = slices.BinarySearch(p.stripes, int32(p.tiles))
		}
		p.tilesInItem = max(min(itemBytes/p.tileBytes, p.tiles/(4*m.pool.threads())), 1)
		p.items = ceilDiv(p.wanted, p.tilesInItem)
		items += p.items
	}
	return items
}

func (m *multiplication) tiles(w *worker, item int) {
	p := &m.products[0]
	for i := 1; item >= p.items; i++ {
		item, p = item-p.items, &m.products[i]
	}
	first, end := item*p.tilesInItem, min((item+1)*p.tilesInItem, p.wanted)
	if p.stripes == nil {
		m.run(w, p, first, end-first, end)
		return
	}
	for i := first; i < end; i++ { // a stripe is a tile
		m.run(w, p, int(p.stripes[i]), 1, int(p.stripes[min(i+1, p.wanted-1)]))
	}
}

// run multiplies count tiles by every group. It prefetches on the guess that
// this thread goes on to the tile next.
func (m *multiplication) run(w *worker, p *product, first, count, next int) {
	f, work := &m.forms[p.form], &w.product
	work.Weights, work.Tiles, work.Steps = &p.data[first*p.tileBytes], count, p.steps
	work.Stride, work.Bias, work.Residual = 4*p.out.Stride, nil, nil
	if p.bias != nil {
		work.Bias = &p.bias[first*tile.Rows]
	}

	// Each group fetches its part of the next item, which keeps memory busy
	// while the later groups work from the cache.
	work.AheadStep = ceilDiv(p.layout.Bytes, f.Pieces*m.groups)
	work.Ahead = uintptr(unsafe.Pointer(&p.data[0])) + uintptr(next*p.tileBytes)
	if m.groups == 1 && next == first+count {
		work.Ahead = uintptr(unsafe.Pointer(work.Weights)) + uintptr(m.lead)
	}
	for group := range m.groups {
		token, end := split(m.tokens, m.groups, group)
		at := token*p.out.Stride + first*tile.Rows
		work.Operand, work.Out = &f.group(token)[0], &p.out.Data[at]
		if p.residual != nil {
			work.Residual = &p.residual.Data[at]
		}
		p.kernels[end-token-1](work)
		work.Ahead += uintptr(count * p.tileBytes / m.groups)
	}
	if p.limit != 0 {
		rate := ref.CapRate(p.limit)
		for token := range m.tokens {
			m.kernels.SoftCap(wholeRow(p.out, token)[first*tile.Rows:][:count*tile.Rows], p.limit, rate)
		}
	}
}
