package check

import (
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Quick is a small case that runs each kernel of a layer, on float weights.
func Quick() *Case {
	return decode("a small layer", small("qwen3", synth.Uniform(quant.F32)), slices.Repeat([]int{8}, 9))
}

// BuiltIn lists cases for every op, format and size of batch.
func BuiltIn() []*Case {
	cases := []*Case{Quick(), Halves()}
	for _, format := range quant.All {
		cases = append(cases, Product([]quant.Format{format}, 9*ref.MatrixSpan, []int{1, 5, 40}))
	}
	return append(cases,
		Product([]quant.Format{quant.Q4_K, quant.Q5_K, quant.Q6_K}, 2*ref.MatrixSpan, []int{1, 5, 40}),
		Product([]quant.Format{quant.IQ2_S, quant.IQ3_S, quant.IQ4_XS}, 2*ref.MatrixSpan, []int{1, 5, 40}),
		Product([]quant.Format{quant.Q5_0, quant.Q8_0}, 576, []int{1, 5, 40}),
		Experts(),
		decode("a long context", small("qwen2", synth.Uniform(quant.Q8_0)), []int{512, 500, 17, 1}),
		Windows([2]int{70, 0}, 800, []int{100, 100, 40, 1}),
		Sinks(2*ref.AttentionGroup-40, []int{70, 1}),
		states(),
		Recurrent("qwen35"),
		Recurrent("lfm2"),
		Elementwise(),
		Best(),
	)
}

// OnModel is a case that decodes a few arbitrary tokens with a model.
func OnModel(m *model.Model) *Case { return decode("the model", m, []int{6, 1}) }

// Windows decodes with layers that differ in their state, and with every option of Rotate and Attend.
// It starts at a position, before which the cache holds zeros.
func Windows(windows [2]int, start int32, passes []int) *Case {
	c := small("qwen3", nil).Config
	c.Layers, c.Width, c.Heads, c.HeadDim = 3, 32, 2, 6
	c.PerLayer = []model.Layer{
		{State: model.State{Window: windows[0]}},
		{State: model.State{KVHeads: 2, HeadDim: 10, Window: windows[1]}, Rope: model.Rope{Base: 100, Still: 2, Proportional: true}, KeyAsValue: true},
		{State: model.State{Kind: model.Shared}, Heads: 1},
	}
	c.QueryScale, c.ScoreCap, c.NormValues = model.QueryScale{Factor: 0.3, Growth: 0.2, Period: 50}, 3, true
	return decodeFrom(start, "windows and shared keys", synth.New(c, synth.Options{}), passes)
}

// Sinks decodes as Windows does, with and without a window, and with sinks among the scores and far to either side.
func Sinks(start int32, passes []int) *Case {
	c := small("qwen2", nil).Config
	c.Layers, c.Width, c.Heads, c.KVHeads, c.HeadDim = 2, 32, 4, 2, 8
	c.PerLayer = []model.Layer{{State: model.State{Window: 20}}, {}}
	m := synth.New(c, synth.Options{})
	m.Blocks[0].Sinks, m.Blocks[1].Sinks = []float32{1e9, 2.5, -0.7, -300}, []float32{7.3, -1e9, 40, 5}
	return decodeFrom(start, "attention sinks", m, passes)
}

// Recurrent takes a hybrid model through a prompt, and through trees of which a branch is accepted.
func Recurrent(architecture string) *Case {
	const prompt = 20
	m := synth.New(synth.Example(small(architecture, nil).Config), synth.Options{})
	p := &ref.Program{Cache: ref.NewCache(&m.Config, 1), MaxRows: 2 * prompt, MaxGathered: 3}
	p.Cache.Snapshots, p.Cache.Journal = ref.Quota{Least: 2}, ref.Quota{Least: 8}
	ref.Forward(p, m, ref.Taps{})

	var batches []ref.Batch
	pool, text := kv.NewPool(p.Cache), make([]int32, prompt)
	for i := range text {
		text[i] = int32(i * 7 % m.Vocabulary)
	}
	s := pool.Open(kv.Scope{}, nil, prompt, 0)
	for _, length := range []int{prompt, 1, 1} {
		var b kv.Batch
		s.Reserve(4)
		fork := b.Add(s, b.Extend(s, text[:length]...), 1)
		b.WantLogits()
		b.Add(s, fork, 2)
		b.WantLogits()
		last := b.Add(s, fork, 3)
		b.WantLogits()
		b.Seal(pool)
		leaf := &b.Rows[len(b.Rows)-1] // the sequence will write its path again, and the walk
		leaf.Path, b.Walks[0] = slices.Clone(leaf.Path), slices.Clone(b.Walks[0])
		batches = append(batches, b.Batch)
		s.Commit(last)
	}
	return newCase("the recurrent layers of "+architecture, p, batches)
}

// Product multiplies batches of so many rows by a matrix of each format.
func Product(formats []quant.Format, cols int, batchRows []int) *Case {
	const rows = 19 // whole tiles, and part of one
	return Products(formats, rows, cols, batchRows)
}

// Halves multiplies by F16 weights that are all subnormal, which a device's own conversion may flush.
func Halves() *Case {
	const cols = 64
	p := &ref.Program{MaxRows: 8, MaxGathered: 1}
	p.Multiply(p.Input(ref.Shape{Width: cols}), model.Linear{Matrix: synth.Matrix("tiny weights", quant.F16, 8, cols, 0, 0x1p-17)})
	return newCase("subnormal halves", p, []ref.Batch{{Rows: make([]ref.Row, p.MaxRows), Inputs: []ref.Values{noise(p.MaxRows, cols)}}})
}

// Products is Product with matrices of so many rows.
func Products(formats []quant.Format, rows, cols int, batchRows []int) *Case {
	p := &ref.Program{MaxRows: slices.Max(batchRows), MaxGathered: 1}
	p.Multiply(p.Input(ref.Shape{Width: cols}), linears(formats, rows, cols)...)
	return newCase(fmt.Sprintf("products with %v", formats), p, noisyBatches(batchRows, cols))
}

// noisyBatches have so many rows, and an input of each width.
func noisyBatches(batchRows []int, widths ...int) (batches []ref.Batch) {
	for _, count := range batchRows {
		b := ref.Batch{Rows: make([]ref.Row, count)}
		for _, width := range widths {
			b.Inputs = append(b.Inputs, noise(count, width))
		}
		batches = append(batches, b)
	}
	return batches
}

// Best asks for the best of wide rows, one of which is all ties.
func Best() *Case {
	const rows, width, cols = 3, 4133, 32
	p := &ref.Program{MaxRows: rows, MaxGathered: rows}
	linear := model.Linear{Matrix: synth.Matrix("random weights", quant.Q8_0, width, cols, 0, 1), Bias: slices.Repeat([]float32{-1}, width)}
	p.Multiply(p.Input(ref.Shape{Width: cols, Gathered: true}), linear)
	x := noise(rows, cols)
	clear(x.Row(1))
	return newCase("the best logits", p, []ref.Batch{{Rows: slices.Repeat([]ref.Row{{Logits: true}}, rows), Inputs: []ref.Values{x}, Best: true}})
}

// NormedProducts is Products for one row, which is normed first.
func NormedProducts(formats []quant.Format, rows, cols int) *Case {
	p := &ref.Program{MaxRows: 1, MaxGathered: 1}
	x := p.Input(ref.Shape{Width: cols})
	// Joining keeps the products in the scratch, as a layer's are.
	p.Join(p.Multiply(p.Norm(x, synth.Vector("gain", cols, 0, 1), 1e-5), linears(formats, rows, cols)...)...)
	return newCase(fmt.Sprintf("normed products with %v", formats), p, []ref.Batch{{Rows: make([]ref.Row, 1), Inputs: []ref.Values{noise(1, cols)}}})
}

func linears(formats []quant.Format, rows, cols int) (all []model.Linear) {
	for i, format := range formats {
		// The smaller weights make the scales of some formats subnormal.
		all = append(all, model.Linear{Matrix: synth.Matrix("random weights", format, rows, cols, uint64(i), 0x1p-10)})
	}
	return all
}

// noise has values of many sizes.
func noise(rows, width int) ref.Values {
	v := ref.Values{Data: synth.Vector("noise", rows*width, uint64(rows), 0), Width: width, Stride: width}
	for i, x := range v.Data {
		v.Data[i] = ref.Tame(float32(math.Ldexp(float64(x), i/32%7)))
	}
	return v
}

func small(architecture string, formats synth.Formats) *model.Model {
	c := synth.Tiny(architecture)
	c.Layers, c.Vocabulary, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.HeadDim = 1, 24, 96, 32, 2, 1, 16
	c.Rope.Factors = nil
	return synth.New(c, synth.Options{Formats: formats})
}

// decode runs passes of so many tokens, then a tree, and then a pass that first
// moves one of the tree's branches into place.
func decode(name string, m *model.Model, passes []int) *Case { return decodeFrom(0, name, m, passes) }

func decodeFrom(position int32, name string, m *model.Model, passes []int) *Case {
	var batches []ref.Batch
	var pages []int32
	row := func(position int32, path ...int32) ref.Row {
		for int(position)+len(path) >= len(pages)*ref.PageSize {
			pages = append(pages, int32(len(pages)))
		}
		token := (position*7919 + int32(len(path))*31 + 11) % int32(m.Vocabulary)
		return ref.Row{Token: token, Position: position, Path: path, Logits: len(path) > 0}
	}
	for _, count := range passes {
		var b ref.Batch
		for range count {
			b.Rows, position = append(b.Rows, row(position)), position+1
		}
		b.Rows[count-1].Logits = true
		batches = append(batches, b)
	}
	tree := []ref.Row{row(position, position), row(position, position+1), row(position+1, position+1, position+2)}
	tree[1].Token = (tree[1].Token + 1) % int32(m.Vocabulary)
	batches = append(batches, ref.Batch{Rows: tree}, ref.Batch{
		Moves: []ref.Move{{From: position + 1, To: position}, {From: position + 2, To: position + 1}},
		Rows:  []ref.Row{row(position+2, position+2), row(position+3, position+2, position+3)},
	})
	rows := max(slices.Max(passes), len(tree))
	cache := kv.NewCache(&m.Config, kv.Load{Context: len(pages) * ref.PageSize, Requests: 1, Rows: rows, Once: true})
	cache.Pages, cache.MinPages = len(pages), len(pages)
	for i := range batches {
		batches[i].Sequences = [][]int32{pages}
		kv.Ring(cache, &batches[i])
	}
	p := &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: len(tree)}
	ref.Forward(p, m, ref.Taps{})
	return newCase(name, p, batches)
}

