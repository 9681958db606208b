package single

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// Trial is a compilation of Multiply that must give known answers before it is used.
type Trial struct {
	Formats []quant.Format
	Cols    int // of the matrices that it will meet
	Tiling  Tiling
	Cap     float32 // of the products, or zero
}

// Case takes the tiling through two rounds of spans, a second tile of the batch,
// and every row of a work-group.
func (t Trial) Case() *check.Case {
	if t.Tiling.Normed { // which is compiled for its width
		return check.NormedProducts(t.Formats, t.Tiling.Rows+3, t.Cols).Capped(t.Cap)
	}
	cols := t.Tiling.Lanes*ref.MatrixSpan + (t.Cols-1)%ref.MatrixSpan + 1
	return check.Products(t.Formats, t.Tiling.Rows+3, cols, []int{t.Tiling.Tokens + 1}).Capped(t.Cap)
}

// guess gives each product its likeliest tiling, for a machine that is not tuned.
func (m *Machine) guess() {
	m.assign(func(j *job, size int) Tiling { return cmp.Or(j.rivals(m.device.Info, BatchSizes[size])...) })
}

// Pin gives every product one tiling, or with a zero one their plain ones.
func (m *Machine) Pin(t Tiling) { m.assign(func(*job, int) Tiling { return t }) }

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
			j, x := &s.jobs[i], s.op.(*ref.Multiply).X
			var parts []string
			var formats []quant.Format
			for _, share := range j.shares {
				parts, formats = append(parts, fmt.Sprint(share.rows, " ", share.Matrix.Format)), append(formats, share.Matrix.Format)
			}
			shape := fmt.Sprintf("(%s) × %d", strings.Join(parts, " + "), p.Shapes[x].Width)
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

func (f *family) x(job int) ref.Tensor { return f.program.steps[f.steps[job]].op.(*ref.Multiply).X }

// capacity is the most rows that a job meets at once.
func (f *family) capacity(job int) int { return min(f.slabRows, f.Capacity(f.Shapes[f.x(job)])) }

// Tune gives each product, for each size of batch, the fastest tiling that passes
// its trial. That compiles them too, which would otherwise slow a pass that the
// engine times. It is an error if not even the plain tiling passes.
func (m *Machine) Tune(ctx context.Context, programs []*ref.Program, try func(Trial) error) error {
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
	info, cols := m.device.Info, f.Shapes[f.x(0)].Width
	ranked, err := m.rank(f, rows, f.jobs[0].rivals(info, BatchSizes[size]))
	if err != nil {
		return err
	}
	for _, c := range append(ranked, timing{Tiling: plainTiling(info.Kind, BatchSizes[size])}) {
		if err = try(Trial{f.formats, cols, c.Tiling, f.jobs[0].shares[0].Cap}); err == nil {
			for _, j := range f.jobs {
				j.tilings[size] = c.Tiling
			}
			m.choices = append(m.choices, Choice{f.shape, rows, c.Tiling, c.Took})
			break
		}
	}
	return err
}

// Choices lists what Tune chose.
func (m *Machine) Choices() []Choice { return m.choices }

type timing struct {
	Tiling Tiling
	Took   time.Duration
}

// rank orders tilings by their time on this device, which it takes once and
// remembers. One that does not compile is left out.
func (m *Machine) rank(f *family, rows int, tilings []Tiling) (ranked []timing, err error) {
	if len(tilings) < 2 || f.jobs[0].weightCount() < leastRaced {
		for _, t := range tilings {
			ranked = append(ranked, timing{Tiling: t})
		}
		return ranked, nil
	}
	m.device.turn.Lock()
	defer m.device.turn.Unlock()
	entry, err := m.device.timesEntry(fmt.Sprint(f.shape, rows, tilings))
	if err != nil {
		return nil, err
	}
	times := loadTimes(entry, len(tilings))
	if times == nil {
		if times, err = m.race(f, rows, tilings); err != nil {
			return nil, m.failed(err)
		}
		storeTimes(entry, times)
	}
	for i, took := range times {
		if took > 0 {
			ranked = append(ranked, timing{tilings[i], took})
		}
	}
	slices.SortStableFunc(ranked, func(a, b timing) int { return cmp.Compare(a.Took, b.Took) })
	return ranked, nil
}

const (
	leastRaced = 1 << 18 // weights; a product with fewer is over too soon to tell
	raceRounds = 3
	raceBytes  = 256 << 20 // of weights: more than a GPU's cache holds
	raceWork   = 1 << 35
)

// race takes turns between tilings, on as many of the family's jobs as make a
// fair test, and returns each one's best time for a job.
func (m *Machine) race(f *family, rows int, tilings []Tiling) ([]time.Duration, error) {
	recordings, jobs := make([]*recording, len(tilings)), 0
	defer func() {
		for _, r := range recordings {
			if r != nil {
				r.free()
			}
		}
	}()
	for i, tiling := range tilings {
		r := m.newRecorder(f.program, outline{sizes: sizes{best: f.candidates != nil}})
		b := &slab{scratch: m.layout.scratch[0], rows: rows, gathered: rows}
		var spent cost
		jobs = 0
		for job, j := range f.jobs {
			if f.capacity(job) >= rows && spent.bytes < raceBytes && int64(spent.work) < raceWork {
				if j.norm != nil && rows == 1 && !tiling.Normed {
					r.step(f.steps[job]-1, b)
				}
				launch, c := r.product(b, f.x(job), j, tiling)
				r.launch(launch, c)
				spent.bytes, spent.work, jobs = spent.bytes+c.bytes, spent.work+c.work, jobs+1
			}
		}
		if r.err == nil {
			var err error
			if recordings[i], err = r.finish(); err != nil {
				return nil, err
			}
		}
	}
	times := make([]time.Duration, len(tilings))
	for range raceRounds {
		for i, r := range recordings {
			if r == nil {
				continue
			}
			start := time.Now()
			if err := m.play(r); err != nil {
				return nil, err
			}
			took := max(time.Since(start)/time.Duration(jobs), 1)
			times[i] = min(cmp.Or(times[i], took), took)
		}
	}
	return times, nil
}

// timesEntry is where the times of a race are kept. They hold for one device, driver and release of the kernels.
func (d *Device) timesEntry(race string) (driver.CacheEntry, error) {
	source, err := Tiling{}.launch(gpu.Multiply{}, norming{}, 1).Variant.Source(d.Info)
	return driver.Remembered("tilings 1", d.Info.Name, d.Info.DriverVersion, race, sha256.Sum256(append(source.SPIRV, source.OpenCL...))), err
}

func loadTimes(entry driver.CacheEntry, count int) (times []time.Duration) {
	if json.Unmarshal(entry.Load(), &times) != nil || len(times) != count {
		return nil
	}
	return times
}

func storeTimes(entry driver.CacheEntry, times []time.Duration) {
	if data, err := json.Marshal(times); err == nil {
		entry.Store(data)
	}
}
