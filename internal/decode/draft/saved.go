package draft

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/lockstep/lockstep/internal/decode/kv"
)

// SavedVersion changes with the form or the meaning of anything in Saved.
const SavedVersion = 1

// Saved is what a controller hands on to a later one. Either part may be nil.
type Saved struct {
	Timings []byte // of one target and draft on one device; they hold no text
	Table   []byte // the recycler's, of the zero scope; it holds traces of the replies
}

// MaxSavedBytes bounds each part of a Saved.
const MaxSavedBytes = savedEntries * entryBytes

const (
	savedEntries = 1 << 15
	entryBytes   = 8 + 4 + successors*(4+4)
	savedTries   = 8 // the most weight that another run's record of the stepper has
)

// timings are all relative, since the machine's speed as a whole is learnt from the first pass.
type timings struct {
	Pass, Step shape
	StepShare  float64       // as in Config; zero if the stepper never ran
	Found      [2][2]float64 // the stepper's hits and tries, when sampling and when greedy
}

// Save returns what has been learnt, which is nothing if no reply got past its first token.
func (c *Controller) Save() (s Saved) {
	if !c.taught {
		return s
	}
	m, t := c.memories.of(kv.Scope{}), timings{Pass: c.passCost.shape()}
	// A stepper that never ran is left out, so that a stale time cannot keep it idle for good.
	if c.stepCost.passes > 0 {
		t.Step, t.StepShare = c.stepCost.shape(), c.stepCost.cost(1)/c.passCost.cost(1)
		for i := range t.Found {
			step := m.trust[i == 1].step
			weight := savedTries / max(step.tries, savedTries)
			t.Found[i] = [2]float64{step.hits * weight, step.tries * weight}
		}
	}
	if c.compared {
		s.Timings, _ = binary.Append(nil, binary.LittleEndian, t) // its size is fixed
	}
	if len(m.recycled.entries) > 0 {
		s.Table = encodeEntries(m.recycled.latest(savedEntries))
	}
	return s
}

// Restore starts a new controller from what another has saved. A part that makes no sense is dropped.
func (c *Controller) Restore(s Saved) {
	m := c.memories.of(kv.Scope{})
	if entries, ok := c.decodeEntries(s.Table); ok {
		m.recycled.set(entries)
	}
	var t timings
	if len(s.Timings) != binary.Size(t) || binary.Read(bytes.NewReader(s.Timings), binary.LittleEndian, &t) != nil || !t.valid() {
		return
	}
	c.rounds, c.compared = 1, true // so the first round need not be plain
	c.passCost.start(c.passCost.cost(1), t.Pass)
	if t.StepShare > 0 {
		c.stepShape, c.config.StepShare = &t.Step, t.StepShare
	}
	for i, found := range t.Found {
		m.trust[i == 1] = trust{step: score{hits: found[0], tries: found[1]}}
	}
}

func (t *timings) valid() bool {
	ok := t.StepShare == 0 || within(t.StepShare, 1e-6, 1e3)
	for _, found := range t.Found {
		ok = ok && within(found[1], 0, savedTries+1) && within(found[0], 0, found[1])
	}
	for i := range knots {
		ok = ok && within(t.Pass[i], 0, logKnots[i]) && within(t.Step[i], 0, logKnots[i])
	}
	return ok
}

// within is false for NaN.
func within[T float32 | float64](x, least, most T) bool { return least <= x && x <= most }

// encodeEntries does without reflection, which would take longer than a short reply.
func encodeEntries(entries []entry) []byte {
	data, order := make([]byte, 0, len(entries)*entryBytes), binary.LittleEndian
	for i := range entries {
		e := &entries[i]
		data = order.AppendUint32(order.AppendUint64(data, e.key), math.Float32bits(e.rows))
		for _, s := range e.successors {
			data = order.AppendUint32(order.AppendUint32(data, uint32(s.token)), math.Float32bits(s.probability))
		}
	}
	return data
}

func (c *Controller) decodeEntries(data []byte) (entries []entry, ok bool) {
	if len(data)%entryBytes != 0 || len(data) > MaxSavedBytes {
		return nil, false
	}
	next := func() (word uint32) {
		word, data = binary.LittleEndian.Uint32(data), data[4:]
		return word
	}
	count := len(data) / entryBytes
	entries = make([]entry, count, count+count/4) // so that the first pass does not move them all
	for i := range entries {
		e := &entries[i]
		e.key = uint64(next()) | uint64(next())<<32
		if e.rows = math.Float32frombits(next()); !within(e.rows, 1, math.MaxUint16) {
			return nil, false
		}
		for j := range e.successors {
			s := successor{int32(next()), math.Float32frombits(next())}
			if e.successors[j] = s; !c.knows(s.token) || !within(s.probability, 0, 1.01) {
				return nil, false
			}
		}
	}
	return entries, true
}
