package head

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Eagle is a small decoder of any EAGLE generation, or an MTP layer. Its row at position t takes
// the state at t and the token at t+1. It guesses the token at t+2, and gives
// a state that stands in for the target's at t+1.
type Eagle struct {
	Coupling
	Config model.Config

	generation
	ends
	blocks []model.Block
}

// generation is what an EAGLE does around its layers.
type generation interface {
	// State records the way from what the target kept to a state.
	State(p *ref.Program, kept ref.Tensor) ref.Tensor
	// enter gives the first layer's input to attention, and what its result is added to.
	enter(p *ref.Program, embedded, state ref.Tensor) (input, residual ref.Tensor)
	// leave gives the next step's state, and what the output matrix reads.
	leave(p *ref.Program, x ref.Tensor) (state, final ref.Tensor)
}

// Forward records a step: from each row's token and state to the next state,
// and to logits for the rows that want them.
func (e *Eagle) Forward(p *ref.Program, state ref.Tensor) (next, logits ref.Tensor) {
	last := len(e.blocks) - 1
	input, residual := e.upTo(p, last, state)
	next, final := e.leave(p, e.layer(p, last, input, residual))
	return next, p.Multiply(p.Gather(final), model.Linear{Matrix: e.output})[0]
}

// Fill records only as much of Forward as it takes to fill the cache.
func (e *Eagle) Fill(p *ref.Program, state ref.Tensor) {
	last := len(e.blocks) - 1
	input, _ := e.upTo(p, last, state)
	cacheKeys(p, &e.Config, &e.blocks[last], last, input)
}

// cacheKeys records a layer's keys and values of x, and their way into the cache.
func cacheKeys(p *ref.Program, c *model.Config, block *model.Block, layer int, x ref.Tensor) {
	both := p.Multiply(x, block.Key, block.Value)
	queries := both[0] // any will do, since nothing attends
	p.Rotate(ref.Rotation(c, block, layer, []ref.Tensor{queries, both[0], both[1]}))
}

// upTo records what comes before a layer's attention.
func (e *Eagle) upTo(p *ref.Program, layer int, state ref.Tensor) (input, residual ref.Tensor) {
	input, residual = e.enter(p, p.Embed(e.embedding), state)
	for i := range layer {
		residual = e.layer(p, i, input, residual)
		input = p.Norm(residual, e.blocks[i+1].AttentionNorm, e.Config.Epsilon)
	}
	return input, residual
}

func (e *Eagle) layer(p *ref.Program, i int, input, residual ref.Tensor) ref.Tensor {
	block := &e.blocks[i]
	x := p.MultiplyAdd(ref.SelfAttention(p, &e.Config, block, i, input), block.Out, residual)
	return ref.FeedForward(p, &e.Config, block, x)
}

// fusion is the stem of the matrix that narrows joined vectors, in every generation.
const fusion = "fc"

// decoder loads what the generations share. The first layer has its own
// prefix, an input of its own width, and no norm before that. With ids the
// vocabulary is reduced.
func (l *loader) decoder(e *Eagle, first model.Name, input int, ids []int64) error {
	c := &e.Config
	e.blocks = make([]model.Block, c.Layers)
	headNorms := l.Has(l.StemOf(model.Within(first, 0, c.HeadNorms(&e.blocks[0]))[0]) + ".weight")
	if headNorms {
		c.Architecture = "qwen3"
	}
	for layer := range e.blocks {
		b := &e.blocks[layer]
		prefix, weights := first, c.Attention(b, input)
		if layer > 0 {
			prefix, weights = model.BlockPrefix(layer), append(c.AttentionNorm(b), c.Attention(b, c.Width)...)
		}
		if headNorms {
			weights = append(weights, c.HeadNorms(b)...)
		}
		l.Fill(c, model.Within(prefix, layer, append(weights, c.MLP(b)...)))
	}

	return l.loadEnds(&e.ends, &e.Coupling, c, ids, l.Has(l.outputName()))
}

// ends are the matrices between tokens and a head's layers.
type ends struct {
	embedding *model.Matrix
	output    *model.Matrix // [Outputs, the head's width]
}

func (l *loader) outputName() string { return l.Stem(model.OutputName) + ".weight" }

// loadEnds borrows from the target what the head has not, if they have the same width.
// With ids the vocabulary is reduced.
func (l *loader) loadEnds(e *ends, link *Coupling, c *model.Config, ids []int64, ownOutput bool) error {
	target := l.target
	borrows := c.Width == target.Width
	e.embedding, e.output = target.Embedding, target.Output
	if name := l.Stem(model.EmbeddingName) + ".weight"; l.Has(name) || !borrows {
		if own := l.Matrix(name, c.Vocabulary, c.Width); c.Vocabulary >= target.Vocabulary || !borrows {
			e.embedding = own
		}
	}
	outputs := target.Vocabulary
	if ownOutput || !borrows || len(ids) > 0 && len(ids) != outputs {
		outputs = cmp.Or(len(ids), c.Vocabulary)
		e.output = l.OutputMatrix(l.outputName(), outputs, c.Width)
	}
	return cmp.Or(l.Err(), l.mapOutputs(link, outputs, ids, c.Vocabulary))
}
