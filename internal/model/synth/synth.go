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
	g, names := generator{c, o}, model.GGUFNames
	m := &model.Model{Config: c, OutputNorm: g.vector(names.OutputNorm, c.Width, 1)}
	m.Output = g.matrix(Slot{Kind: names.Output, Rows: c.Vocabulary, Cols: c.Width}, "", logitSpread)
	m.Embedding = m.Output
	if !o.Tied {
		m.Embedding = g.matrix(Slot{Kind: names.Embedding, Rows: c.Vocabulary, Cols: c.Width}, "", logitSpread)
	}
	for layer := range c.Layers {
		m.Blocks = append(m.Blocks, g.block(layer))
	}
	return m
}

// Tiny returns a shape of about 400,000 weights. Its rows are whole blocks of
// 32 but not of 256, so the K formats need a wider one.
func Tiny(architecture string) model.Config {
	return model.Config{
		Architecture: architecture, Vocabulary: 320, Width: 128, FeedForward: 288, Layers: 2,
		Heads: 4, KVHeads: 2, HeadDim: 32, Context: 2048, Epsilon: 1e-5, Rope: model.Rope{Base: 10000},
	}
}

type generator struct {
	model.Config
	Options
}

func (g generator) block(layer int) model.Block {
	names, architecture := model.GGUFNames, model.Architectures[g.Architecture]
	prefix := fmt.Sprintf(names.Block, layer)
	linear := func(kind string, rows, cols int, gain float32, bias bool) model.Linear {
		l := model.Linear{Matrix: g.matrix(Slot{Kind: kind, Layer: layer, Rows: rows, Cols: cols}, prefix, gain)}
		if bias {
			l.Bias = g.vector(prefix+kind+".bias", rows, 0)
		}
		return l
	}
	// Attention is sharp, so that what it picks depends on the positions and
	// the tokens instead of being their average.
	queries, keys := g.Heads*g.HeadDim, g.KVHeads*g.HeadDim
	b := model.Block{
		AttentionNorm: g.vector(prefix+names.AttentionNorm, g.Width, 1),
		Query:         linear(names.Query, queries, g.Width, 2, architecture.Biases),
		Key:           linear(names.Key, keys, g.Width, 1, architecture.Biases),
		Value:         linear(names.Value, keys, g.Width, 1, architecture.Biases),
		Out:           linear(names.Out, g.Width, queries, 0.5, false),

		FeedForwardNorm: g.vector(prefix+names.FeedForwardNorm, g.Width, 1),
		Gate:            linear(names.Gate, g.FeedForward, g.Width, 1, false),
		Up:              linear(names.Up, g.FeedForward, g.Width, 1, false),
		Down:            linear(names.Down, g.Width, g.FeedForward, 1, false),
	}
	if architecture.HeadNorms {
		b.QueryNorm = g.vector(prefix+names.QueryNorm, g.HeadDim, 2)
		b.KeyNorm = g.vector(prefix+names.KeyNorm, g.HeadDim, 1)
	}
	return b
}

// matrix returns one that multiplies the spread of its input by gain.
func (g generator) matrix(slot Slot, prefix string, gain float32) *model.Matrix {
	format := quant.F32
	if g.Formats != nil {
		format = fit(g.Formats(g.Config, slot), slot.Cols)
	}
	name := prefix + slot.Kind + ".weight"
	return Matrix(name, format, slot.Rows, slot.Cols, g.Seed, gain/float32(math.Sqrt(float64(slot.Cols))))
}

func (g generator) vector(name string, length int, mean float32) []float32 {
	return Vector(name, length, g.Seed, mean)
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
