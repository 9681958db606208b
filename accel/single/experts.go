package single

import (
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// The products of an Experts op.
const (
	expertGate = iota
	expertUp
	expertDown
)

// seating is where an Experts op keeps its work on some rows. Package kernel says what choices and seats are.
type seating struct {
	align, seats           int
	owners, choices, taken int
	results                [expertDown + 1]int // by product, with a row for each seat
	end                    int
}

// alignment is what each expert's seats are a multiple of, so that no tile of the batch
// has two owners. It grows with the rows that an expert can expect, to allow wider tiles.
func alignment(op *ref.Experts, kind driver.Kind, rows int) int {
	const widest = 32
	size := BatchSizes[sizeOf(rows)]
	align := plainTiling(kind, size).Tokens
	for align < widest && size > 1 && 2*align <= size*op.Used/op.Count {
		align *= 2
	}
	return align
}

// laySeating makes room, from an offset, for the worst that routing can do.
func laySeating(op *ref.Experts, kind driver.Kind, rows, at int) (s seating) {
	choices, b := rows*op.Used, buffer{words: at}
	s.align = alignment(op, kind, rows)
	s.seats = min((choices+min(choices, op.Count)*(s.align-1))/s.align, op.Count*over(rows, s.align)) * s.align
	s.owners, s.choices, s.taken = b.take(s.seats), b.take(choices*kernel.ChoiceWords), b.take(op.Count)
	inner := s.seats * op.Down.Matrix.Cols
	results := b.take(max(2*inner, s.seats*op.Gate.Matrix.Cols)) // the last product overwrites the others
	s.results, s.end = [...]int{results, results + inner, results}, b.words
	return s
}

func (r *recorder) seating(op *ref.Experts, rows int) seating {
	return laySeating(op, r.kind, rows, r.scratch.seating)
}

// addExperts lays out the weights, and makes the jobs of each product in turn.
func (l *layout) addExperts(p *program, s *step, op *ref.Experts) error {
	products := []ref.Product{expertGate: {Linear: op.Gate}, expertUp: {Linear: op.Up}, expertDown: {Linear: op.Down}}
	for _, stage := range [][2]int{{expertGate, expertDown}, {expertDown, len(products)}} {
		together := &ref.Multiply{X: op.X, Products: products[stage[0]:stage[1]]}
		if err := l.addMatrices(together); err != nil {
			return err
		}
		for _, j := range l.addJobs(p, together, nil) {
			j.experts = op
			for i := range j.shares {
				j.shares[i].index += stage[0]
			}
			s.jobs = append(s.jobs, j)
		}
	}
	for _, product := range products {
		p.rowWork += product.Matrix.Rows / op.Count * op.Used * product.Matrix.Cols
	}
	s.vectors, _ = l.addVectors(op.Scales)
	return nil
}

// isDown reports whether a job is part of the experts' last product.
func isDown(j job) bool { return j.shares[0].index == expertDown && j.experts != nil }

// experts records the op. Its dispatches are sized for every seat, so they do not depend on the routing.
func (r *recorder) experts(s *step, b *slab, op *ref.Experts) {
	scratch, rows, width := b.scratch.whole(), b.count(r.Shapes[op.X]), r.Shapes[op.X].Width
	if rows == 0 {
		return
	}
	at, down := r.seating(op, rows), slices.IndexFunc(s.jobs, isDown)
	operandsFor := func(jobs []job) [kernel.Forms]int {
		var wanted step
		for _, j := range jobs {
			wanted.forms[j.form] = true
		}
		return r.operands(&wanted)
	}

	route := gpu.Route{
		Threads: r.threads(rows), Scratch: scratch, Scales: b.orScratch(s.vectors), Width: width, Out: kernel.None, Operands: operandsFor(s.jobs[:down]),
		Choices: at.choices, Used: op.Used, X: r.at(op.X), Logits: r.at(op.Logits), Experts: op.Count,
		Scaled: one(s.vectors != nil), OverAll: one(op.OverAll), Owners: at.owners,
	}
	if rows == 1 {
		r.launch(route.Launch(spansOf(width)), r.traffic(b, op.X, op.Logits))
	} else {
		route.Width, route.Operands = 1, operandsFor(nil) // Seat readies X
		r.launch(route.Launch(rows), r.traffic(b, op.Logits))
		r.launch(gpu.Tally{
			Threads: r.threads(op.Count), Scratch: scratch, Choices: at.choices, Used: op.Used, Rows: rows, Experts: op.Count,
			Taken: at.taken, Align: at.align, Owners: at.owners, Seats: at.seats,
		}.Launch(op.Count), cost{bytes: 4 * (at.seats + rows*op.Used*kernel.ChoiceWords)})
		groups := op.Used * r.spansOf(b, op.X)
		r.launch(gpu.Seat{
			Threads: r.threads(groups), Scratch: scratch, Width: width, Out: kernel.None, Operands: operandsFor(s.jobs[:down]),
			Choices: at.choices, Used: op.Used, X: r.at(op.X), Taken: at.taken, Owners: at.owners,
		}.Launch(groups), cost{bytes: op.Used * r.traffic(b, op.X).bytes})
	}
	r.products(b, s.jobs[:down], rows)
	inner := op.Down.Matrix.Cols
	r.launch(gpu.Gate{
		Threads: r.threads(at.seats * spansOf(inner)), Scratch: scratch, Width: inner, XWidth: inner, Out: kernel.None, Operands: operandsFor(s.jobs[down:]),
		X: at.results[expertGate], Up: at.results[expertUp], Residual: kernel.None, Activation: int(op.Activation),
	}.Launch(at.seats*spansOf(inner)), cost{bytes: 2 * 4 * at.seats * inner})
	r.products(b, s.jobs[down:], rows)
	r.launch(gpu.Mix{
		Threads: r.threads(r.spansOf(b, op.Out)), Scratch: scratch, Width: width, Out: r.at(op.Out), Operands: r.operands(s),
		Choices: at.choices, Used: op.Used, Results: at.results[expertDown], Residual: r.at(op.Residual),
	}.Launch(r.spansOf(b, op.Out)), cost{bytes: op.Used*r.traffic(b, op.Out).bytes + r.traffic(b, op.Residual, op.Out).bytes})
}

// seatAtRandom writes the owners of a likely routing, for timing the experts' products alone.
func (m *Machine) seatAtRandom(p *program, op *ref.Experts, rows int) error {
	at, random := laySeating(op, m.device.Info.Kind, rows, p.scratch.seating), rand.New(rand.NewPCG(0, 0)) //nolint:gosec // it must repeat
	counts := make([]int, op.Count)
	for range rows {
		for _, expert := range random.Perm(op.Count)[:op.Used] {
			counts[expert]++
		}
	}
	owners, seat := slices.Repeat([]uint32{word(kernel.None)}, at.seats), 0
	for expert, count := range counts {
		for i := range count {
			owners[seat+i] = uint32(expert)
		}
		seat += roundUp(count, at.align)
	}
	return m.write(m.layout.scratch[0], at.owners, bytesOf(owners))
}
