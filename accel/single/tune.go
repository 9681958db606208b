package single

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Trial is a compilation of Multiply that must give known answers before it is used.
type Trial struct {
	Formats []quant.Format
	Cols    int // of the matrices that it will meet
	Tiling  Tiling
	Cap     float32 // of the products, or zero
}

// Case takes the tiling through up to two rounds of spans, a second tile of the batch,
// and every row of a work-group.
func (t Trial) Case() *check.Case {
	if t.Tiling.Normed { // which is compiled for its width
		return check.NormedProducts(t.Formats, t.Tiling.Rows+3, t.Cols).Capped(t.Cap)
	}
	cols := min(t.Cols, t.Tiling.Lanes*ref.MatrixSpan+(t.Cols-1)%ref.MatrixSpan+1)
	batchRows := []int{t.Tiling.Tokens + 1}
	if !t.Tiling.Seated {
		return check.Products(t.Formats, t.Tiling.Rows+3, cols, batchRows).Capped(t.Cap)
	}
	if t.Tiling.Tokens == 1 { // a lone row is seated in its own way
		batchRows = append(batchRows, 1)
	}
	return check.ProductsAndExperts(t.Formats, t.Tiling.Rows+3, cols, batchRows)
}

// guess gives each product its likeliest tiling, for a machine that is not tuned.
func (m *Machine) guess() {
	m.assign(func(j *job, size int) Tiling { return cmp.Or(j.rivals(m.device.Info, BatchSizes[size])...) })
}

// Pin gives every product one tiling, or with a zero one their plain ones. The last
// product of experts keeps its plain ones, since a trial has it in another format.
func (m *Machine) Pin(t Tiling) {
	m.assign(func(j *job, _ int) Tiling {
		if isDown(*j) {
			return Tiling{}
		}
		return t
	})
}

func (m *Machine) assign(tiling func(j *job, size int) Tiling) {
	for _, p := range m.layout.programs {
		for _, s := range p.steps {
			for i := range s.jobs {
				for size := range BatchSizes {
					s.jobs[i].tilings[size] = tiling(&s.jobs[i], size)
				}
			}
		}
	}
}

// Choice is the tiling that a shape of product takes for a size of batch.
type Choice struct {
	Shape  string
	Rows   int
	Tiling Tiling
	Took   time.Duration // by one product; zero if it was not timed
}

// family is the jobs of a program that have one shape, and so the same tilings.
type family struct {
	*program
	shape   string
	formats []quant.Format
	steps   []int // by job
	jobs    []*job
}

func (p *program) families() (all []*family) {
	for step, s := range p.steps {
		for i := range s.jobs {
			j := &s.jobs[i]
			var parts []string
			var formats []quant.Format
			for _, share := range j.shares {
				parts, formats = append(parts, fmt.Sprint(share.rows, " ", share.Matrix.Format)), append(formats, share.Matrix.Format)
			}
			shape := fmt.Sprintf("(%s) × %d", strings.Join(parts, " + "), j.cols())
			if op := j.experts; op != nil {
				shape += fmt.Sprintf(", %d of %d experts", op.Used, op.Count)
			}
			if j.norm != nil {
				shape += ", normed"
			}
			if limit := j.shares[0].Cap; limit != 0 {
				shape += fmt.Sprint(", capped at ", limit)
			}
			at := slices.IndexFunc(all, func(f *family) bool { return f.shape == shape })
			if at < 0 {
				slices.Sort(formats)
				at, all = len(all), append(all, &family{program: p, shape: shape, formats: slices.Compact(formats)})
			}
			all[at].steps, all[at].jobs = append(all[at].steps, step), append(all[at].jobs, j)
		}
	}
	return all
}

// capacity is the most rows that a job meets at once.
func (f *family) capacity(job int) int { return min(f.slabRows, f.Capacity(f.Shapes[f.jobs[job].x])) }

// Tune gives each product, for each size of batch, the fastest tiling that passes
// its trial. That compiles them too, which would otherwise slow a pass that the
// engine times. It is an error if not even the plain tiling passes.
func (m *Machine) Tune(ctx context.Context, programs []*ref.Program, try func(Trial) error) error {
	m.choices = nil
	for _, source := range programs {
		for _, f := range m.layout.programs[source].families() {
			most := 0
			for job := range f.jobs {
				most = max(most, f.capacity(job))
			}
			for size := 0; most > 0 && size <= sizeOf(most); size++ {
				if err := cmp.Or(ctx.Err(), m.tune(f, size, min(BatchSizes[size], most), try)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (m *Machine) tune(f *family, size, rows int, try func(Trial) error) (err error) {
	info, cols := m.device.Info, f.jobs[0].cols()
	ranked, err := m.rank(f, rows, f.jobs[0].rivals(info, BatchSizes[size]))
	if err != nil {
		return err
	}
	for _, c := range append(ranked, timing{Tiling: plainTiling(info.Kind, BatchSizes[size])}) {
		c.Tiling.Seated = f.jobs[0].experts != nil
		if err = try(Trial{f.formats, cols, c.Tiling, f.jobs[0].shares[0].Cap}); err == nil {
			for _, j := range f.jobs {
				j.tilings[size] = c.Tiling
			}
			m.choices = append(m.choices, Choice{f.shape, rows, c.Tiling, c.Took})
			break
		}
		if m.device.blame(c.Tiling, err); errors.Is(err, driver.ErrLost) {
			break
		}
	}
	return err
}

// Choices lists what Tune chose.
func (m *Machine) Choices() []Choice { return m.choices }
