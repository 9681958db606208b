package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// walker is a kernel whose threads each take one column of a state through one
// walk, in registers. They share nothing that is written, so it has no barrier.
type walker struct {
	*ir.Kernel
	scratch, snapshots, journal ir.Buffer
	walks, start                ir.Int
	columns, column             ir.Int
}

func newWalker(name, doc string) walker {
	k := ir.New(name, doc+"\nIt takes a work-group for each Threads columns of each walk.")
	w := walker{Kernel: k, scratch: k.Writes("Scratch", ""), snapshots: k.Writes("Snapshots", ""), journal: k.Writes("Journal", "")}
	w.walks = k.Param("Walks", "their table, which begins with each row's entry, or None")
	starts := k.Param("Starts", "of each walk's steps and of what follows the last, counted from Walks")
	w.columns = k.Param("Columns", "that these snapshots have")
	groups := w.columns.Add(k.Threads).Plus(-1).Div(k.Threads)
	w.start, w.column = starts.Add(k.Group().Div(groups)), k.Group().Rem(groups).Mul(k.Threads).Add(k.Thread())
	return w
}

// moves is what a thread does for each kind of step, given the step's snapshot, entry or row.
type moves [kernel.Clear + 1]func(number ir.Int)

// walk ends the kernel. It loads each step during the one before.
func (w walker) walk(moves moves) *ir.Kernel {
	first, end := w.walks.Add(w.scratch.Get(w.start)), w.walks.Add(w.scratch.Get(w.start.Plus(1)))
	next := ir.NewVar(w.Kernel, "next", w.scratch.Get(first))
	w.For(first, ir.Select(w.column.Less(w.columns), end, first), ir.I(1), func(at ir.Int) {
		step := next.Get()
		next.Set(w.scratch.Get(at.Plus(1).Min(end.Plus(-1))))
		for kind, move := range moves {
			w.If(step.Mask(1<<kernel.StepBits-1).Equal(ir.I(kind)), func() { move(step.Shr(kernel.StepBits)) })
		}
	})
	return w.Kernel
}

// convolve always has MaxTaps, of which the oldest may have weights of zero.
func convolve() *ir.Kernel {
	const kept = model.MaxTaps - 1
	w := newWalker("Convolve", "is ref.Convolve. A snapshot is [Taps-1][Columns], and an entry is [Columns].")
	stored, taps, channels := w.Reads("Weights", ""), w.Param("Taps", ""), w.Param("Channels", "")
	channel := w.Param("First", "the channel of the first column").Add(w.column)
	x, out, activation := w.Param("X", ""), w.Param("Out", ""), w.Param("Activation", "SiLU or Identity")

	unused := ir.I(model.MaxTaps).Sub(taps)
	weights, past := ir.Private[ir.Float](w.Kernel, "weights", ir.I(model.MaxTaps)), ir.Private[ir.Float](w.Kernel, "past", ir.I(kept))
	eachUsed := func(count int, body func(i, tap ir.Int)) {
		for i := range count {
			w.If(unused.Less(ir.I(i+1)), func() { body(ir.I(i), ir.I(i).Sub(unused)) })
		}
	}
	zero := func(array ir.Array[ir.Float], count int) {
		for i := range count {
			array.Set(ir.I(i), ir.F(0))
		}
	}
	zero(weights, model.MaxTaps)
	zero(past, kept)
	eachUsed(model.MaxTaps, func(i, tap ir.Int) {
		weights.Set(i, stored.Float(tap.Mul(channels).Add(channel.Min(channels.Plus(-1)))))
	})

	shift := func(newest ir.Float) {
		for i := range kept - 1 {
			past.Set(ir.I(i), past.Get(ir.I(i+1)))
		}
		past.Set(ir.I(kept-1), newest)
	}
	inSnapshot := func(snapshot, tap ir.Int) ir.Int {
		return snapshot.Mul(taps.Plus(-1)).Add(tap).Mul(w.columns).Add(w.column)
	}
	inEntry := func(entry ir.Int) ir.Int { return entry.Mul(w.columns).Add(w.column) }
	return w.walk(moves{
		kernel.Clear: func(ir.Int) { zero(past, kept) },
		ref.Load: func(snapshot ir.Int) {
			eachUsed(kept, func(i, tap ir.Int) { past.Set(i, w.snapshots.Float(inSnapshot(snapshot, tap))) })
		},
		ref.Save: func(snapshot ir.Int) {
			eachUsed(kept, func(i, tap ir.Int) { w.snapshots.SetFloat(inSnapshot(snapshot, tap), past.Get(i)) })
		},
		ref.Replay: func(entry ir.Int) { shift(w.journal.Float(inEntry(entry))) },
		ref.Advance: func(row ir.Int) {
			at, entry := row.Mul(channels).Add(channel), w.scratch.Get(w.walks.Add(row))
			newest, sum := w.scratch.Float(x.Add(at)), ir.F(0)
			for i := range kept {
				sum = sum.Add(weights.Get(ir.I(i)).Mul(past.Get(ir.I(i))))
			}
			sum = tame(sum.Add(weights.Get(ir.I(kept)).Mul(newest))).AsFloat()
			silu := evaluate(formula.Activations[ref.SiLU](input(sum))).float
			w.scratch.Set(out.Add(at), tame(ir.Select(activation.Equal(ir.I(int(ref.SiLU))), silu, sum)))
			w.If(given(entry), func() { w.journal.SetFloat(inEntry(entry), newest) })
			shift(newest)
		},
	})
}

