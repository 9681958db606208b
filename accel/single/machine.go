package single

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/ref"
)

// Machine is a ref.Machine on one device. Each pass ends by waiting for the
// device, so nothing is ever in flight between calls.
type Machine struct {
	// Observe, unless nil, is told what each command of a pass took.
	Observe func(kernel string, took time.Duration, bytes int)

	device *Device
	layout *layout
	err    error // once the device has failed, the cache cannot be trusted

	choices  []Choice
	pretence Pretence

	words, edits []uint32
	bytes        []byte
}

var errClosed = errors.New("the machine is closed")

const lessMemory = "plan for less with --device-limit memory=SIZE, or lower -c or -ngl"

// Device implements ref.Machine.
func (m *Machine) Device() string { return m.device.Name }

// failed remembers an error of the device.
func (m *Machine) failed(err error) error {
	if err == nil {
		return nil
	}
	cure := "start again, with another --device if it keeps failing"
	if errors.Is(err, driver.ErrOutOfMemory) { // a driver may allocate a buffer only when it is first used
		cure = lessMemory
	}
	m.err = fmt.Errorf("%s failed: %w; %s", m.device.Name, err, cure)
	return m.err
}

// Close implements ref.Machine.
func (m *Machine) Close() error {
	m.device.turn.Lock()
	defer m.device.turn.Unlock()
	if errors.Is(m.err, errClosed) {
		return nil
	}
	if m.err != nil {
		_ = m.device.driver.Wait() // the pass that failed may have left work in flight
	}
	m.err = errClosed
	for _, p := range m.layout.programs {
		for _, r := range p.recordings {
			r.free()
		}
	}
	for _, b := range m.layout.buffers() {
		if b.handle != nil {
			b.handle.Free()
		}
	}
	return nil
}

// Run implements ref.Machine.
func (m *Machine) Run(source *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	p, err := m.accept(source, b)
	if err != nil {
		return nil, err
	}
	p.results = resized(p.results, len(p.outputs))
	best := b.Best && p.candidates != nil
	for _, s := range p.steps {
		if output, ok := s.op.(*ref.Output); ok {
			shape := p.Shapes[output.X]
			var columns []int32
			if best {
				p.columns = resized(p.columns, max(b.Count(shape), 1)*ref.BestCount)
				shape.Width, columns = ref.BestCount, p.columns[:b.Count(shape)*ref.BestCount]
			}
			p.results[s.index] = ref.Values{Data: resized(p.results[s.index].Data, b.Count(shape)*shape.Width), Width: shape.Width, Stride: shape.Width, Columns: columns}
		}
	}
	return p.results, m.run(p, b, p.results)
}

// RunInto is Run with the caller's memory for the outputs.
func (m *Machine) RunInto(source *ref.Program, b *ref.Batch, outputs []ref.Values) error {
	p, err := m.accept(source, b)
	if err != nil {
		return err
	}
	return m.run(p, b, outputs)
}

func (m *Machine) accept(source *ref.Program, b *ref.Batch) (*program, error) {
	p := m.layout.programs[source]
	if p == nil {
		return nil, fmt.Errorf("the program was not loaded on %s", m.device.Name)
	}
	return p, source.Check(b)
}

func (m *Machine) run(p *program, batch *ref.Batch, outputs []ref.Values) error {
	m.device.turn.Lock()
	defer m.device.turn.Unlock()
	if m.err != nil {
		return m.err
	}
	if err := m.growCache(p.cache, batch); err != nil {
		return err
	}
	o, err := p.outlineOf(batch)
	if err != nil {
		return err
	}
	if err := p.planWalks(&o, batch, mostSteps(m.device.Info.Kind)); err != nil {
		return err
	}
	for _, b := range m.layout.slabs(p, o) {
		image, err := m.image(p, batch, &b)
		if err != nil {
			return err
		}
		if err := m.write(b.upload, 0, bytesOf(image)); err != nil {
			return err
		}
	}
	for i := 0; p.cache != nil && i < len(p.cache.pools); i++ {
		if o.edits[i], err = m.uploadEdits(p, p.cache.pools[i], batch); err != nil {
			return err
		}
	}
	o.timed, o.best = m.Observe != nil, len(outputs) == 1 && outputs[0].Columns != nil
	if err := m.failed(m.replay(p, o)); err != nil {
		return err
	}
	return m.failed(m.readBack(p, batch, outputs))
}

// uploadEdits readies the batch's edits of a pool, if it has any, to start
// the pass. Those that exceed one list are made now.
func (m *Machine) uploadEdits(p *program, pool *pool, batch *ref.Batch) (some bool, err error) {
	m.edits = pool.appendEdits(append(m.edits[:0], 0), batch)
	for list := m.edits; len(list) > 1; {
		if some {
			var o outline
			o.edits[pool.Pool] = true
			if err := m.failed(m.replay(p, o)); err != nil {
				return false, err
			}
		}
		count := min(len(list)/2, kernel.MaxEdits)
		list[0] = uint32(count)
		if err := m.write(pool.editsUpload, 0, bytesOf(list[:1+2*count])); err != nil {
			return false, err
		}
		some, list = true, list[2*count:] // the next count takes the place of the last slot
	}
	return some, nil
}

func (m *Machine) replay(p *program, o outline) error {
	r, err := m.recorded(p, o)
	if err != nil {
		return err
	}
	return m.play(r)
}

func (m *Machine) play(r *recording) error {
	for _, s := range r.submissions {
		if err := m.device.driver.Submit(s.list); err != nil {
			return err
		}
		if err := m.device.driver.Wait(); err != nil {
			return err
		}
		if !r.outline.timed {
			continue
		}
		times, err := s.list.Times()
		if err != nil {
			return err
		}
		for i, took := range times {
			m.Observe(s.costs[i].label, took, s.costs[i].bytes)
		}
	}
	return nil
}

func (m *Machine) readBack(p *program, batch *ref.Batch, outputs []ref.Values) error {
	for _, s := range p.steps {
		output, ok := s.op.(*ref.Output)
		if !ok {
			continue
		}
		to, rows := outputs[s.index], batch.Count(p.Shapes[output.X])
		for _, piece := range p.outputs[s.index] {
			if err := m.readPiece(to, rows, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Machine) readPiece(to ref.Values, rows int, p piece) error {
	if rows == 0 {
		return nil
	}
	if to.Columns != nil {
		return m.readBest(to, rows, p)
	}
	if to.Stride == p.count {
		return m.device.driver.Read(p.handle, 4*int64(p.at), bytesOf(to.Data[:rows*p.count]))
	}
	m.words = resized(m.words, rows*p.count)
	if err := m.device.driver.Read(p.handle, 4*int64(p.at), bytesOf(m.words)); err != nil {
		return err
	}
	for r := range rows {
		copy(to.Row(r)[p.first:], floatsOf(m.words[r*p.count:][:p.count]))
	}
	return nil
}
