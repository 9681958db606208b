package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Miniature runs one of each kind of norm, gate, routing, recurrence and attention in some programs,
// with its own sizes and settings, so that a device compiles it just as it will
// for them. Attention has one key head, and meets a prompt, a tree and a lone row.
// It returns nil if the programs have none of those ops.
func Miniature(programs []*ref.Program) *Case {
	const prompt, window = ref.AttentionSpan + 2, 40
	m := miniature{Program: &ref.Program{Cache: &ref.Cache{Pages: 2, MinPages: 2}, MaxRows: prompt, MaxGathered: 1}, seen: map[string]int{}}
	for _, f := range []quant.Format{quant.Q8_0, quant.Q4_K} {
		if slices.ContainsFunc(ref.Matrices(programs), func(matrix *model.Matrix) bool { return matrix.Format.BlockSize() == f.BlockSize() }) {
			m.formats = append(m.formats, f)
		}
	}
	for _, p := range programs {
		var rotate *ref.Rotate
		layers := map[int]int{} // the miniature's, by the program's
		for _, op := range p.Ops {
			switch op := op.(type) {
			case *ref.Norm:
				m.once(func() {
					m.multiply(m.Norm(m.input(ref.Shape{Width: len(op.Gain), Gathered: true}), op.Gain, op.Epsilon))
				}, "norm", len(op.Gain))
			case *ref.Gate:
				single := p.Shapes[op.X].Width == 1
				m.once(func() { m.gate(op.Activation, single) }, "gate", op.Activation, single)
			case *ref.Experts:
				m.once(func() {
					x, logits := m.input(ref.Shape{Width: model.ExpertRows}), m.input(ref.Shape{Width: op.Count})
					m.multiply(addExperts(m.Program, ref.Experts{X: x, Logits: logits, Residual: x, Routing: op.Routing, Activation: op.Activation}, quant.Q8_0))
				}, "experts", op.Count, op.Used, op.OverAll, op.Scales != nil, op.Activation)
			case *ref.Convolve:
				taps := p.Cache.Layers[op.Layer].Recurrence.Taps
				m.once(func() { m.convolution(taps, op.Activation) }, "convolution", taps, op.Activation)
			case *ref.Delta:
				keyDim := p.Cache.Layers[op.Layer].Recurrence.KeyDim
				m.once(func() { m.delta(keyDim, *op) }, "delta", keyDim)
			case *ref.Rotate:
				rotate = op
			case *ref.Attend:
				state := p.Cache.Layers[op.Layer]
				if rotate == nil || rotate.Out != op.Query || state.Kind == model.Shared && !has(layers, state.From) {
					continue
				}
				queries := p.Shapes[op.Query].Width / state.KVHeads
				state.KVHeads, state.Window, state.From = 1, min(state.Window, window), layers[state.From]
				layers[op.Layer] = m.once(func() { m.attention(state, queries, *rotate, *op) }, state, queries, op.Cap, op.Sinks != nil, rotate.ValueNorm != nil)
			}
		}
	}
	if len(m.Ops) == 0 {
		return nil
	}
	batches := []ref.Batch{{}, {Rows: []ref.Row{{Position: prompt, Path: []int32{prompt}}, {Position: prompt, Path: []int32{prompt + 1}}}}, {Rows: []ref.Row{{Position: prompt + 1}}}}
	for position := range int32(prompt) {
		batches[0].Rows = append(batches[0].Rows, ref.Row{Position: position})
	}
	if m.Cache.Recurrent() {
		m.Cache.Snapshots.Least, m.Cache.Journal.Least = 1, 2
		load := ref.Step{Kind: ref.Load}
		batches[0].Walks = ref.LoneWalk(batches[0].Rows)
		batches[1].Walks = []ref.Walk{{load, {Kind: ref.Advance}, load, {Kind: ref.Advance, Place: 1, Row: 1}}}
		batches[2].Walks = []ref.Walk{{load, {Kind: ref.Replay, Place: 1}, {Kind: ref.Advance, Place: ref.Nowhere}}}
	}
	for i := range batches {
		b := &batches[i]
		b.Rows[0].Logits, b.Sequences = true, [][]int32{{1, 0}}
		for _, shape := range m.inputs {
			b.Inputs = append(b.Inputs, noise(b.Count(shape), shape.Width))
		}
	}
	return newCase(fmt.Sprint(slices.Sorted(maps.Keys(m.seen))), m.Program, batches)
}

