package single

import (
	"fmt"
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
	weights *buffer
	output  *buffer // nil for the scratch
	form    kernel.Form
	shares  []productShare

	biases   *buffer
	biasesAt []int
}

// productShare is some rows of a product.
type productShare struct {
	ref.Product
	first, rows int
	at          int   // in the weights
	output      piece // if the job has one
}

func (l *layout) addJobs(p *program, op *ref.Multiply) (jobs []job) {
	add := func(weights *buffer, share productShare) {
		form := kernel.FormOf(share.Matrix.Format)
		i := slices.IndexFunc(jobs, func(j job) bool {
			return j.weights == weights && j.output == share.output.buffer && j.form == form && len(j.shares) < kernel.MaxProducts
		})
		if i < 0 {
			i, jobs = len(jobs), append(jobs, job{weights: weights, output: share.output.buffer, form: form})
		}
		jobs[i].shares = append(jobs[i].shares, share)
	}
	for _, product := range op.Products {
		matrix, outputs := product.Matrix, p.direct[product.Out]
		if outputs == nil {
			outputs = []piece{{count: matrix.Rows}}
		}
		packing := kernel.PackingOf(matrix.Format)
		for _, w := range l.matrices[matrix] {
			for _, output := range outputs {
				if from, to := max(w.first, output.first), min(w.first+w.count, output.first+output.count); from < to {
					add(w.buffer, productShare{product, from, to - from, w.at + (from-w.first)/kernel.Tile*packing.TileWords(matrix.Cols), output})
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
		jobs[i].biases, jobs[i].biasesAt = l.addVectors(biases...)
	}
	return jobs
}

// formats has a bit for each format that the job's kernel must know. A GPU's
// unrolled kernel grows large with each, so it gets no others. On a software
// driver any mix gets all the formats of its form, so that there are few to compile.
func (j *job) formats(kind driver.Kind) (bits int, name string) {
	for _, share := range j.shares {
		bits |= 1 << share.Matrix.Format
	}
	if first := j.shares[0].Matrix.Format; bits == 1<<first {
		return bits, first.String()
	}
	for _, format := range quant.All {
		if kind == driver.Software && kernel.FormOf(format) == j.form {
			bits |= 1 << format
		}
	}
	return bits, "mixed"
}

// TileRows lists a number of rows for each way that Multiply is compiled.
var TileRows = [...]int{1, draftRows, decodingRows + 1}

const (
	draftRows    = 8
	decodingRows = 32 // a larger batch is a prompt
)

// tiling says how many rows share a read of the weights, and how many threads
// share a row of a matrix. A prompt has rows enough to fill a device.
func tiling(count int) (tokens, lanes int) {
	switch {
	case count == 1:
		return 1, kernel.GroupSize / kernel.Tile
	case count <= decodingRows:
		return draftRows, kernel.GroupSize / kernel.Tile
	}
	return kernel.MaxTokens, 1
}

func (r *recorder) multiply(b *band, x ref.Tensor, j *job) {
	count, cols := b.count(r.Shapes[x]), r.Shapes[x].Width
	k := gpu.Multiply{
		Weights: j.weights.whole(), Scratch: b.scratch.whole(), Biases: b.orScratch(j.biases), Target: b.orScratch(j.output),
		Count: count, Cols: cols, Operand: r.scratch.operands[j.form],
		Start: [...]int{kernel.None, kernel.None, kernel.None},
	}
	k.Tokens, k.Lanes = tiling(count)
	// Unrolling puts all of a span's loads in flight at once. On a CPU it would
	// only make compiling slower.
	if cols%ref.MatrixSpan == 0 && k.Lanes > 1 && r.kind != driver.Software {
		k.Whole = 1
	}
	var name string
	k.Formats, name = j.formats(r.kind)
	groups, c := 0, cost{label: fmt.Sprintf("Multiply %s", name)}
	for i, share := range j.shares {
		k.Start[i], k.Format[i], k.Rows[i], k.Matrix[i] = groups, int(share.Matrix.Format), share.rows, share.at
		k.Bias[i], k.Residual[i], k.Wanted[i] = j.biasesAt[i], kernel.None, kernel.None
		if j.output == nil {
			k.Out[i], k.Stride[i] = r.at(share.Out)+share.first, share.Matrix.Rows
		} else {
			k.Stride[i] = share.output.count
			k.Out[i] = share.output.at + b.first(r.Shapes[x])*k.Stride[i] + share.first - share.output.first
			if r.outline.striped {
				k.Wanted[i] = share.first / kernel.Tile // the bits come first in the header
			}
		}
		if share.Residual != ref.None {
			k.Residual[i] = r.at(share.Residual) + share.first
		}
		groups += over(share.rows, kernel.GroupSize/k.Lanes)
		c.work += count * share.rows * cols
		c.bytes += share.rows * share.Matrix.RowBytes()
	}
	r.launch(k.Launch(groups*over(count, k.Tokens)), c)
}
