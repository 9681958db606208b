package conformance

import (
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

var opCases = []struct {
	name string
	draw func(*rapid.T) testCase
}{
	{"Embed", embedCase},
	{"Norm", normCase},
	{"Gate", gateCase},
	{"Slice", sliceCase},
	{"Multiply", multiplyCase},
	{"Experts", expertsCase},
	{"SoftCap", softCapCase},
	{"Copies", copiesCase},
	{"RotateAndAttend", attentionCase},
	{"Convolve", convolveCase},
	{"Delta", deltaCase},
}

const mostRows = 40

func newProgram() *ref.Program { return &ref.Program{MaxRows: mostRows, MaxGathered: mostRows} }

// withInputs runs a program on two batches of random inputs, so that whatever
// the first leaves behind meets the second.
func withInputs(t *rapid.T, n noise, p *ref.Program) testCase {
	c := testCase{programs: []*ref.Program{p}}
	for range 2 {
		batch := ref.Batch{Rows: n.rows(rapid.IntRange(1, mostRows).Draw(t, "rows"))}
		n.fillInputs(p, &batch)
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	return c
}

func (n noise) fillInputs(p *ref.Program, batch *ref.Batch) {
	for _, op := range p.Ops {
		if input, ok := op.(*ref.Input); ok {
			shape := p.Shapes[input.Out]
			batch.Inputs = append(batch.Inputs, n.values(batch.Count(shape), shape.Width))
		}
	}
}

func drawShape(t *rapid.T) ref.Shape {
	return ref.Shape{Width: drawWidth(t), Gathered: rapid.Bool().Draw(t, "gathered")}
}

// maybeInput is an input of the given shape, or None.
func maybeInput(t *rapid.T, p *ref.Program, shape ref.Shape, name string) ref.Tensor {
	if rapid.Bool().Draw(t, name) {
		return p.Input(shape)
	}
	return ref.None
}

func embedCase(t *rapid.T) testCase {
	n, p, width := drawNoise(t), newProgram(), drawWidth(t)
	table := n.matrix(drawFormat(t, width), rapid.IntRange(1, 70).Draw(t, "tokens"), width, rapid.IntRange(-16, 4).Draw(t, "size"))
	p.Output(p.Embed(table))
	c := withInputs(t, n, p)
	for _, pass := range c.passes {
		for i := range pass.batch.Rows {
			pass.batch.Rows[i].Token = n.Int32N(int32(table.Rows))
		}
	}
	return c
}

func normCase(t *rapid.T) testCase {
	n, p, shape := drawNoise(t), newProgram(), drawShape(t)
	gain, epsilon := n.values(1, shape.Width).Data, rapid.SampledFrom([]float32{1e-5, 1e-6, 0}).Draw(t, "epsilon")
	shape.Width *= rapid.SampledFrom([]int{1, 3, 1, 2}).Draw(t, "slices")
	n.outputAndMultiply(p, p.NormAdd(p.Input(shape), gain, epsilon, maybeInput(t, p, shape, "residual")))
	return withInputs(t, n, p)
}

func gateCase(t *rapid.T) testCase {
	n, p, shape := drawNoise(t), newProgram(), drawShape(t)
	x, up, residual := p.Input(shape), maybeInput(t, p, shape, "up"), maybeInput(t, p, shape, "residual")
	for f := range ref.Activations {
		p.Output(p.Gate(f, x, up, residual))
	}
	if up != ref.None {
		n.outputAndMultiply(p, p.Gate(ref.Sigmoid, p.Input(ref.Shape{Width: 1, Gathered: shape.Gathered}), up, residual))
	}
	n.outputAndMultiply(p, p.ScaleAdd(x, n.values(1, 1).Data[0], residual))
	return withInputs(t, n, p)
}

func sliceCase(t *rapid.T) testCase {
	n, p, shape := drawNoise(t), newProgram(), drawShape(t)
	before, after := rapid.IntRange(0, 300).Draw(t, "before"), rapid.IntRange(0, 70).Draw(t, "after")
	x := p.Input(ref.Shape{Width: before + shape.Width + after, Gathered: shape.Gathered})
	n.outputAndMultiply(p, p.Slice(x, before, shape.Width))
	return withInputs(t, n, p)
}

// outputAndMultiply also has a Multiply read the result of the last op, which
// may have readied it for that. The weights are F32, which any width allows.
func (n noise) outputAndMultiply(p *ref.Program, x ref.Tensor) {
	p.Output(p.Multiply(x, model.Linear{Matrix: n.matrix(quant.F32, 3, p.Shapes[x].Width, 0)})[0])
	p.Output(x)
}

func multiplyCase(t *rapid.T) testCase {
	n, p, shape := drawNoise(t), newProgram(), drawShape(t)
	x := p.Input(shape)
	linears := make([]model.Linear, rapid.IntRange(1, 3).Draw(t, "matrices"))
	for i := range linears {
		format, rows := drawFormat(t, shape.Width), rapid.IntRange(1, 70).Draw(t, "height")
		// Small weights make the F16 scales subnormal.
		linears[i].Matrix = n.matrix(format, rows, shape.Width, rapid.IntRange(-16, 8).Draw(t, "size"))
		if !format.IsFloat() && n.IntN(4) == 0 {
			linears[i].Matrix = n.extremeMatrix(format, rows, shape.Width)
		}
		if rapid.Bool().Draw(t, "bias") {
			linears[i].Bias = n.vector(rows, 0, 0)
		}
	}
	if len(linears) == 1 {
		residual := maybeInput(t, p, ref.Shape{Width: linears[0].Matrix.Rows, Gathered: shape.Gathered}, "residual")
		p.Output(p.MultiplyAdd(x, linears[0], residual))
	} else {
		for _, out := range p.Multiply(x, linears...) {
			p.Output(out)
		}
	}
	return withStripes(t, n, withInputs(t, n, p))
}

func withStripes(t *rapid.T, n noise, c testCase) testCase {
	if rapid.Bool().Draw(t, "stripes") {
		for stripe := int32(n.IntN(2)); stripe < 5; stripe += 1 + n.Int32N(2) {
			c.passes[0].batch.Stripes = append(c.passes[0].batch.Stripes, stripe)
		}
	}
	return c
}

// softCapCase keeps to one format and one limit, since a GPU compiles a kernel for each.
func softCapCase(t *rapid.T) testCase {
	n, p, shape := drawNoise(t), newProgram(), drawShape(t)
	rows := rapid.IntRange(1, 200).Draw(t, "height")
	linear := model.Linear{Matrix: n.matrix(quant.F32, rows, shape.Width, rapid.IntRange(-16, 8).Draw(t, "size"))}
	if rapid.Bool().Draw(t, "bias") {
		linear.Bias = n.vector(rows, 0, 0)
	}
	p.Output(p.MultiplyCapped(p.Input(shape), linear, 30))
	return withStripes(t, n, withInputs(t, n, p))
}

// copiesCase has one program keep joined inputs, and another recall and gather them.
func copiesCase(t *rapid.T) testCase {
	n, keep, recall := drawNoise(t), newProgram(), newProgram()
	parts := make([]ref.Tensor, rapid.IntRange(1, 3).Draw(t, "parts"))
	for i := range parts {
		parts[i] = keep.Input(ref.Shape{Width: rapid.IntRange(1, 100).Draw(t, "width")})
	}
	joined := keep.Join(parts...)
	store := &ref.Store{Slots: 2 * mostRows, Width: keep.Shapes[joined].Width}
	keep.Keep(joined, store)
	keep.Output(joined)
	recall.Output(recall.Gather(recall.Recall(store)))

	c, recalls := withInputs(t, n, keep), withInputs(t, n, recall)
	c.programs, c.passes = append(c.programs, recall), append(c.passes, recalls.passes...)
	for _, pass := range c.passes {
		slots := n.Perm(store.Slots + 10)
		for i := range pass.batch.Rows {
			row := &pass.batch.Rows[i]
			row.Keep, row.Recall = int32(max(slots[i]-10, -1)), n.Int32N(int32(store.Slots))
		}
	}
	return c
}

// attentionCase fills the cache up to near the edge of a span or a group, with
// a program that only stores, and then attends from a script's rows.
func attentionCase(t *rapid.T) testCase {
	n := drawNoise(t)
	state := model.State{
		KVHeads: rapid.IntRange(1, 2).Draw(t, "kvHeads"),
		HeadDim: rapid.SampledFrom([]int{16, 64, 2, 128, 24, 80}).Draw(t, "headDim"),
	}
	// Each option is a variant of the GPU kernels, so they come in few combinations.
	options := rapid.SampledFrom([]string{"none", "window", "none", "all"}).Draw(t, "options")
	if options != "none" {
		state.Window = rapid.SampledFrom([]int{64, 1, 7, 65, 130, 1000, 1100}).Draw(t, "window")
	}
	shared := state
	shared.Kind, shared.From = model.Shared, 1
	cache := &ref.Cache{Layers: []model.State{{KVHeads: 1, HeadDim: 4}, state, shared}}
	heads := state.KVHeads * rapid.SampledFrom([]int{1, 2, 3, 4, 7}).Draw(t, "group")
	rotate := ref.Rotate{Layer: 1, Rope: model.Rope{Base: 10000}, Epsilon: 1e-6}
	if rapid.Bool().Draw(t, "norms") {
		rotate.QueryNorm, rotate.KeyNorm = n.vector(state.HeadDim, 1, 0), n.vector(state.HeadDim, 1, 0)
		rotate.Rope.Factors = n.vector(state.HeadDim/2, 4, 1)
	}
	var scoreCap float32
	if options == "all" {
		scoreCap, rotate.ValueNorm = rapid.SampledFrom([]float32{50, 0.01, 1000}).Draw(t, "cap"), n.vector(state.HeadDim, 1, 0)
		rotate.Scale = model.QueryScale{Factor: rapid.SampledFrom([]float32{0, 1, 1e-6, 1e3}).Draw(t, "scale"), Growth: 0.1, Period: 60}
	}
	var sinks []float32
	if rapid.Bool().Draw(t, "sinks") { // among the scores, at the edge of mattering, and far to either side
		sinks = n.vector(heads, 0, 2)
		for i := range sinks {
			sinks[i] += []float32{0, 0, 8, 25, -20, 200, -200, 1e12, -1e12}[n.IntN(9)]
		}
	}
	record := func(p *ref.Program) ref.Tensor {
		p.Cache = cache
		rotate.Query = p.Input(ref.Shape{Width: heads * state.HeadDim})
		rotate.Key = p.Input(ref.Shape{Width: state.KVHeads * state.HeadDim})
		rotate.Value = p.Input(ref.Shape{Width: state.KVHeads * state.HeadDim})
		return p.Rotate(rotate)
	}
	fill, attend := &ref.Program{MaxRows: 512, MaxGathered: 512}, newProgram()
	record(fill)
	queries := record(attend)
	attend.Output(queries)
	attend.Output(attend.Attend(ref.Attend{Query: queries, Layer: rotate.Layer, Cap: scoreCap, Sinks: sinks}))
	attend.Output(attend.Attend(ref.Attend{Query: queries, Layer: rotate.Layer, Cap: scoreCap, Ahead: scriptRows}))
	if options == "all" {
		borrowed := attend.Rotate(ref.Rotate{Query: rotate.Query, Layer: 2, Rope: model.Rope{Base: 100}})
		attend.Output(attend.Attend(ref.Attend{Query: borrowed, Layer: 2, Cap: scoreCap}))
	}

	c := testCase{programs: []*ref.Program{attend, fill}}
	wild := rapid.Bool().Draw(t, "wild")
	add := func(p *ref.Program, batch ref.Batch) {
		n.fillInputs(p, &batch)
		for _, input := range batch.Inputs {
			if !wild { // one huge key would take all the weight, and hide the rest
				copy(input.Data, n.vector(len(input.Data), 0, 1))
			}
		}
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	depth := rapid.SampledFrom([]int{0, 55, 120, 55, 0, 300, 1015, 2040}).Draw(t, "depth")
	s := newScript(n, cache, 1, depth)
	if state.Window > 0 && rapid.IntRange(0, 3).Draw(t, "recycled") < 3 {
		s.recycle(cache, fill.MaxRows)
	}
	for ; depth > 0; depth -= fill.MaxRows {
		add(fill, s.prefill(min(depth, fill.MaxRows)))
	}
	for range rapid.IntRange(1, scriptPasses-1).Draw(t, "passes") {
		batch, _ := s.next(rapid.IntRange(0, scriptRows).Draw(t, "rows"))
		add(attend, batch)
	}
	if rapid.Bool().Draw(t, "blocks") {
		add(attend, s.blocks(rapid.IntRange(1, scriptRows).Draw(t, "block")))
	}
	return c
}
