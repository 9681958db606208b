package conformance

import (
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

func decoderCase(t *rapid.T) testCase {
	n := drawNoise(t)
	c := model.Config{
		Vocabulary:  rapid.IntRange(2, 70).Draw(t, "vocabulary"),
		Width:       rapid.SampledFrom([]int{32, 20, 96, 256}).Draw(t, "width"),
		FeedForward: rapid.SampledFrom([]int{64, 43, 256, 288}).Draw(t, "feedForward"),
		Layers:      rapid.IntRange(1, 2).Draw(t, "layers"),
		KVHeads:     rapid.IntRange(1, 2).Draw(t, "kvHeads"),
		HeadDim:     rapid.SampledFrom([]int{16, 6, 32, 64}).Draw(t, "headDim"),
	}
	c.Heads = c.KVHeads * rapid.IntRange(1, 3).Draw(t, "group")
	family := rapid.SampledFrom(families).Draw(t, "family")
	if rapid.IntRange(0, 4).Draw(t, "mixed") == 4 {
		family = "qwen3"
		drawLayers(t, &c)
	}
	m := n.familyModel(family, c, func(cols int) quant.Format { return drawFormat(t, cols) })
	m.Rope.Still = rapid.IntRange(0, 2).Draw(t, "stillPairs")
	m.Rope.Amplitude = rapid.SampledFrom([]float32{0, 1.19}).Draw(t, "amplitude")
	m.NoRope = rapid.SampledFrom([][]int{nil, {0}, {1}}).Draw(t, "noRope")

	if rapid.IntRange(0, 3).Draw(t, "sinks") == 3 {
		for layer := range m.Blocks {
			m.Blocks[layer].Sinks = n.vector(m.Layer(layer).Heads, 0, 2)
		}
	}

	rows := rapid.SliceOfN(rapid.IntRange(0, scriptRows/2), 1, scriptPasses).Draw(t, "rows")
	decoder := naive{m, map[string]naiveState{}}
	result, histories := n.decode(m, 0, rows)
	for i := range result.passes {
		for _, history := range histories[i] {
			result.passes[i].logits = append(result.passes[i].logits, decoder.after(history).logits)
		}
	}
	return result
}

// drawLayers gives each layer a state and heads of its own.
func drawLayers(t *rapid.T, c *model.Config) {
	c.Layers++
	c.QueryScale, c.ScoreCap, c.NormValues = model.QueryScale{Factor: 0.2, Growth: 0.5, Period: 3}, 2, true
	for layer := range c.Layers {
		l := model.Layer{KeyAsValue: rapid.Bool().Draw(t, "keyAsValue"), Heads: 2 * rapid.IntRange(1, 2).Draw(t, "heads")}
		l.KVHeads, l.HeadDim = rapid.IntRange(1, 2).Draw(t, "kvHeads"), rapid.SampledFrom([]int{0, 8}).Draw(t, "headDim")
		l.Window = rapid.SampledFrom([]int{3, 0, 1, 8}).Draw(t, "window")
		if rapid.Bool().Draw(t, "ownRope") {
			l.Rope = model.Rope{Base: 50, Still: 1, Proportional: true}
		}
		if layer > 0 {
			l.Kind = rapid.SampledFrom([]model.StateKind{model.Cached, model.Shared, model.Stateless}).Draw(t, "kind")
		}
		c.PerLayer = append(c.PerLayer, l)
	}
}

// decode scripts a prefill of depth tokens, if any, and passes of so many rows.
// It gives each pass's histories too.
func (n noise) decode(m *model.Model, depth int, rows []int) (c testCase, histories [][][]int32) {
	p := &ref.Program{
		Cache:   ref.NewCache(&m.Config, 0),
		MaxRows: max(depth, scriptRows), MaxGathered: scriptRows,
	}
	ref.Forward(p, m, ref.Taps{})
	c.programs = []*ref.Program{p}
	s := newScript(n, p.Cache, m.Vocabulary, depth)
	if m.PerLayer != nil {
		s.recycle(p.Cache, depth)
	}
	if depth > 0 {
		c.passes, histories = []pass{{program: p, batch: s.prefill(depth)}}, [][][]int32{nil}
	}
	for _, count := range rows {
		batch, each := s.next(count)
		c.passes, histories = append(c.passes, pass{program: p, batch: batch}), append(histories, each)
	}
	return c, histories
}

// model makes random weights, asking for each matrix's format. The committed
// digests depend on it, so it is the suite's own and does not change.
func (n noise) model(c model.Config, format func(cols int) quant.Format) *model.Model {
	c.Epsilon, c.Rope = 1e-5, model.Rope{Base: 10000}
	linear := func(rows, cols int, biased bool) model.Linear {
		l := model.Linear{Matrix: n.matrix(format(cols), rows, cols, 0)}
		if biased {
			l.Bias = n.vector(rows, 0, -1)
		}
		return l
	}
	gain := func(size int) []float32 { return n.vector(size, 1, -1) }

	m := &model.Model{Config: c, Embedding: linear(c.Vocabulary, c.Width, false).Matrix, OutputNorm: gain(c.Width)}
	m.Output = m.Embedding
	if n.IntN(2) == 0 {
		m.Output = linear(c.Vocabulary, c.Width, false).Matrix
	}
	queries, keys, biased := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim, c.Architecture == "qwen2"
	for range c.Layers {
		block := model.Block{
			AttentionNorm: gain(c.Width), FeedForwardNorm: gain(c.Width),
			Query: linear(queries, c.Width, biased), Key: linear(keys, c.Width, biased), Value: linear(keys, c.Width, biased),
			Out:  linear(c.Width, queries, false),
			Gate: linear(c.FeedForward, c.Width, false), Up: linear(c.FeedForward, c.Width, false),
			Down: linear(c.Width, c.FeedForward, false),
		}
		if c.Architecture == "qwen3" {
			block.QueryNorm, block.KeyNorm = gain(c.HeadDim), gain(c.HeadDim)
		}
		m.Blocks = append(m.Blocks, block)
	}
	return m
}
