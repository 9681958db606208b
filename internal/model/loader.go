package model

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Loader takes tensors of expected shapes from a checkpoint. After its first
// failure it returns only nil, so that a whole model needs one call of Err.
type Loader struct {
	*Checkpoint
	root    string // what a folder's names start with
	convert bool
	format  quant.Format // what float matrices become, if convert is set
	used    map[string]bool
	err     error
}

// NewLoader returns a loader for c. Unless suffix is empty, it names the format
// that float matrices are converted to as they are read, such as "Q8_0".
func NewLoader(c *Checkpoint, suffix string) *Loader {
	l := &Loader{Checkpoint: c, used: map[string]bool{}}
	if suffix != "" {
		if l.format, l.convert = quant.Parse(suffix); !l.convert || !l.format.CanQuantize() {
			l.err = fmt.Errorf("%s: cannot convert to %s at load; use :Q8_0, :Q4_0, :F16, :BF16 or :F32, or name a GGUF file of that kind",
				c.Path, suffix)
		}
	}
	return l
}

// Err is the first failure.
func (l *Loader) Err() error { return l.err }

// Stem spells a name as this checkpoint does.
func (l *Loader) Stem(name Name) string {
	if l.GGUF != nil {
		return name.GGUF
	}
	return l.root + name.Folder
}

// StemOf is the name of a declared tensor in this checkpoint, without ".weight".
func (l *Loader) StemOf(w Weight) string {
	return l.Stem(Name{w.Prefix.GGUF + w.GGUF, w.Prefix.Folder + w.Folder})
}

// Fill reads each declared tensor into its place, for a decoder with the given settings.
func (l *Loader) Fill(c *Config, weights []Weight) {
	for _, declared := range weights {
		for _, w := range l.spelling(declared) {
			l.fill(c, w)
		}
	}
}

// spelling finds how the checkpoint keeps a weight. If it has none of the ways, the usual one will be missed.
func (l *Loader) spelling(declared Weight) []Weight {
	ways := declared.Spellings(l.GGUF != nil)
	for _, way := range ways {
		if w := way[0]; l.Has(OfExpert(l.StemOf(w), 0) + w.Suffix(l.GGUF != nil)) {
			return way
		}
	}
	return ways[0]
}

func (l *Loader) fill(c *Config, w Weight) {
	stem, order := l.StemOf(w), c.Order(w, l.GGUF != nil)
	name := stem + w.Suffix(l.GGUF != nil)
	var stored Linear
	switch {
	case w.Vector != nil:
		*w.Vector = order.Vector(l.Vector(name, w.VectorShape(l.GGUF != nil)...))
		if w.Name == DecayRateName {
			l.decayRates(name, *w.Vector)
		} else if l.GGUF == nil && Families[c.Architecture].GainsLessOne && !w.AsIs {
			for i := range *w.Vector {
				(*w.Vector)[i]++
			}
		}
		return
	case w.Experts > 0:
		stored.Matrix = l.stack(w, name)
	case w.Rows() == 1 && l.isVector(name): // llama-quantize drops a dimension of one
		stored.Matrix = l.stored(name, w.Cols)
	default:
		stored.Matrix = l.stored(name, w.Rows(), w.Cols)
	}
	if bias := stem + w.BiasSuffix(); w.Biased || l.Has(bias) {
		stored.Bias = l.Vector(bias, w.BiasShape()...)
	}
	if l.err != nil {
		return
	}
	w.Set(order.Linear(stored))
	for _, part := range w.Parts {
		if w.Router && part.Matrix.Format.IsFloat() {
			part.Matrix = Converted(part.Matrix, quant.F32)
		} else {
			part.Matrix = l.converted(part.Matrix, l.format) // last, so that WithQuantizers finds it
		}
	}
}

func (l *Loader) isVector(name string) bool {
	t, _ := l.Find(name)
	return len(t.Shape) == 1
}

// decayRates turns a folder's logarithms into rates, rounds them, and refuses any with which a state would grow.
func (l *Loader) decayRates(name string, rates []float32) {
	for i, stored := range rates {
		if rates[i] = roundRate(stored); l.GGUF == nil {
			rates[i] = RateOfLog(stored)
		}
		if l.err == nil && !between(float64(rates[i]), -1<<32, 0) {
			l.err = fmt.Errorf("%s: tensor %s has the value %g, which is no rate of decay; download or convert the model again", l.Path, name, stored)
		}
	}
}

// Matrix returns a matrix, converted as the suffix asks.
func (l *Loader) Matrix(name string, rows, cols int) *Matrix {
	return l.converted(l.stored(name, rows, cols), l.format)
}

