package single

import (
	"fmt"
	"slices"
	"sort"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/ref"
)

const (
	// longestPath is the mean length of path that there is always room for, even
	// in a program of fewer rows.
	longestPath = 256
	// mostPartials bounds attention's scratch, unless one row needs more.
	mostPartials = 8 << 20
)

// program is a ref.Program with its memory laid out.
//
// A batch is cut into slabs of rows, and each op runs on every slab before the
// next op starts. A slab has a scratch buffer, which holds all of its tensors,
// and an upload buffer. There is one slab unless the device's buffers are small.
type program struct {
	*ref.Program
	cache *cache
	steps []step

	outputs    [][]piece              // by Output op, cut by columns
	direct     map[ref.Tensor][]piece // outputs that Multiply writes itself
	candidates *buffer                // for the rows whose best values are sought; nil if the program gives them whole
	ropes      []rotary

	wantedWords int // of the bits that say which tiles of the direct outputs are wanted
	rowWork     int // multiply-adds of one row with the matrices
	bufferOf    []int
	shapes      []ref.Shape // by buffer; none for those that need no scratch
	slabRows    int
	scratch     scratch

	recordings []*recording // the least recently used first
	course     course       // of the batch being run
	results    []ref.Values
	columns    []int32 // of the best values
}

// step is an op with what it needs on the device.
type step struct {
	op      ref.Op
	forms   [kernel.Forms]bool // in which it leaves its result, or for a Multiply its own operand, ready
	vectors *buffer
	offsets []int // in vectors
	index   int   // into outputs or ropes
	jobs    []job
}

// scratch says where things lie in a slab's scratch buffer, after its header.
type scratch struct {
	tensors                []int // by buffer
	operands               [kernel.Forms]int
	seating                int
	heads                  int // the records of a delta net's
	partials, partialWords int
	words, uploadWords     int
}

func (l *layout) addProgram(source *ref.Program) error {
	p := &program{Program: source, cache: l.caches[source.Cache]}
	l.programs[source] = p
	if err := l.addOutputs(p); err != nil {
		return err
	}
	l.addBest(p)
	var shapes []ref.Shape
	p.bufferOf, shapes = p.Buffers()
	if err := l.addSteps(p); err != nil {
		return err
	}
	p.fuse()

	p.shapes = make([]ref.Shape, len(shapes))
	for t, buffer := range p.bufferOf {
		if buffer >= 0 && p.direct[ref.Tensor(t)] == nil {
			p.shapes[buffer] = shapes[buffer]
		}
	}
	need := func(rows int) int {
		s := p.layScratch(rows, 0)
		return max(s.words, s.uploadWords)
	}
	if err := l.fit(need(1), "the scratch for one row of a pass", ""); err != nil {
		return err
	}
	rows := max(p.MaxRows, 1)
	slabs := over(rows, sort.Search(rows, func(i int) bool { return need(i+1) > l.limit }))
	p.slabRows = over(rows, slabs)
	p.scratch = p.layScratch(p.slabRows, min(l.limit-need(p.slabRows), mostPartials/slabs, int(l.limits.Memory/4/64)/slabs))
	for slab := range slabs {
		share(&l.scratch, slab, driver.Local, p.scratch.words)
		share(&l.uploads, slab, driver.Upload, p.scratch.uploadWords)
	}
	return nil
}

func (l *layout) addOutputs(p *program) error {
	readers, multiplied := make([]int, len(p.Shapes)), make([]bool, len(p.Shapes))
	for _, op := range p.Ops {
		reads, _ := op.Needs().Tensors()
		for _, t := range reads {
			readers[*t]++
		}
		if multiply, ok := op.(*ref.Multiply); ok {
			for _, product := range multiply.Products {
				multiplied[product.Out] = product.Residual == ref.None
			}
		}
	}
	p.direct = map[ref.Tensor][]piece{}
	var own []*buffer
	for _, op := range p.Ops {
		output, ok := op.(*ref.Output)
		if !ok {
			continue
		}
		shape := p.Shapes[output.X]
		tile := kernel.Tile * max(p.Capacity(shape), 1)
		if err := l.fit(tile, fmt.Sprintf("a tile of %d columns of a pass's output", kernel.Tile), "lower -b, "); err != nil {
			return err
		}
		pieces := l.cut(&own, 0, driver.Readback, shape.Width, kernel.Tile, tile)
		if p.outputs = append(p.outputs, pieces); multiplied[output.X] && readers[output.X] == 1 {
			p.direct[output.X] = pieces
			p.wantedWords = max(p.wantedWords, over(shape.Width, 32*kernel.Tile))
		}
	}
	for _, pieces := range p.outputs {
		for i, piece := range pieces {
			pieces[i].buffer = share(&l.outputs, slices.Index(own, piece.buffer), driver.Readback, piece.words)
		}
	}
	return nil
}

