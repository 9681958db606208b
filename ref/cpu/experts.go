package cpu

import (
	"cmp"
	"time"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// mixture is a compiled Experts. It groups the rows by expert, and so reads each expert once.
type mixture struct {
	*pass
	op             *ref.Experts
	gate, up, down stack
	outer, inner   forms // what Gate and Up read, and what Down does

	lead int           // in bytes
	time time.Duration // of its latest run of one row that was no trial
}

// stack is a product with one matrix for each expert. An item of work is some tiles of one of them.
type stack struct {
	product
	tilesInExpert, tilesInItem, itemsInExpert int
}

// scratchTensor tells apart the tensors that hold a row for each slot.
type scratchTensor struct {
	role        string
	rows, width int
}

func (s *pass) experts(op *ref.Experts) (_ func(), err error) {
	m := &mixture{pass: s, op: op}
	compile := func(role string, by model.Linear, operand *forms) stack {
		key := scratchTensor{role, op.Used * s.program.Capacity(s.program.Shapes[op.X]), by.Matrix.Rows / op.Count}
		if s.grouping.tensors[key] == nil {
			tensor, failure := s.newTensor(key.rows, key.width)
			s.grouping.tensors[key], err = &tensor, cmp.Or(err, failure)
		}
		return stack{product: s.product(by, operand, s.grouping.tensors[key]), tilesInExpert: key.width / tile.Rows}
	}
	m.gate, m.up, m.down = compile("gate", op.Gate, &m.outer), compile("up", op.Up, &m.outer), compile("down", op.Down, &m.inner)

	g, x, logits := &s.grouping, &s.tensors[op.X], &s.tensors[op.Logits]
	route := s.eachRow(op.Logits, func(_ *worker, r int) { op.Choose(g.chosen[r*op.Used:][:op.Used], logits.Row(r)) })
	prepareOuter := m.eachSlot(x.Width, func(slot int, group tokens) { m.outer.write(wholeRow(x, int(g.rows[slot])), slot, group, 0, 1) })
	prepareInner := m.eachSlot(m.gate.out.Width, m.activate())
	gateAndUp, down, mix := m.eachItem(&m.gate, &m.up), m.eachItem(&m.down), s.eachRow(op.Out, m.mix())
	expertBytes := (m.gate.Bytes() + m.up.Bytes() + m.down.Bytes()) / int64(op.Count)
	return func() {
		rows := s.count(op.X)
		if rows == 0 {
			return
		}
		g.resize(rows*op.Used, op.Count)
		route()
		g.sort(op.Used, min(len(m.gate.kernels), len(m.up.kernels), len(m.down.kernels)))
		g.bytesRead += int64(len(g.awake)) * expertBytes

		start := time.Now()
		m.lead = farLead
		if rows == 1 {
			m.lead = s.expertTuner.lead()
		}
		m.outer.place(&s.operands, len(g.slots))
		prepareOuter()
		gateAndUp()
		m.inner.place(&s.operands, len(g.slots))
		prepareInner()
		down()
		if rows == 1 {
			s.expertTuner.observe(time.Since(start), &m.time)
		}
		mix()
	}, err
}

// eachSlot returns a step that calls do for each slot, which has so many floats to work on.
func (m *mixture) eachSlot(width int, do func(slot int, group tokens)) func() {
	g, items := &m.grouping, 0
	task := func(_ *worker, item int) {
		first, end := split(len(g.groups), items, item)
		for _, group := range g.groups[first:end] {
			for slot := range group.count {
				do(group.first+slot, group)
			}
		}
	}
	return func() {
		items = min(ceilDiv(len(g.slots)*width, grain), len(g.groups))
		m.pool.run(items, task)
	}
}

// activate gates a slot, and readies the result for Down.
func (m *mixture) activate() func(slot int, group tokens) {
	gate, zeros := m.kernels.Gate[m.op.Activation], m.orConstant(ref.None, 0, m.gate.out.Width)
	return func(slot int, group tokens) {
		inner := wholeRow(m.gate.out, slot)
		gate(inner, inner, wholeRow(m.up.out, slot), wholeRow(zeros, 0))
		m.inner.write(inner, slot, group, 0, 1)
	}
}

// mix adds up a row's slots.
func (m *mixture) mix() func(w *worker, r int) {
	g, out := &m.grouping, &m.tensors[m.op.Out]
	ones, residual := m.orConstant(ref.None, 1, out.Width), m.orConstant(m.op.Residual, 0, out.Width)
	return func(_ *worker, r int) {
		sum := wholeRow(out, r)
		clear(sum)
		for i := r * m.op.Used; i < (r+1)*m.op.Used; i++ {
			m.kernels.AddScaled(sum, wholeRow(m.down.out, int(g.slots[i])), g.chosen[i].Weight)
		}
		m.kernels.Gate[ref.Identity](sum, sum, wholeRow(ones, 0), wholeRow(residual, r))
	}
}

// eachItem returns a step that multiplies by every awake expert of some stacks.
func (m *mixture) eachItem(stacks ...*stack) func() {
	g, items := &m.grouping, 0
	locate := func(item int) (s *stack, e *awakeExpert, first int) {
		for _, s = range stacks {
			if item < s.itemsInExpert*len(g.awake) {
				break
			}
			item -= s.itemsInExpert * len(g.awake)
		}
		return s, &g.awake[item/s.itemsInExpert], item % s.itemsInExpert * s.tilesInItem
	}
	task := func(w *worker, item int) {
		s, e, first := locate(item)
		next, nextExpert, nextFirst := locate(min(item+1, items-1))
		s.run(w, e, first, m.lead, next.address(nextExpert.index*next.tilesInExpert+nextFirst))
	}
	return func() {
		items = 0
		for _, s := range stacks {
			parts := max(ceilDiv(s.tilesInExpert*s.tileBytes, itemBytes), ceilDiv(8*m.pool.threads(), len(g.awake)))
			s.tilesInItem = ceilDiv(s.tilesInExpert, parts)
			s.itemsInExpert = ceilDiv(s.tilesInExpert, s.tilesInItem)
			items += s.itemsInExpert * len(g.awake)
		}
		m.pool.run(items, task)
	}
}

// run does the item that starts at one of an expert's tiles. The next item's weights may lie
// anywhere, so the last tiles prefetch those, and not a sleeping expert's.
func (s *stack) run(w *worker, e *awakeExpert, first, lead int, next uintptr) {
	base, count := e.index*s.tilesInExpert, min(s.tilesInItem, s.tilesInExpert-first)
	last := count
	if e.groups == 1 {
		last = min(lead/s.tileBytes+1, count)
		if before := count - last; before > 0 {
			s.multiply(w, base+first, before, first*tile.Rows, e.slots, 1, s.address(base+first)+uintptr(lead))
			first += before
		}
	}
	s.multiply(w, base+first, last, first*tile.Rows, e.slots, e.groups, next)
}