// deltaHeads describes the value heads of a layer that lie in one bank, and their records.
type deltaHeads struct {
	keyDim, valueDim, keyHeads, total ir.Int
	first, count                      ir.Int
	x, records                        ir.Int
}

func deltaParams(k *ir.Kernel) deltaHeads {
	return deltaHeads{
		keyDim: k.Param("KeyDim", ""), valueDim: k.Param("ValueDim", ""), keyHeads: k.Param("KeyHeads", ""), total: k.Param("ValueHeads", "in the layer"),
		first: k.Param("FirstHead", "of those in this journal"), count: k.Param("Heads", "in this journal"),
		x: k.Param("X", ""), records: k.Param("Records", "of each row's heads"),
	}
}

func (h deltaHeads) keys() ir.Int   { return h.keyHeads.Mul(h.keyDim) }
func (h deltaHeads) values() ir.Int { return h.total.Mul(h.valueDim) }

// rowOfX is where a row's queries start.
func (h deltaHeads) rowOfX(row ir.Int) ir.Int {
	return h.x.Add(row.Mul(h.keys().Times(2).Add(h.values())))
}

func (h deltaHeads) record(row, head ir.Int) ir.Int {
	return h.records.Add(row.Mul(h.total).Add(h.first).Add(head).Mul(h.keyDim.Times(2).Plus(kernel.HeadKey)))
}

func (h deltaHeads) entry(entry, head ir.Int) ir.Int {
	return entry.Mul(h.count).Add(head).Mul(h.keyDim.Add(h.valueDim).Plus(kernel.HeadKey))
}

func deltaRecords() *ir.Kernel {
	k := ir.New("DeltaRecords", "does all of ref.Delta that depends on no state, and writes the journal's decays and keys.\nIt takes a work-group for each head of each row.")
	scratch, journal, vectors := k.Writes("Scratch", ""), k.Writes("Journal", ""), k.Reads("Vectors", "the biases, then the rates")
	h, n := deltaParams(k), normParams(k)
	walks, beta, decay := k.Param("Walks", "as Delta has it"), k.Param("Beta", ""), k.Param("Decay", "")
	queryGain, keyGain := k.Param("QueryGain", "as bits").AsFloat(), k.Param("KeyGain", "as bits").AsFloat()

	row, head := k.Group().Div(h.count), k.Group().Rem(h.count)
	inLayer := h.first.Add(head)
	queries := h.rowOfX(row).Add(inLayer.Rem(h.keyHeads).Mul(h.keyDim))
	keys := queries.Add(h.keys())
	queryScale, keyScale := n.scale(scratch, queries, h.keyDim), n.scale(scratch, keys, h.keyDim)
	record, entry := h.record(row, head), scratch.Get(walks.Add(row))
	writeBoth := func(field ir.Int, value formula.Value) {
		bits := evaluate(value).bits
		scratch.Set(record.Add(field), bits)
		k.If(given(entry), func() { journal.Set(h.entry(entry, head).Add(field), bits) })
	}
	k.Share(h.keyDim, func(i ir.Int) {
		normed := func(x ir.Int, scale, gain ir.Float) formula.Value {
			return formula.Tame(formula.Normed(input(scratch.Float(x.Add(i))), input(scale), input(gain)))
		}
		writeBoth(i.Plus(kernel.HeadKey), formula.Lift(normed(keys, keyScale, keyGain), ref.KeyFloor))
		scratch.Set(record.Add(h.keyDim).Add(i).Plus(kernel.HeadKey), evaluate(normed(queries, queryScale, queryGain).Flush(formula.Float(ref.KeyFloor))).bits)
	})
	k.If(k.Thread().Equal(ir.I(0)), func() {
		own := func(tensor ir.Int) formula.Value {
			return input(scratch.Float(tensor.Add(row.Mul(h.total)).Add(inLayer)))
		}
		scratch.Set(record.Plus(kernel.HeadStrength), evaluate(formula.Tame(formula.Activations[ref.Sigmoid](own(beta)))).bits)
		writeBoth(ir.I(kernel.HeadDecay), formula.Decay(own(decay), input(vectors.Float(inLayer)), input(vectors.Float(h.total.Add(inLayer)))))
	})
	return k
}

