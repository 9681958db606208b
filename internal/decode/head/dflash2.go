package head

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// convolution filters a branch's input and its result along the block. Row j becomes
// Σ (baseₜ + dynamicⱼₜ)·xⱼ₋ₜ, and a group of channels shares each dynamic weight.
type convolution struct {
	dynamic []model.Linear // [groups, Width]: the input's taps, then the result's
	spread  []model.Linear // [Width, groups]: each gives a group's weight to its channels, and adds the base
}

// around records x plus a branch of its norm, with the filters unless c is nil.
func (c *convolution) around(p *ref.Program, x, normed ref.Tensor, branch func(input, residual ref.Tensor) ref.Tensor) ref.Tensor {
	if c == nil {
		return branch(normed, x)
	}
	dynamic, taps := p.Multiply(normed, c.dynamic...), len(c.dynamic)/2
	input := filter(p, normed, dynamic[:taps], c.spread[:taps], ref.None)
	return filter(p, branch(input, ref.None), dynamic[taps:], c.spread[taps:], x)
}

// filter adds the filtered x to sum. A row gets the one before it through a
// store, whose last slot is never written and so stands for what precedes a block.
func filter(p *ref.Program, x ref.Tensor, dynamic []ref.Tensor, spread []model.Linear, sum ref.Tensor) ref.Tensor {
	store := &ref.Store{Slots: p.MaxRows + 1, Width: p.Shapes[x].Width}
	for t := range dynamic {
		if t > 0 {
			p.Keep(x, store)
			x = p.Recall(store)
		}
		sum = p.Gate(ref.Identity, p.Multiply(dynamic[t], spread[t])[0], x, sum)
	}
	return sum
}

// spread returns the matrix of zeros and ones that gives each channel its group's value, or nil without a convolution.
func (s blockSettings) spread() *model.Matrix {
	if !s.convolves() {
		return nil
	}
	groups := s.layer.Width / s.groupSize
	return &model.Matrix{Name: "the convolution's groups", Format: quant.BF16, Rows: s.layer.Width, Cols: groups, Source: spreading{groups, s.groupSize}}
}

type spreading struct{ groups, groupSize int }

func (s spreading) ReadRows(dst []byte, first int) error {
	clear(dst)
	for row := range len(dst) / quant.BF16.Bytes(s.groups) {
		copy(dst[quant.BF16.Bytes(row*s.groups+(first+row)/s.groupSize):], "\x80\x3f") // one
	}
	return nil
}

func (l *loader) convolution(s blockSettings, spread *model.Matrix, layer int, branch model.Name) *convolution {
	c, width := &convolution{dynamic: make([]model.Linear, 2*s.filterTaps)}, s.layer.Width
	named := func(gguf, folder string) model.Weight {
		return model.Weight{Name: model.Name{GGUF: branch.GGUF + gguf, Folder: branch.Folder + folder}, Prefix: model.BlockPrefix(layer), Cols: width}
	}
	projection := named("_conv_proj", "_conv.kernel_projection")
	for i := range c.dynamic {
		projection.Parts = append(projection.Parts, model.Part{Linear: &c.dynamic[i], Rows: spread.Cols})
	}
	l.Fill(&s.layer, []model.Weight{projection})
	for base := l.Vector(l.StemOf(named("_conv_base", "_conv.base_kernel")), 2, s.filterTaps, width); len(base) > 0; base = base[width:] {
		c.spread = append(c.spread, model.Linear{Matrix: spread, Bias: base[:width]})
	}
	return c
}

// Selector scores a row's best tokens anew, by the token before them. That is
// a few short products, so the host does it.
type Selector struct {
	Candidates int // that it takes from a row

	projection               model.Linear // [rank, Width]
	predecessors, successors codebook
}

// Rescore adds to each candidate's logit its score after a token, given the hint of its row.
func (s *Selector) Rescore(candidates sample.Logits, previous int32, hint []float32) error {
	context, err := s.predecessors.row(previous)
	for i := range context {
		context[i] *= hint[i]
	}
	for i, token := range candidates.Tokens {
		code, failure := s.successors.row(token)
		candidates.Values[i] += dot(context, code)
		err = cmp.Or(err, failure)
	}
	return err
}

func (l *loader) selector(s blockSettings) *Selector {
	const prefix = "candidate_selector."
	book := func(role string) codebook {
		name := l.Stem(model.Name{GGUF: "selector_" + role, Folder: prefix + role + "_codebook"})
		if !l.Has(name) {
			name += ".weight"
		}
		return codebook{table: l.Matrix(name, s.layer.Vocabulary, s.selectorRank)}
	}
	return &Selector{
		Candidates: s.candidates, predecessors: book("predecessor"), successors: book("successor"),
		projection: l.Linear(l.Stem(model.Name{GGUF: "selector_hidden", Folder: prefix + "hidden_projection"}), s.selectorRank, s.layer.Width),
	}
}
