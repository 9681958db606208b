// Package synth makes seeded random models for tests and benchmarks. It is one
// of Lockstep's insides, with no compatibility promise.
package synth

import (
	"fmt"
	"hash/fnv"
	"math"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Options are the choices in a model beside its shape.
type Options struct {
	Seed    uint64
	Formats Formats // nil for F32
	Tied    bool    // the embedding is the output matrix too
}

// logitSpread is the standard deviation of a row of logits: enough that some
// tokens are far likelier than others, and too little for one to always win.
const logitSpread = 2.5

// New returns a model of the given shape with random weights, the same on every
// machine. Its rows are generated whenever they are read, so even a 70B shape
// takes little memory. Matrices are named as in a GGUF file.
func New(c model.Config, o Options) *model.Model {
	g, m := generator{c, o}, &model.Model{Config: c}
	m.Output = g.matrix(Slot{Kind: model.OutputName.GGUF, Rows: c.Vocabulary, Cols: c.Width}, "")
	m.Embedding = m.Output
	if !o.Tied {
		m.Embedding = g.matrix(Slot{Kind: model.EmbeddingName.GGUF, Rows: c.Vocabulary, Cols: c.Width}, "")
	}
	g.fill(spelled(m.Weights(), true, 0))
	return m
}

func (g generator) fill(weights []model.Weight) {
	for _, w := range weights {
		stem := w.Prefix.GGUF + w.GGUF
		if w.Vector != nil {
			*w.Vector = Vector(stem, w.Cols, g.Seed, gain(w.GGUF))
			for i := 0; w.Name == model.DecayRateName && i < w.Cols; i++ { // so that a folder can keep it exactly
				(*w.Vector)[i] = model.RateOfLog(logOfRate((*w.Vector)[i]))
			}
			continue
		}
		g := g
		if w.Router {
			g.Formats = nil
		}
		stored := model.Linear{Matrix: g.matrix(Slot{Kind: w.GGUF, Layer: w.Layer, Rows: w.Rows(), Cols: w.Cols}, w.Prefix.GGUF)}
		if w.Biased {
			stored.Bias = Vector(stem+".bias", w.Rows(), g.Seed, 0)
		}
		w.Set(stored)
	}
}

// spelled lists declared tensors as a file has them. Of each one's spellings it takes the nth, going round.
func spelled(declared []model.Weight, isGGUF bool, n int) (weights []model.Weight) {
	for _, w := range declared {
		ways := w.Spellings(isGGUF)
		weights = append(weights, ways[n%len(ways)]...)
	}
	return weights
}

// Tiny returns a shape of about 400,000 weights. Its rows are whole blocks of
// 32 but not of 256, so the K formats need a wider one.
func Tiny(architecture string) model.Config {
	return Example(model.Config{
		Architecture: architecture, Vocabulary: 320, Width: 128, FeedForward: 288, Layers: 2,
		Heads: 4, KVHeads: 2, HeadDim: 32, Context: 2048, Epsilon: 1e-5, Rope: model.Rope{Base: 10000},
	})
}

// Example returns a shape with its family's own settings put to use. That may add layers.
func Example(c model.Config) model.Config {
	if example := model.Families[c.Architecture].Example; example != nil {
		example(&c)
	}
	return c
}

type generator struct {
	model.Config
	Options
}

// gain is how much a tensor multiplies the spread of its input by. Attention is
// sharp, so that what it picks depends on the positions and the tokens instead
// of being their average.
func gain(kind string) float32 {
	switch kind {
	case model.EmbeddingName.GGUF, model.OutputName.GGUF:
		return logitSpread
	case "attn_q", "attn_q_norm":
		return 2
	case "attn_output":
		return 0.5
	case model.DecayRateName.GGUF:
		return -0.25
	}
	return 1
}

func (g generator) matrix(slot Slot, prefix string) *model.Matrix {
	format := quant.F32
	if g.Formats != nil {
		format = fit(g.Formats(g.Config, slot), slot.Cols)
	}
	name := prefix + slot.Kind + ".weight"
	return Matrix(name, format, slot.Rows, slot.Cols, g.Seed, gain(slot.Kind)/float32(math.Sqrt(float64(slot.Cols))))
}

// Matrix returns a matrix of random weights around zero, which depend on its
// name and the seed. Its rows are generated whenever they are read.
func Matrix(name string, format quant.Format, rows, cols int, seed uint64, spread float32) *model.Matrix {
	source := randomRows{format, format.Bytes(cols), seedFor(name, seed), spread}
	return &model.Matrix{Name: name, Format: format, Rows: rows, Cols: cols, Source: source}
}

// Vector returns random values within 0.2 of mean, which depend on name and the seed.
func Vector(name string, length int, seed uint64, mean float32) []float32 {
	data, values := make([]byte, quant.F32.Bytes(length)), make([]float32, length)
	quant.F32.Random(data, seedFor(name, seed), 0.1)
	quant.F32.Dequantize(values, data)
	for i := range values {
		values[i] += mean
	}
	return values
}

func seedFor(name string, seed uint64) uint64 {
	h := fnv.New64a()
	fmt.Fprint(h, seed, name)
	return h.Sum64() * 0x9e3779b97f4a7c15
}

type randomRows struct {
	format   quant.Format
	rowBytes int
	seed     uint64
	spread   float32
}

func (r randomRows) ReadRows(dst []byte, first int) error {
	for row := first; len(dst) > 0; row, dst = row+1, dst[r.rowBytes:] {
		r.format.Random(dst[:r.rowBytes], r.seed+uint64(row), r.spread)
	}
	return nil
}