// OutputMatrix is like Matrix, for one that yields logits. Those suffer most
// from rounding, so it never goes below 8 bits.
func (l *Loader) OutputMatrix(name string, rows, cols int) *Matrix {
	if l.format == quant.Q4_0 {
		return l.converted(l.stored(name, rows, cols), quant.Q8_0)
	}
	return l.Matrix(name, rows, cols)
}

func (l *Loader) converted(m *Matrix, format quant.Format) *Matrix {
	if m == nil || !l.convert || !m.Format.IsFloat() {
		return m
	}
	return Converted(m, format)
}

// Linear returns the matrix stem.weight, with stem.bias if there is one.
func (l *Loader) Linear(stem string, rows, cols int) Linear {
	linear := Linear{Matrix: l.Matrix(stem+".weight", rows, cols)}
	if l.Has(stem + ".bias") {
		linear.Bias = l.Vector(stem+".bias", rows)
	}
	return linear
}

// Vector reads a tensor of floats as one vector, and checks that they are finite.
func (l *Loader) Vector(name string, shape ...int) []float32 {
	m := l.stored(name, shape...)
	if m == nil {
		return nil
	}
	data, vector := make([]byte, m.Bytes()), make([]float32, m.Rows*m.Cols)
	if l.err = m.Read(data, 0); l.err != nil {
		return nil
	}
	m.Format.Dequantize(vector, data)
	return vector
}

// Ints reads a vector of integers.
func (l *Loader) Ints(name string, length int) []int64 {
	t, ok := l.take(name, length)
	if !ok {
		return nil
	}
	size := tensor.IntegerSize(t.Type)
	if size == 0 {
		l.err = fmt.Errorf("%s: tensor %s has type %s, not I64 or I32; convert the model again", t.Path, name, t.Type)
		return nil
	}
	data := make([]byte, size*length)
	if _, err := t.Data.ReadAt(data, 0); err != nil {
		l.err = fmt.Errorf("%s: tensor %s: %w", t.Path, name, err)
		return nil
	}
	values := make([]int64, length)
	for i := range values {
		if size == 8 {
			values[i] = int64(binary.LittleEndian.Uint64(data[8*i:]))
		} else {
			values[i] = int64(int32(binary.LittleEndian.Uint32(data[4*i:])))
		}
	}
	return values
}

// skipSharedKeys passes over the keys' and values' weights that files may keep for a layer with another's cache.
func (l *Loader) skipSharedKeys(c *Config) {
	for layer, state := range c.States() {
		for _, name := range []Name{keyName, valueName, keyNormName} {
			if state.Kind == Shared {
				l.used[l.StemOf(Weight{Name: name, Prefix: BlockPrefix(layer)})+".weight"] = true
			}
		}
	}
}

// RefuseUnused fails on any tensor that nothing has asked for, unless harmless
// vouches for it. Such a tensor is a part of the model that would go uncomputed.
func (l *Loader) RefuseUnused(harmless func(name string) bool) {
	for _, t := range l.Tensors {
		if l.err == nil && !l.used[t.Name] && !harmless(t.Name) {
			l.err = fmt.Errorf("%s: tensor %s has no place in a model of this configuration, so this variant is not supported; use another model, or check its configuration",
				t.Path, t.Name)
		}
	}
}

// stored returns a matrix, a stack of them as one, or a vector as its one row, as the file has it.
func (l *Loader) stored(name string, shape ...int) *Matrix {
	t, ok := l.take(name, shape...)
	if !ok {
		return nil
	}
	m := &Matrix{Name: t.Path + ": tensor " + name, Rows: 1, Cols: shape[len(shape)-1]}
	for _, size := range shape[:len(shape)-1] {
		m.Rows *= size
	}
	if m.Format, l.err = t.Format(); l.err != nil {
		return nil
	}
	m.Source = fileRows{t.Data, int64(m.RowBytes())}
	return m
}

func (l *Loader) take(name string, shape ...int) (tensor.Tensor, bool) {
	t, ok := l.Find(name)
	switch {
	case l.err != nil:
	case !ok:
		l.err = fmt.Errorf("%s: tensor %s is missing, so this is not a whole model; download or convert it again", l.Path, name)
	case !slices.Equal(t.Shape, shape):
		l.err = fmt.Errorf("%s: tensor %s has shape %v, but the configuration calls for %v; download or convert the model again",
			t.Path, name, t.Shape, shape)
	}
	l.used[name] = true
	return t, l.err == nil
}

// fileRows is a matrix as a file stores it.
type fileRows struct {
	data     io.ReaderAt
	rowBytes int64
}

func (f fileRows) ReadRows(dst []byte, first int) error {
	if n, err := f.data.ReadAt(dst, int64(first)*f.rowBytes); n < len(dst) {
		return err
	}
	return nil
}
