package head

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// DFlash is a few Qwen3 layers that guess a block of tokens in one pass. The block
// is the latest token and then masks. It attends to itself, and to keys and
// values that are made of the target's states.
type DFlash struct {
	Coupling
	Config model.Config
	Rows   int   // of a block
	First  int   // the row that guesses the token after the latest
	Mask   int32 // the token of every row but the first

	Selector *Selector // DFlash2's, or nil
	Markov   *Markov   // DSpark's, or nil

	ends
	fuse                    model.Linear // [Width, taps·target's width]
	contextNorm, outputNorm []float32
	layers                  []blockLayer
	logitScale              float32
}

type blockLayer struct {
	model.Block
	causal         bool         // a row does not see the later ones
	attention, mlp *convolution // DFlash2's, or nil
}

// Fill records the way from what the target kept into the cache. Every layer reads the same vector.
func (d *DFlash) Fill(p *ref.Program, kept ref.Tensor) {
	context := p.Norm(p.Multiply(kept, d.fuse)[0], d.contextNorm, d.Config.Epsilon)
	for i := range d.layers {
		cacheKeys(p, &d.Config, &d.layers[i].Block, i, context)
	}
}

// Forward records a pass over blocks, to the final states and to logits for the
// rows that want them. Each row must keep the slot of its own index, and recall
// that of the row before it in its block, or else the slot p.MaxRows.
func (d *DFlash) Forward(p *ref.Program) (final, logits ref.Tensor) {
	c := &d.Config
	x := p.Scale(p.Embed(d.embedding), c.EmbeddingScale)
	for i := range d.layers {
		layer, attend := &d.layers[i], ref.Attend{Layer: i}
		if !layer.causal {
			attend.Ahead = d.Rows - 1
		}
		x = layer.attention.around(p, x, p.Norm(x, layer.AttentionNorm, c.Epsilon), func(input, residual ref.Tensor) ref.Tensor {
			attend.Query = p.Rotate(ref.Rotation(c, &layer.Block, i, p.Multiply(input, layer.Query, layer.Key, layer.Value)))
			return p.MultiplyAdd(p.Attend(attend), layer.Out, residual)
		})
		x = layer.mlp.around(p, x, p.Norm(x, layer.FeedForwardNorm, c.Epsilon), func(input, residual ref.Tensor) ref.Tensor {
			both := p.Multiply(input, layer.Gate, layer.Up)
			return p.MultiplyAdd(p.Gate(ref.SiLU, both[0], both[1], ref.None), layer.Down, residual)
		})
	}
	final = p.Norm(x, d.outputNorm, c.Epsilon)
	return final, p.MultiplyCapped(p.Scale(p.Gather(final), d.logitScale), model.Linear{Matrix: d.output}, c.LogitCap)
}

// Projection is the matrix that turns a row's final state into its hint, which
// the selector or the estimate of acceptance reads. It is zero if there is neither.
func (d *DFlash) Projection() model.Linear {
	switch {
	case d.Selector != nil:
		return d.Selector.projection
	case d.Markov != nil:
		return d.Markov.stateWeights
	}
	return model.Linear{}
}

var contextNormName = model.Name{GGUF: "enc.output_norm", Folder: "hidden_norm"}

func isDFlash(c *model.Checkpoint) bool {
	if c.GGUF == nil {
		return c.Has(fusion+".weight") && c.Has(contextNormName.Folder+".weight")
	}
	architecture, _ := c.GGUF.String("general.architecture")
	return architecture == string(KindDFlash)
}

func (l *loader) dflash() (opened, error) {
	read := l.readBlockConfig
	if l.GGUF != nil {
		read = l.readBlockMetadata
	}
	s, err := read()
	if err == nil {
		err = s.check(l.Path)
	}
	n := needs{width: cmp.Or(s.targetWidth, s.layer.Width), vocabulary: s.layer.Vocabulary, layers: s.targetLayers, taps: s.taps, final: true}
	return opened{n, func() (Head, error) { return l.loadDFlash(s) }}, err
}

func (l *loader) loadDFlash(s blockSettings) (*DFlash, error) {
	kept := len(s.taps) * l.target.Width
	d := &DFlash{
		Coupling: Coupling{Kind: KindDFlash, Taps: s.taps, Width: kept},
		Config:   s.layer, Rows: s.rows, First: s.first(), Mask: int32(s.mask), logitScale: s.logitScale,
		fuse:        l.Linear(fusion, s.layer.Width, kept),
		contextNorm: l.Vector(l.Stem(contextNormName)+".weight", s.layer.Width),
		outputNorm:  l.Vector(l.Stem(model.OutputNormName)+".weight", s.layer.Width),
		layers:      make([]blockLayer, s.layer.Layers),
	}
	c, spread := &d.Config, s.spread()
	for i := 0; i < c.Layers && l.Err() == nil; i++ {
		layer := &d.layers[i]
		layer.causal = s.causal(i)
		b := &layer.Block
		l.Fill(c, model.Within(model.BlockPrefix(i), i, slices.Concat(c.AttentionNorm(b), c.Attention(b, c.Width), c.HeadNorms(b), c.MLP(b))))
		if s.convolves() {
			layer.attention = l.convolution(s, spread, i, model.Name{GGUF: "attn", Folder: "attention"})
			layer.mlp = l.convolution(s, spread, i, model.Name{GGUF: "ffn", Folder: "mlp"})
		}
	}

	// A folder's output matrix over the whole vocabulary is a copy of the target's.
	ids := l.draftTokens()
	if err := l.loadEnds(&d.ends, &d.Coupling, c, ids, l.GGUF != nil && l.Has(l.outputName())); err != nil {
		return nil, err
	}
	switch {
	case s.convolves():
		d.Selector = l.selector(s)
	case l.hasMarkov():
		d.Markov = l.markov(c, cmp.Or(len(ids), c.Vocabulary))
	}
	l.RefuseUnused(func(name string) bool { return leftOver(name) || name == l.outputName() })
	return d, s.checkMask(l.Path, d.embedding)
}
