package conformance

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// The kinds of model that no family's example shows.
const (
	mistral   = "mistral" // "llama" with a window on every layer
	gemma4MoE = "gemma4-moe"
)

// families names every kind of random model.
var families = append(slices.Sorted(maps.Keys(model.Families)), mistral, gemma4MoE)

// shapeOf gives some sizes a family's own settings, which may add layers and width.
func shapeOf(family string, c model.Config) model.Config {
	c.Architecture, c.Context, c.Epsilon, c.Rope = family, cmp.Or(c.Context, 512), 1e-5, model.Rope{Base: 10000}
	switch family {
	case gemma4MoE:
		c.Architecture = "gemma4"
		c.ExampleMixture()
	case mistral:
		c.Architecture, c.PerLayer = "llama", []model.Layer{{State: model.State{Window: 7}}}
	}
	return synth.Example(c)
}

// familyModel fills what a family declares with random weights, asking for each matrix's format.
func (n noise) familyModel(family string, sizes model.Config, format func(cols int) quant.Format) *model.Model {
	matrix := func(rows, cols int) *model.Matrix { return n.matrix(format(cols), rows, cols, 0) }
	m := &model.Model{Config: shapeOf(family, sizes)}
	m.Embedding = matrix(m.Vocabulary, m.Width)
	if m.Output = m.Embedding; n.IntN(2) == 0 {
		m.Output = matrix(m.Vocabulary, m.Width)
	}
	for _, w := range m.Weights() {
		if w.Vector != nil {
			if *w.Vector = n.vector(w.Cols, 1, -1); w.Name == model.DecayRateName {
				*w.Vector = n.vector(w.Cols, -0.25, -2)
			}
			continue
		}
		stored := model.Linear{Matrix: matrix(w.Rows(), w.Cols)}
		if w.Biased {
			stored.Bias = n.vector(w.Rows(), 0, -1)
		}
		w.Set(stored)
	}
	return m
}