// Elementwise runs each activation, each form of a norm, a slice and a soft cap.
func Elementwise() *Case {
	const rows, width, slice = 3, 320, 80
	p := &ref.Program{MaxRows: rows, MaxGathered: 1}
	x := p.Input(ref.Shape{Width: width})
	normed := p.NormAdd(x, synth.Vector("gain", slice, 0, 1), 1e-6, x)
	for f := range ref.Activations {
		p.Gate(f, x, normed, x)
	}
	p.Gate(ref.Sigmoid, p.Slice(x, 0, 1), normed, x)
	by := linears([]quant.Format{quant.Q8_0}, 19, width/2)[0]
	p.Multiply(p.Slice(p.ScaleAdd(x, 0.22, normed), slice, width/2), by)
	half := p.Slice(x, 1, width/2)
	p.MultiplyCapped(p.NormAdd(half, synth.Vector("gain", width/2, 1, 1), 1e-6, half), by, 0x1p-5)
	return newCase("activations, slices and a soft cap", p, []ref.Batch{{Rows: make([]ref.Row, rows), Inputs: []ref.Values{noise(rows, width)}}})
}

// states hands hidden states from one pass to the next, as a draft head does.
func states() *Case {
	const rows, width = 5, 70
	p, store := &ref.Program{MaxRows: rows, MaxGathered: rows}, &ref.Store{Slots: rows, Width: width}
	x, recalled := p.Input(ref.Shape{Width: width}), p.Recall(store)
	gated := p.Gate(ref.SiLU, x, ref.None, recalled)
	p.Keep(gated, store)
	p.Gather(p.Join(gated, recalled))
	batch := ref.Batch{Inputs: []ref.Values{noise(rows, width)}}
	for i := range int32(rows) {
		batch.Rows = append(batch.Rows, ref.Row{Recall: i, Keep: rows - 2 - i, Logits: i%2 == 0})
	}
	return newCase("kept states", p, []ref.Batch{batch, batch})
}
