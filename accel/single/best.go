package single

import (
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// bestWords is the size of a row's best values with their columns.
const bestWords = 2 * ref.BestCount

// addBest lets a program give only the best values of its output, if it has one,
// which Multiply writes into one buffer. The whole rows then stay on the device,
// with their peaks after them.
func (l *layout) addBest(p *program) {
	if len(p.outputs) != 1 || len(p.outputs[0]) != 1 {
		return
	}
	for t := range p.direct {
		shape := p.Shapes[t]
		words := p.Capacity(shape) * (shape.Width + over(shape.Width, kernel.PeakColumns))
		if shape.Width > bestWords && words > 0 && words <= l.limit {
			p.candidates = share(&l.candidates, 0, driver.Local, words)
		}
	}
}

// best records the search, once every slab has written its rows.
func (r *recorder) best(t ref.Tensor, rows int) {
	width, output := r.Shapes[t].Width, r.outputs[0][0]
	levels := 0
	for ref.BestCount<<(2*levels) < width {
		levels++
	}
	values, peaks := r.candidates.whole(), rows*width
	r.launch(gpu.Peaks{Threads: kernel.GroupSize, Values: values, Width: width, Rows: rows, Peaks: peaks}.
		Launch(over(rows*over(width, kernel.PeakColumns), kernel.GroupSize)), cost{bytes: 4 * rows * width})
	r.launch(gpu.Best{Threads: r.threads(0), Values: values, Target: output.whole(), Width: width, Peaks: peaks, Out: output.at, Levels: levels}.
		Launch(rows), cost{bytes: 4 * rows * bestWords})
}

func (m *Machine) readBest(to ref.Values, rows int, p piece) error {
	m.words = resized(m.words, rows*bestWords)
	if err := m.device.driver.Read(p.handle, 4*int64(p.at), bytesOf(m.words)); err != nil {
		return err
	}
	for r := range rows {
		row := m.words[r*bestWords:][:bestWords]
		copy(to.Row(r), floatsOf(row))
		for i, column := range row[ref.BestCount:] {
			to.Columns[r*to.Stride+i] = int32(column)
		}
	}
	return nil
}
