package single

import (
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// job is the part of a Multiply that one launch does: products whose weights
// share a buffer and a form of operand, and whose results share a buffer.
type job struct {
	x       ref.Tensor   // which has the batch's rows
	experts *ref.Experts // whose products these are, or nil
	weights *buffer
	output  *buffer // nil for the scratch
	form    kernel.Form
	shares  []productShare

	norm *ref.Norm // that gives the operand, if one dispatch may do both

	vectors  *buffer // that norm's gain and epsilon, and the biases
	biasesAt []int

	tilings [len(BatchSizes)]Tiling // zero for the plain one
}

func (j *job) cols() int { return j.shares[0].Matrix.Cols }

func (j *job) weightCount() (count int) {
	for _, share := range j.shares {
		count += share.rows * share.Matrix.Cols
	}
	return count
}

// productShare is some rows of a product.
type productShare struct {
	ref.Product
	index       int // among the op's
	first, rows int
	at          int   // in the weights
	output      piece // if the job has one
}

func (l *layout) addJobs(p *program, op *ref.Multiply, norm *ref.Norm) (jobs []job) {
	add := func(weights *buffer, share productShare) {
		form := kernel.FormOf(share.Matrix.Format)
		i := slices.IndexFunc(jobs, func(j job) bool {
			return j.weights == weights && j.output == share.output.buffer && j.form == form && j.shares[0].Cap == share.Cap && len(j.shares) < kernel.MaxProducts
		})
		if i < 0 {
			i, jobs = len(jobs), append(jobs, job{x: op.X, weights: weights, output: share.output.buffer, form: form})
		}
		jobs[i].shares = append(jobs[i].shares, share)
	}
	for index, product := range op.Products {
		matrix, outputs := product.Matrix, p.direct[product.Out]
		if outputs == nil {
			outputs = []piece{{count: matrix.Rows}}
		}
		packing := kernel.PackingOf(matrix.Format)
		for _, w := range l.matrices[matrix] {
			for _, output := range outputs {
				if from, to := max(w.first, output.first), min(w.first+w.count, output.first+output.count); from < to {
					add(w.buffer, productShare{product, index, from, to - from, w.at + (from-w.first)/kernel.Tile*packing.TileWords(matrix.Cols), output})
				}
			}
		}
	}
	for i, j := range jobs {
		biases := make([][]float32, len(j.shares))
		for s, share := range j.shares {
			if share.Bias != nil {
				biases[s] = share.Bias[share.first:][:share.rows]
			}
		}
		var norming []float32
		if norm != nil && len(jobs) == 1 && j.output == nil {
			jobs[i].norm, norming = norm, append(slices.Clone(norm.Gain), norm.Epsilon)
		}
		vectors, at := l.addVectors(append([][]float32{norming}, biases...)...)
		jobs[i].vectors, jobs[i].biasesAt = vectors, at[1:]
	}
	return jobs
}

// normBefore returns the last step's op if that is a norm which gives a Multiply
// its operand, and whose own operand the products leave alone.
func (p *program) normBefore(op *ref.Multiply) *ref.Norm {
	norm, ok := p.steps[len(p.steps)-1].op.(*ref.Norm)
	if !ok || norm.Out != op.X || norm.Residual != ref.None || len(norm.Gain) != p.Shapes[op.X].Width {
		return nil
	}
	if slices.ContainsFunc(op.Products, func(product ref.Product) bool { return p.bufferOf[product.Out] == p.bufferOf[norm.X] }) {
		return nil
	}
	return norm
}

// formats has a bit for each format that the job's kernel must know. A GPU's
// unrolled kernel grows large with each, so it gets no others. On a software
// driver any mix gets all the formats of its form that have no table, so that there are few to compile.
func (j *job) formats(kind driver.Kind) (bits int, name string) {
	for _, share := range j.shares {
		bits |= kernel.FormatBit(share.Matrix.Format)
	}
	if first := j.shares[0].Matrix.Format; bits == kernel.FormatBit(first) {
		return bits, first.String()
	}
	if kind == driver.Software {
		bits |= kernel.FormatBits(func(f quant.Format) bool { return kernel.FormOf(f) == j.form && f.Traits().Values == nil })
	}
	return bits, "mixed"
}

// tiling is the one that a job takes for so many rows.
func (r *recorder) tiling(j *job, count int) Tiling {
	size := sizeOf(count)
	t := j.tilings[size]
	if t == (Tiling{}) || j.experts != nil && t.Tokens > alignment(j.experts, r.kind, count) {
		t = plainTiling(r.kind, BatchSizes[size])
	}
	t.Normed = t.Normed && j.norm != nil && count == 1
	return t
}

// products records jobs for so many rows. A software driver would take long to compile
// every mix with a table, so it gets a launch for each of those products.
func (r *recorder) products(b *slab, jobs []job, count int) {
	hasTable := func(share productShare) bool { return share.Matrix.Format.Traits().Values != nil }
	for _, j := range jobs {
		tiling := r.tiling(&j, count)
		if r.kind != driver.Software || tiling.Normed || !slices.ContainsFunc(j.shares, hasTable) {
			r.launch(r.product(b, &j, tiling))
			continue
		}
		for i := range j.shares {
			alone := j
			alone.shares, alone.biasesAt = j.shares[i:i+1], j.biasesAt[i:]
			r.launch(r.product(b, &alone, tiling))
		}
	}
}

func (r *recorder) product(b *slab, j *job, tiling Tiling) (kernel.Launch, cost) {
	rows, cols, target := b.count(r.Shapes[j.x]), j.cols(), j.output
	if target != nil && r.outline.best {
		target = r.candidates
	}
	k := gpu.Multiply{
		Weights: j.weights.whole(), Scratch: b.scratch.whole(), Vectors: b.orScratch(j.vectors), Target: b.orScratch(target),
		NativeHalves: r.device.nativeHalves(), Cap: bitsOf(j.shares[0].Cap), Count: rows, Cols: cols, Operand: r.scratch.operands[j.form], Owners: kernel.None,
		Start: [...]int{kernel.None, kernel.None}, Whole: one(cols%ref.MatrixSpan == 0 && r.kind != driver.Software),
	}
	k.Seated = one(tiling.Seated || j.experts != nil || r.kind == driver.Software) // which then has fewer variants to compile
	var name string
	k.Formats, name = j.formats(r.kind)
	groups, c := 0, cost{label: "Multiply " + name}
	var seated seating
	if j.experts != nil {
		seated, c.label = r.seating(j.experts, rows), c.label+" experts"
		k.Count, k.Owners, k.Shared = seated.seats, seated.owners, one(rows == 1 && !isDown(*j))
	}
	for i, share := range j.shares {
		if i > 0 {
			k.Start[i-1] = groups
		}
		k.Format[i], k.Rows[i], k.Matrix[i] = kernel.FormatBit(share.Matrix.Format), share.rows, share.at
		k.Bias[i], k.Residual[i], k.FirstTile[i] = j.biasesAt[i], kernel.None, kernel.None
		met, read := share.rows, share.rows // by one row of the operand, at most, and by all
		switch {
		case j.experts != nil:
			k.Out[i], k.Stride[i], k.FirstTile[i] = seated.results[share.index], share.Matrix.Rows/j.experts.Count, share.first/kernel.Tile
			met, read = min(met, k.Stride[i]), read*min(rows*j.experts.Used, j.experts.Count)/j.experts.Count
		case j.output == nil:
			k.Out[i], k.Stride[i] = r.at(share.Out)+share.first, share.Matrix.Rows
		default:
			k.Stride[i] = share.output.count
			k.Out[i] = share.output.at + b.first(r.Shapes[j.x])*k.Stride[i] + share.first - share.output.first
			if r.outline.striped {
				k.FirstTile[i] = share.first / kernel.Tile // the bits come first in the header
			}
		}
		if share.Residual != ref.None {
			k.Residual[i] = r.at(share.Residual) + share.first
		}
		groups += over(met, tiling.Rows)
		c.work += k.Count * met * cols
		c.bytes += read * share.Matrix.RowBytes()
	}
	var n norming
	if tiling.Normed {
		n, c.label = norming{r.at(j.norm.X), r.at(j.norm.Out), r.ahead(cols)}, "Norm"+c.label
	}
	return tiling.launch(k, n, groups*over(k.Count, tiling.Tokens)), c
}
