package cpu

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// deltaNet is a compiled Delta. First it works out what each row brings, which depends on
// no state. Then each block of the state takes a whole walk, and so stays in the cache.
type deltaNet struct {
	*pass
	model.Recurrence
	op     *ref.Delta
	states *states
	parts  stateParts

	norms [2]ref.Norm // of the queries and the keys, with padded gains
	zeros []float32   // a block
}

// deltaRow is what a row brings.
type deltaRow struct{ queries, keys, strengths, decays []float32 }

func (s *pass) delta(op *ref.Delta) func() {
	d := &deltaNet{pass: s, Recurrence: s.cache.Layers[op.Layer].Recurrence, op: op, states: s.cache.states}
	d.parts, d.zeros = d.states.parts[op.Layer], wholeRow(s.orConstant(ref.None, 0, d.KeyDim*ref.Lanes), 0)
	d.norms[0], d.norms[1] = ref.DeltaNorms(d.KeyDim)
	for i := range d.norms {
		d.norms[i].Gain = paddedCopy(d.norms[i].Gain)
	}
	prepare, walk := s.eachRow(op.X, d.prepare), d.walk
	return func() {
		sized(&s.deltaRows, len(s.batch.Rows)*d.rowSize())
		prepare()
		s.pool.run(len(s.batch.Walks)*d.blocks(), walk)
	}
}

func (d *deltaNet) blocks() int  { return d.ValueHeads * ceilDiv(d.ValueDim, ref.Lanes) }
func (d *deltaNet) rowSize() int { return padded(2 * (d.Keys() + d.ValueHeads)) }

func (d *deltaNet) row(r int) deltaRow {
	all, keys := d.deltaRows[r*d.rowSize():], d.Keys()
	return deltaRow{all[:keys], all[keys : 2*keys], all[2*keys:][:d.ValueHeads], all[2*keys+d.ValueHeads:][:d.ValueHeads]}
}

func (d *deltaNet) prepare(w *worker, r int) {
	row, x, head := d.row(r), d.tensors[d.op.X].Row(r), sized(&w.floats, padded(d.KeyDim))
	for i, to := range [...][]float32{row.queries, row.keys} {
		floor := [...]func(out []float32){d.kernels.FloorQuery, d.kernels.FloorKey}[i]
		for first := 0; first < len(to); first += d.KeyDim {
			clear(head[copy(head[:d.KeyDim], x[i*len(to)+first:]):])
			d.norm(head, head, d.norms[i].Gain, d.KeyDim, d.norms[i].Epsilon)
			floor(head)
			copy(to[first:], head[:d.KeyDim])
		}
	}
	betas, decays := d.tensors[d.op.Beta].Row(r), d.tensors[d.op.Decay].Row(r)
	for h := range d.ValueHeads {
		row.strengths[h], row.decays[h] = d.op.Gates(h, betas[h], decays[h])
	}
	if place := d.states.entries[r]; place != ref.Nowhere {
		entry := d.states.journal.mapped[place]
		copy(entry[d.parts.keys:], row.keys)
		copy(entry[d.parts.decays:], row.decays)
	}
}

// walk takes one block through one walk. The state is read where it lies, and is
// written straight to a snapshot if that is where the next step would copy it.
func (d *deltaNet) walk(w *worker, item int) {
	walk, block, size := d.batch.Walks[item/d.blocks()], item%d.blocks(), len(d.zeros)
	inHead := d.blocks() / d.ValueHeads
	head, skipped := block/inHead, block%inHead*ref.Lanes
	column, columns, key := head*d.ValueDim+skipped, min(ref.Lanes, d.ValueDim-skipped), head%d.KeyHeads*d.KeyDim

	scratch := sized(&w.floats, size+2*ref.Lanes)
	work, vector, unrecorded := scratch[:size], scratch[size:][:ref.Lanes], scratch[size+ref.Lanes:]
	snapshot := func(place int32) []float32 {
		if place == ref.Nowhere {
			return d.zeros
		}
		return d.states.snapshots.mapped[place][d.parts.blocks+block*size:][:size]
	}
	corrections := func(place int32) []float32 {
		if place == ref.Nowhere {
			return unrecorded
		}
		return d.states.journal.mapped[place][d.parts.corrections+block*ref.Lanes:][:ref.Lanes]
	}

	var state []float32
	for i, step := range walk {
		changed := work
		if i+1 < len(walk) && walk[i+1].Kind == ref.Save {
			changed = snapshot(walk[i+1].Place)
		}
		switch step.Kind {
		case ref.Load:
			changed = snapshot(step.Place)
		case ref.Save:
			if changed = snapshot(step.Place); &changed[0] != &state[0] {
				copy(changed, state)
			}
		case ref.Replay:
			entry := d.states.journal.mapped[step.Place]
			keys := entry[d.parts.keys+key:][:d.KeyDim]
			d.kernels.ChangeState(vector, changed, state, keys, corrections(step.Place), keys, entry[d.parts.decays+head])
		case ref.Advance:
			row, correction := d.row(int(step.Row)), corrections(step.Place)
			keys, values := row.keys[key:][:d.KeyDim], d.tensors[d.op.X].Row(int(step.Row))[2*d.Keys():]
			clear(vector[copy(vector, values[column:][:columns]):])
			d.kernels.ReadState(correction, state, keys)
			d.kernels.Correct(correction, vector, row.decays[head], row.strengths[head])
			d.kernels.ChangeState(vector, changed, state, keys, correction, row.queries[key:][:d.KeyDim], row.decays[head])
			copy(d.tensors[d.op.Out].Row(int(step.Row))[column:], vector[:columns])
		}
		state = changed
	}
}