func delta() *ir.Kernel {
	const wide = 4
	w := newWalker("Delta", "ends ref.Delta, after DeltaRecords. A snapshot is [KeyDim][Columns].")
	dims, unroll := w.Special("Dims", "at least KeyDim"), w.Special("Unroll", "4, or Dims if that is KeyDim, which keeps a column in registers")
	h, out := deltaParams(w.Kernel), w.Param("Out", "")
	head, inHead := w.column.Div(h.valueDim), w.column.Rem(h.valueDim)
	inLayer := h.first.Mul(h.valueDim).Add(w.column)

	state := ir.Private[ir.Float](w.Kernel, "state", dims)
	sweep := func(body func(first ir.Int)) {
		w.For(ir.I(0), ir.Select(unroll.Equal(dims), dims, h.keyDim), unroll, func(base ir.Int) {
			w.Unrolled(unroll.Over(wide), func(i ir.Int) { body(base.Add(i.Times(wide))) })
		})
	}
	each := func(body func(i ir.Int)) {
		sweep(func(first ir.Int) {
			for i := range wide {
				body(first.Plus(i))
			}
		})
	}
	// eachInSnapshot steps one address along, since a compiler would keep all their offsets in registers.
	eachInSnapshot := func(snapshot ir.Int, body func(i, at ir.Int)) {
		next := ir.NewVar(w.Kernel, "at", snapshot.Mul(h.keyDim).Mul(w.columns).Add(w.column))
		each(func(i ir.Int) {
			at := next.Get()
			body(i, at)
			next.Set(at.Add(w.columns))
		})
	}
	change := func(first ir.Int, decay ir.Float, keys []ir.Int, correction ir.Float) {
		for i, key := range keys {
			state.Set(first.Plus(i), decay.Mul(state.Get(first.Plus(i))).Add(key.AsFloat().Mul(correction)))
		}
	}
	read := func(sum ir.Var[ir.Float], first ir.Int, by []ir.Int) {
		for i, factor := range by {
			sum.Set(sum.Get().Add(state.Get(first.Plus(i)).Mul(factor.AsFloat())))
		}
	}
	correctionIn := func(entry ir.Int) ir.Int { return h.entry(entry, head).Add(h.keyDim).Add(inHead).Plus(kernel.HeadKey) }
	return w.walk(moves{
		kernel.Clear: func(ir.Int) { each(func(i ir.Int) { state.Set(i, ir.F(0)) }) },
		ref.Load: func(snapshot ir.Int) {
			eachInSnapshot(snapshot, func(i, at ir.Int) { state.Set(i, w.snapshots.Float(at)) })
		},
		ref.Save: func(snapshot ir.Int) {
			eachInSnapshot(snapshot, func(i, at ir.Int) { w.snapshots.SetFloat(at, state.Get(i)) })
		},
		ref.Replay: func(entry ir.Int) {
			at := h.entry(entry, head)
			decay, correction := w.journal.Float(at.Plus(kernel.HeadDecay)), w.journal.Float(correctionIn(entry))
			sweep(func(first ir.Int) {
				change(first, decay, w.journal.Words(at.Plus(kernel.HeadKey), first, wide), correction)
			})
		},
		ref.Advance: func(row ir.Int) {
			record, entry := h.record(row, head), w.scratch.Get(w.walks.Add(row))
			keys := record.Plus(kernel.HeadKey)
			decay, strength := w.scratch.Float(record.Plus(kernel.HeadDecay)), w.scratch.Float(record.Plus(kernel.HeadStrength))
			value := w.scratch.Float(h.rowOfX(row).Add(h.keys().Times(2)).Add(inLayer))

			held := ir.NewVar(w.Kernel, "held", ir.F(0))
			sweep(func(first ir.Int) { read(held, first, w.scratch.Words(keys, first, wide)) })
			missing := formula.Correction(input(value), formula.Tame(input(held.Get())), input(decay), input(strength))
			correction := ir.NewVar(w.Kernel, "correction", evaluate(missing).float).Get()
			w.If(given(entry), func() { w.journal.SetFloat(correctionIn(entry), correction) })

			result := ir.NewVar(w.Kernel, "result", ir.F(0))
			sweep(func(first ir.Int) {
				change(first, decay, w.scratch.Words(keys, first, wide), correction)
				read(result, first, w.scratch.Words(keys.Add(h.keyDim), first, wide))
			})
			w.scratch.Set(out.Add(row.Mul(h.values())).Add(inLayer), tame(result.Get()))
		},
	})
}
