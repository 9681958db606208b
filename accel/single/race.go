package single

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/gpu"
)

const (
	leastRaced = 1 << 18 // weights; a product with fewer is over too soon to tell
	raceRounds = 3
	raceBytes  = 256 << 20 // of weights: more than a GPU's cache holds
	raceWork   = 1 << 35
)

type timing struct {
	Tiling Tiling
	Took   time.Duration
}

// rank orders tilings by their time on this device, which it takes once and
// remembers. One that does not compile is left out, until it does.
func (m *Machine) rank(f *family, rows int, tilings []Tiling) (ranked []timing, err error) {
	m.device.turn.Lock()
	defer m.device.turn.Unlock()
	tilings = slices.DeleteFunc(tilings, func(t Tiling) bool { return m.device.lossBy(t).Load() != nil })
	for _, t := range tilings {
		ranked = append(ranked, timing{Tiling: t})
	}
	if len(tilings) < 2 || f.jobs[0].weightCount() < leastRaced {
		return ranked, nil
	}
	entry := m.device.remembered(fmt.Sprint("times ", f.shape, rows), tilings...)
	var times []time.Duration
	known := json.Unmarshal(entry.Load(), &times) == nil && len(times) == len(tilings)
	for i := 0; known && i < len(times); i++ {
		if times[i] == 0 {
			r, _ := m.heat(f, rows, tilings[i])
			known = r.err != nil
		}
	}
	if !known {
		if times, err = m.race(f, rows, tilings); err != nil {
			return nil, m.failed(err)
		}
		if data, err := json.Marshal(times); err == nil {
			entry.Store(data)
		}
	}
	for i, took := range times {
		ranked[i].Took = took
	}
	slices.SortStableFunc(ranked, func(a, b timing) int { return cmp.Compare(a.Took, b.Took) })
	return slices.DeleteFunc(ranked, func(t timing) bool { return t.Took == 0 }), nil
}

// heat collects the commands of as many of a family's jobs as make a fair test.
func (m *Machine) heat(f *family, rows int, tiling Tiling) (r *recorder, jobs int) {
	r = m.newRecorder(f.program, outline{sizes: sizes{best: f.candidates != nil}})
	b := &slab{scratch: m.layout.scratch[0], rows: rows, gathered: rows}
	var bytes, work int64
	for job, j := range f.jobs {
		if f.capacity(job) < rows || bytes >= raceBytes || work >= raceWork {
			continue
		}
		if j.norm != nil && rows == 1 && !tiling.Normed {
			r.step(f.steps[job]-1, b)
		}
		launch, c := r.product(b, j, tiling)
		r.launch(launch, c)
		bytes, work, jobs = bytes+int64(c.bytes), work+int64(c.work), jobs+1
	}
	return r, jobs
}

// race takes turns between tilings, and returns each one's best time for a job, or zero if it did not compile.
func (m *Machine) race(f *family, rows int, tilings []Tiling) (times []time.Duration, err error) {
	if op := f.jobs[0].experts; op != nil {
		if err := m.seatAtRandom(f.program, op, rows); err != nil {
			return nil, err
		}
	}
	recordings, jobs := make([]*recording, len(tilings)), 0
	for i, tiling := range tilings {
		var r *recorder
		if r, jobs = m.heat(f, rows, tiling); r.err != nil {
			continue
		}
		if recordings[i], err = r.finish(); err != nil {
			return nil, err
		}
		defer recordings[i].free()
	}
	times = make([]time.Duration, len(tilings))
	for range raceRounds {
		for i, r := range recordings {
			if r == nil {
				continue
			}
			start := time.Now()
			if err := m.play(r); err != nil {
				m.device.blame(tilings[i], err)
				return nil, err
			}
			took := max(time.Since(start)/time.Duration(jobs), 1)
			times[i] = min(cmp.Or(times[i], took), took)
		}
	}
	return times, nil
}

// blame notes a tiling that has lost the device, so that the next start does without it.
func (d *Device) blame(t Tiling, err error) {
	if errors.Is(err, driver.ErrLost) {
		d.lossBy(t).Store([]byte(err.Error()))
	}
}

func (d *Device) lossBy(t Tiling) driver.CacheEntry { return d.remembered("lost", t) }

// remembered is where a finding about tilings is kept. It holds for one device, driver and release of their kernels.
func (d *Device) remembered(what string, tilings ...Tiling) driver.CacheEntry {
	code := sha256.New()
	for _, t := range tilings {
		source, _ := t.launch(gpu.Multiply{Formats: -1, Cap: -1}, norming{}, 1).Variant.Source(d.Info) // compiling reports that error
		code.Write(append(source.SPIRV, source.OpenCL...))
	}
	return driver.Remembered("tilings 1", d.Info.Name, d.Info.DriverVersion, d.plain, what, tilings, code.Sum(nil))
}
