package model

import (
	"slices"
	"strings"
)

// Name is what GGUF and a Hugging Face folder call one thing.
type Name struct{ GGUF, Folder string }

// Weight declares a tensor as files have it, and points to its place in a
// model. It is a vector, or else a matrix.
type Weight struct {
	Name        // without ".weight"
	Prefix Name // of its block, if it is in one
	Layer  int

	Cols   int // or the vector's length
	Vector *[]float32
	Parts  []Part // the matrix's rows, from the top; several if it is fused
	Bare   bool   // its name in a folder is whole, with no ".weight" to add
	Biased bool   // its bias must be there. Any other is used if it is.
	Rotary int    // so many of the first rows are heads that RoPE turns

	GatedHeads   int  // unless 0, its two parts take turns, a head of each
	ValueHead    int  // unless 0, it ends in a delta net's value heads, of so many rows or elements each
	ValueColumns bool // its columns are those heads
	Taps         int  // unless 0, files keep the vector as a convolution, with so many for each channel
	AsIs         bool // the vector is no gain that a folder keeps less one

	Router     bool // it chooses experts, so it is kept in F32, as in GGUF files
	Experts    int  // unless 0, it is so many matrices, each with its share of every part. With a * in the name, each is a tensor.
	Transposed bool // as in gpt-oss's folders: floats are stored [in, out], and the rows of its two parts alternate

	// Or lists other ways in which files keep the same parts. A way that one
	// kind of file does not have leaves that half of its names empty.
	Or [][]Weight
}

// Spellings lists the ways in which GGUF files, or else folders, keep w. The usual one is first.
func (w Weight) Spellings(isGGUF bool) [][]Weight {
	if w.Or == nil {
		return [][]Weight{{w}}
	}
	var all [][]Weight
	for _, way := range append([][]Weight{{w}}, w.Or...) {
		if name := way[0].Name; isGGUF && name.GGUF != "" || !isGGUF && name.Folder != "" {
			all = append(all, Within(w.Prefix, w.Layer, slices.Clone(way)))
		}
	}
	return all
}

// Part is some rows of a stored matrix, which the pass sees as a matrix of their own.
type Part struct {
	*Linear
	Rows int
}

// Rows is the number of rows in the stored matrix.
func (w Weight) Rows() (rows int) {
	for _, part := range w.Parts {
		rows += part.Rows
	}
	return rows
}

// Suffix is what follows the name in a file.
func (w Weight) Suffix(isGGUF bool) string {
	if w.Bare && !isGGUF || isGGUF && (strings.HasSuffix(w.GGUF, ".scale") || strings.HasSuffix(w.GGUF, ".bias") || w.Name == DecayRateName) {
		return ""
	}
	return ".weight"
}

// VectorShape is the shape of a vector in a file.
func (w Weight) VectorShape(isGGUF bool) []int {
	switch {
	case w.Taps == 0:
		return []int{w.Cols}
	case isGGUF:
		return []int{w.Cols / w.Taps, w.Taps}
	}
	return []int{w.Cols / w.Taps, 1, w.Taps}
}

// BiasSuffix is what follows the name in that of the bias.
func (w Weight) BiasSuffix() string {
	if w.Transposed {
		return "_bias"
	}
	return ".bias"
}

// BiasShape is the shape of the bias in a file.
func (w Weight) BiasShape() []int {
	if w.Experts > 0 {
		return []int{w.Experts, w.Rows() / w.Experts}
	}
	return []int{w.Rows()}
}

// Turns is the number of times that the parts take turns in the stored matrix's rows.
func (w Weight) Turns() int {
	if w.Transposed {
		return w.Parts[0].Rows
	}
	return max(w.Experts, w.GatedHeads, 1)
}

// Set cuts the stored matrix into its parts, and puts them in their places.
func (w Weight) Set(stored Linear) {
	first, turns := 0, w.Turns()
	for _, part := range w.Parts {
		*part.Linear = stored.runs(first, part.Rows/turns, w.Rows()/turns)
		first += part.Rows / turns
	}
}

// Weights lists m's tensors, all but the embedding and the output matrix. It
// makes the blocks if there are none yet, so that filling it in makes a model.
func (m *Model) Weights() []Weight {
	if m.Blocks == nil {
		m.Blocks = make([]Block, m.Layers)
		for layer := range m.Blocks {
			m.Blocks[layer].Index = layer
		}
	}
	return Families[m.Architecture].Weights(m)
}

// Within returns weights as those of a block with the given prefix.
func Within(prefix Name, layer int, weights []Weight) []Weight {
	for i := range weights {
		weights[i].Prefix, weights[i].Layer = prefix, layer
	}
	return weights
}

func vector(name Name, place *[]float32, length int) Weight {
	return Weight{Name: name, Cols: length, Vector: place}
}

func matrix(name Name, cols int, parts ...Part) Weight {
	return Weight{Name: name, Cols: cols, Parts: parts}
}

// rotary marks a weight's first rows as heads that RoPE turns.
func (w Weight) rotary(rows int) Weight {
	w.Rotary = rows
	return w
}

func (w Weight) bare() Weight {
	w.Bare = true
	return w
}

func (w Weight) asIs() Weight {
	w.AsIs = true
	return w
}

func biased(weights []Weight) []Weight {
	for i := range weights {
		weights[i].Biased = true
	}
	return weights
}