func (l *layout) addSteps(p *program) error {
	outputs := 0
	for _, op := range p.Ops {
		s := step{op: op}
		switch op := op.(type) {
		case *ref.Norm:
			s.vectors, _ = l.addVectors(op.Gain)
		case *ref.Rotate:
			s.vectors, s.offsets = l.addVectors(op.QueryNorm, op.KeyNorm, op.ValueNorm)
			s.index = p.addRotary(op)
		case *ref.Attend:
			s.vectors, _ = l.addVectors(sinkPartials(op))
		case *ref.Convolve:
			if err := l.fit(len(op.Weights), "a convolution", ""); err != nil {
				return err
			}
			s.vectors, _ = l.addVectors(op.Weights)
		case *ref.Delta:
			s.vectors, _ = l.addVectors(op.Bias, op.Rate)
		case *ref.Multiply:
			if err := l.addMatrices(op); err != nil {
				return err
			}
			s.jobs = l.addJobs(p, op, p.normBefore(op))
			for _, product := range op.Products {
				s.forms[kernel.FormOf(product.Matrix.Format)] = true
				p.rowWork += product.Matrix.Rows * product.Matrix.Cols
			}
		case *ref.Experts:
			if err := l.addExperts(p, &s, op); err != nil {
				return err
			}
		case *ref.Output:
			s.index, outputs = outputs, outputs+1
		case *ref.Input, *ref.Embed, *ref.Recall, *ref.Keep, *ref.Gate, *ref.Slice, *ref.Join, *ref.Gather:
		default:
			return fmt.Errorf("no GPU kernel runs the op %T; use --device cpu", op)
		}
		p.steps = append(p.steps, s)
	}
	return nil
}

// fuse hands the readying of a Multiply's operand to the kernel that computes
// it. There is room for one operand, so no other Multiply may come between, and no Experts.
func (p *program) fuse() {
	var next *step
	for i := range slices.Backward(p.steps) {
		s, out := &p.steps[i], ref.None
		switch op := s.op.(type) {
		case *ref.Multiply:
			next = s
		case *ref.Norm:
			if len(op.Gain) == p.Shapes[op.X].Width {
				out = op.Out
			}
		case *ref.Slice:
			out = op.Out
		case *ref.Gate:
			out = op.Out
		case *ref.Attend:
			out = op.Out
		case *ref.Experts:
			out = op.Out
		}
		if next != nil && next.op.(*ref.Multiply).X == out {
			s.forms, next.forms = next.forms, s.forms
		}
		if is[*ref.Experts](s.op) {
			next = nil
		}
	}
}

// tableWords is the room for the page tables and paths of so many rows.
func (p *program) tableWords(rows int) int {
	if len(p.ropes) == 0 && !slices.ContainsFunc(p.Ops, is[*ref.Attend]) {
		return 0
	}
	return rows * len(p.cache.pools) * (p.cache.Pages + min(max(longestPath, p.MaxRows), p.cache.slots()))
}

func is[T ref.Op](op ref.Op) bool {
	_, ok := op.(T)
	return ok
}

// layScratch lays out a slab of so many rows. Attention gets room for one row,
// and for more in up to spare words.
func (p *program) layScratch(rows, spare int) (s scratch) {
	capacity := func(shape ref.Shape) int { return min(rows, p.Capacity(shape)) }
	var operands [kernel.Forms]int
	b := buffer{words: p.layHeader(rows, p.walkWords(rows), p.tableWords(rows)).words}
	s.uploadWords = b.words
	least, most, seating, heads := 0, 0, 0, 0
	for _, step := range p.steps {
		switch op := step.op.(type) {
		case *ref.Input, *ref.Embed:
			shape := p.Shapes[*op.Needs().Writes[0]]
			s.uploadWords += capacity(shape) * shape.Width
		case *ref.Multiply:
			shape := p.Shapes[op.X]
			for _, product := range op.Products {
				form := kernel.FormOf(product.Matrix.Format)
				operands[form] = max(operands[form], form.Words(capacity(shape), shape.Width))
			}
		case *ref.Experts:
			seated := laySeating(op, driver.Software, capacity(p.Shapes[op.X]), 0) // the kind that pads most
			for _, j := range step.jobs {
				operands[j.form] = max(operands[j.form], j.form.Words(seated.seats, j.cols()))
			}
			seating = max(seating, seated.end)
		case *ref.Delta:
			shape := p.cache.Layers[op.Layer].Recurrence
			heads = max(heads, rows*shape.ValueHeads*headWords(shape))
		case *ref.Attend:
			least = max(least, p.partWords(op)*p.parts(op, p.cache.slots(), ref.AttentionGroup, promptTile))
			most = max(most, p.partWords(op)*rows*p.parts(op, p.cache.slots(), ref.AttentionSpan, promptTile))
		}
	}
	for _, shape := range p.shapes {
		s.tensors = append(s.tensors, b.take(capacity(shape)*shape.Width))
	}
	for form, words := range operands {
		s.operands[form] = b.take(words)
	}
	s.seating, s.heads = b.take(seating), b.take(heads)
	s.partialWords = min(most, least+spare)
	s.partials = b.take(s.partialWords)
	s.words = b.words
	return s
}

// partWords is the size of one row's partial results for one part of the positions.
func (p *program) partWords(op *ref.Attend) int {
	dim := p.cache.Layers[op.Layer].HeadDim
	return p.Shapes[op.Out].Width / dim * (kernel.PartialMixed + dim)
}

// parts is the most stretches of a size, among so many positions, that a run of rows reaches.
func (p *program) parts(op *ref.Attend, positions, size, rows int) int {
	if window := p.cache.Layers[op.Layer].Window; window > 0 {
		return min(over(positions, size), over(window+op.Ahead+rows-2, size)+1)
	}
	return over(positions, size)
}
