package head

import (
	"cmp"
	"fmt"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// eagle3 reads a low, a middle and a high layer of the target, and attends over
// the token and the state side by side.
type eagle3 struct {
	switches
	epsilon                  float32
	keptNorm                 []float32    // [taps·target's width], or nil
	fuse                     model.Linear // [Width, taps·target's width]
	embeddingNorm, stateNorm []float32
	outputNorm               []float32
}

// switches are the variants that no tensor gives away.
type switches struct {
	normedResidual bool // attention's result is added to the normed state
	normedState    bool // the next step takes the normed output
	rawLogits      bool // the output matrix does not
}

func (e *eagle3) State(p *ref.Program, kept ref.Tensor) ref.Tensor {
	if e.keptNorm != nil {
		kept = p.Norm(kept, e.keptNorm, e.epsilon)
	}
	return p.Multiply(kept, e.fuse)[0]
}

func (e *eagle3) enter(p *ref.Program, embedded, state ref.Tensor) (input, residual ref.Tensor) {
	normed := p.Norm(state, e.stateNorm, e.epsilon)
	input = p.Join(p.Norm(embedded, e.embeddingNorm, e.epsilon), normed)
	if e.normedResidual {
		return input, normed
	}
	return input, state
}

func (e *eagle3) leave(p *ref.Program, x ref.Tensor) (state, final ref.Tensor) {
	if e.rawLogits {
		return x, x
	}
	if final = p.Norm(x, e.outputNorm, e.epsilon); e.normedState {
		return final, final
	}
	return x, final
}

// eagle3Layout is one way to name the tensors.
type eagle3Layout struct{ first, embeddingNorm, stateNorm, keptNorm string }

var eagle3Layouts = []eagle3Layout{
	{"midlayer.", "input_layernorm", "hidden_norm", "input_norm"},
	{"layers.0.", "input_layernorm", "hidden_norm", "input_norm"},
	{"blk.0.", "attn_norm", "attn_norm_2", "enc.output_norm"},
}

func findEagle3(c *model.Checkpoint) (eagle3Layout, bool) {
	for _, layout := range eagle3Layouts {
		if c.Has(fusion+".weight") && c.Has(layout.first+layout.stateNorm+".weight") {
			return layout, true
		}
	}
	return eagle3Layouts[0], false
}

func (l *loader) eagle3() (opened, error) {
	read := l.readConfig
	if l.GGUF != nil {
		read = l.readMetadata
	}
	s, err := read()
	if layers := l.target.Layers; len(s.taps) == 0 {
		s.taps = []int{2, layers / 2, layers - 3}
	}
	n := needs{width: cmp.Or(s.targetWidth, s.layer.Width), vocabulary: s.layer.Vocabulary, taps: s.taps}
	return opened{n, func() (Head, error) { return l.loadEagle3(s) }}, err
}

func (l *loader) loadEagle3(s settings) (*Eagle, error) {
	c, tapped := s.layer, l.target.Width
	layout, _ := findEagle3(l.Checkpoint)
	kept := len(s.taps) * tapped
	g := &eagle3{
		switches: s.switches, epsilon: c.Epsilon, fuse: l.Linear(fusion, c.Width, kept),
		embeddingNorm: l.Vector(layout.first+layout.embeddingNorm+".weight", c.Width),
		stateNorm:     l.Vector(layout.first+layout.stateNorm+".weight", c.Width),
		outputNorm:    l.Vector(l.Stem(model.OutputNormName)+".weight", c.Width),
	}
	e := &Eagle{Coupling: Coupling{Kind: KindEagle3, Taps: s.taps, Width: kept, epsilon: c.Epsilon}, Config: c, generation: g}
	if s.normKept {
		g.keptNorm = l.Vector(layout.keptNorm+".weight", kept)
	}
	if s.normTaps {
		for i := range s.taps {
			e.tapNorms = append(e.tapNorms, l.Vector(fmt.Sprintf("fc_norm.%d.weight", i), tapped))
		}
	}
	err := l.decoder(e, model.Name{GGUF: layout.first, Folder: layout.first}, 2*c.Width, l.draftTokens())
	l.RefuseUnused(leftOver)
	return e, err
}

// draftTokens returns the target id of each logit, or nil if the files have no map.
func (l *loader) draftTokens() []int64 {
	const name = "d2t"
	if !l.Has(name) {
		return nil
	}
	ids := l.Ints(name, max(l.rows(name), 1))
	if l.GGUF == nil { // only GGUF has the ids themselves, in place of offsets
		for i := range ids {
			ids[i] += int64(i)
		}
	}
	return ids
}
