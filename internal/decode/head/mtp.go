package head

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// mtp is Qwen3.5's MTP layer. It works as an EAGLE does, with norms at both ends.
type mtp struct{ *model.MTP }

func (mtp) State(_ *ref.Program, kept ref.Tensor) ref.Tensor { return kept }

func (m mtp) enter(p *ref.Program, embedded, state ref.Tensor) (input, residual ref.Tensor) {
	x := p.Multiply(p.Join(p.Norm(embedded, m.EmbeddingNorm, m.Epsilon), p.Norm(state, m.StateNorm, m.Epsilon)), m.Fusion)[0]
	return p.Norm(x, m.Block.AttentionNorm, m.Epsilon), x
}

func (m mtp) leave(p *ref.Program, x ref.Tensor) (state, final ref.Tensor) {
	final = p.Norm(x, m.OutputNorm, m.Epsilon)
	return final, final
}

// NewMTP returns the head that is a target's MTP layer, with the target's embedding and output matrix.
func NewMTP(layer *model.MTP, target *model.Model) *Eagle {
	e := &Eagle{
		Coupling: Coupling{Kind: KindMTP, Taps: []int{target.Layers}, Width: target.Width},
		Config:   layer.Config, generation: mtp{layer}, ends: ends{target.Embedding, target.Output}, blocks: []model.Block{layer.Block},
	}
	e.mapFirst(target.Vocabulary, target.Vocabulary)
	return e
}

// findMTP returns the name of an MTP layer's first matrix, and its block in a GGUF file.
func findMTP(c *model.Checkpoint) (name string, block int) {
	for _, t := range c.Tensors {
		if t.Name == model.MTPFusionName.Folder+".weight" {
			return t.Name, 0
		}
		if strings.HasSuffix(t.Name, model.MTPFusionName.GGUF+".weight") {
			if _, err := fmt.Sscanf(t.Name, "blk.%d.", &block); err == nil {
				return t.Name, block
			}
		}
	}
	return "", 0
}

// isLoneMTP reports whether a checkpoint has an MTP layer without the layers of its model.
func isLoneMTP(c *model.Checkpoint) bool {
	first := model.BlockPrefix(0)
	for _, t := range c.Tensors {
		if strings.HasPrefix(t.Name, first.GGUF) || strings.Contains(t.Name, first.Folder) && !strings.HasPrefix(t.Name, "mtp.") {
			return false
		}
	}
	name, _ := findMTP(c)
	return name != ""
}

// mtp opens an assistant or an MTP layer. A layer has its target's settings, so it is told by its tensors.
func (l *loader) mtp() (opened, error) {
	if isAssistant(l.Checkpoint) {
		return l.assistant()
	}
	name, block := findMTP(l.Checkpoint)
	if name == "" {
		return opened{}, fmt.Errorf("%s has no whole MTP layer; use files that have it, or give an mtp-*.gguf or an assistant with -md", l.Path)
	}
	t := l.target
	n := needs{width: l.rows(name), vocabulary: cmp.Or(l.rows(model.EmbeddingName.GGUF+".weight"), t.Vocabulary), layers: block}
	architecture := t.Architecture
	if l.GGUF != nil {
		architecture, _ = l.GGUF.String("general.architecture")
	}
	if architecture != t.Architecture || !model.Families[architecture].MTP {
		n.others = append(n.others, fmt.Sprintf("architecture (%s has no such layer)", t.Architecture))
	} else if n.width == t.Width {
		n.others = l.misshapen(model.NewMTP(t.Config).Weights())
	}
	return opened{n, l.loadMTP}, nil
}

// misshapen describes the first matrix whose shape is not as declared, if there is one.
func (l *loader) misshapen(weights []model.Weight) []string {
	for _, w := range weights {
		stored, _ := l.Find(l.StemOf(w) + ".weight")
		if want := []int{w.Rows(), w.Cols}; w.Vector == nil && len(stored.Shape) == 2 && !slices.Equal(stored.Shape, want) {
			return []string{fmt.Sprintf("the shape of %s (%v, not %v)", stored.Name, stored.Shape, want)}
		}
	}
	return nil
}

func (l *loader) loadMTP() (Head, error) {
	t, layer := l.target, model.NewMTP(l.target.Config)
	l.Fill(&layer.Config, layer.Weights())
	e, prefix := NewMTP(layer, t), t.MTPPrefix(0)
	if name := prefix.GGUF + "nextn.embed_tokens.weight"; l.Has(name) {
		e.embedding = l.Matrix(name, t.Vocabulary, t.Width)
	}
	if name := prefix.GGUF + "nextn.shared_head_head.weight"; l.Has(name) {
		e.output = l.OutputMatrix(name, t.Vocabulary, t.Width)
	}
	l.RefuseUnused(func(name string) bool { return !strings.HasPrefix(name, l.Stem(prefix)) || leftOver(name) })
	return e, nil
}
