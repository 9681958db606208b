package model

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
	Bare   bool   // a vector whose name in a folder has no ".weight"
	Biased bool   // its bias must be there. Any other is used if it is.
	Rotary int    // so many of the first rows are heads that RoPE turns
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
	if w.Bare && !isGGUF {
		return ""
	}
	return ".weight"
}

// Set cuts the stored matrix into its parts, and puts them in their places.
func (w Weight) Set(stored Linear) {
	first := 0
	for _, part := range w.Parts {
		*part.Linear = stored.slice(first, part.Rows)
		first += part.Rows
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

func biased(weights []Weight) []Weight {
	for i := range weights {
		weights[i].Biased = true
	}
	return weights
}