type miniature struct {
	*ref.Program
	seen    map[string]int
	inputs  []ref.Shape
	formats []quant.Format // one for each size of block in the programs
}

func has(layers map[int]int, layer int) bool {
	_, ok := layers[layer]
	return ok
}

// once records something unless its like is there, and returns the number of layers that there were before it.
func (m *miniature) once(record func(), kind ...any) int {
	key := fmt.Sprint(kind...)
	if _, ok := m.seen[key]; !ok {
		m.seen[key] = len(m.Cache.Layers)
		record()
	}
	return m.seen[key]
}

func (m *miniature) input(shape ref.Shape) ref.Tensor {
	m.inputs = append(m.inputs, shape)
	return m.Input(shape)
}

// gate gates a row by itself, or by a single value.
func (m *miniature) gate(activation ref.Activation, single bool) {
	up := m.input(ref.Shape{Width: ref.MatrixSpan, Gathered: true})
	m.multiply(up)
	x := up
	if single {
		x = m.Slice(up, 0, 1)
	}
	m.multiply(m.Gate(activation, x, up, ref.None))
}

func (m *miniature) attention(state model.State, queries int, rotate ref.Rotate, attend ref.Attend) {
	rotate.Layer, attend.Layer = len(m.Cache.Layers), len(m.Cache.Layers)
	m.Cache.Layers = append(m.Cache.Layers, state)
	if rotate.Query = m.Scale(m.input(ref.Shape{Width: queries}), 0x1p-6); rotate.Key != ref.None {
		both := m.input(ref.Shape{Width: 2 * state.HeadDim})
		rotate.Key, rotate.Value = m.Slice(both, 0, state.HeadDim), m.Slice(both, state.HeadDim, state.HeadDim)
	}
	if attend.Sinks != nil {
		attend.Sinks = attend.Sinks[:queries/state.HeadDim]
	}
	attend.Query = m.Rotate(rotate)
	m.multiply(m.Attend(attend))
}

func (m *miniature) recurrent(r model.Recurrence) (layer int, x ref.Tensor) {
	m.Cache.Layers = append(m.Cache.Layers, model.State{Kind: model.Recurrent, Recurrence: r})
	return len(m.Cache.Layers) - 1, m.input(ref.Shape{Width: r.Channels})
}

func (m *miniature) convolution(taps int, activation ref.Activation) {
	const channels = 8
	layer, x := m.recurrent(model.Recurrence{Taps: taps, Channels: channels})
	m.Convolve(ref.Convolve{X: x, Layer: layer, Weights: noise(channels, taps).Data, Activation: activation})
}

// delta keeps the first of an op's heads.
func (m *miniature) delta(keyDim int, op ref.Delta) {
	op.Layer, op.X = m.recurrent(model.Recurrence{Taps: 2, KeyHeads: 1, ValueHeads: 1, KeyDim: keyDim, ValueDim: model.DeltaLanes, Channels: 2*keyDim + model.DeltaLanes})
	gates := m.input(ref.Shape{Width: 1})
	op.Beta, op.Decay, op.Bias, op.Rate = gates, gates, op.Bias[:1], op.Rate[:1]
	m.Delta(op)
}

// multiply has the op that gives x quantize it, in each size of block that its width allows.
func (m *miniature) multiply(x ref.Tensor) {
	var formats []quant.Format
	for _, f := range m.formats {
		if m.Shapes[x].Width%f.BlockSize() == 0 {
			formats = append(formats, f)
		}
	}
	if formats != nil {
		m.Multiply(x, linears(formats, 8, m.Shapes[x].Width)...)
	}
}
