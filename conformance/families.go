package conformance

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// mistral is the family "llama" with a window on every layer.
const mistral = "mistral"

// families names every kind of random model.
var families = append(slices.Sorted(maps.Keys(model.Families)), mistral)

// shapeOf gives some sizes a family's own settings, which may add layers.
func shapeOf(family string, c model.Config) model.Config {
	c.Architecture, c.Context, c.Epsilon, c.Rope = family, cmp.Or(c.Context, 512), 1e-5, model.Rope{Base: 10000}
	if family == mistral {
		c.Architecture, c.PerLayer = "llama", []model.Layer{{State: model.State{Window: 7}}}
	}
	return synth.Example(c)
}

// familyModel fills what a family declares with random weights, asking for each matrix's format.
func (n noise) familyModel(family string, sizes model.Config, format func(cols int) quant.Format) *model.Model {
	matrix := func(rows, cols int) *model.Matrix { return n.matrix(format(cols), rows, cols, 0) }
	m := &model.Model{Config: shapeOf(family, sizes), Embedding: matrix(sizes.Vocabulary, sizes.Width)}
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
