package head

import (
	"math"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Markov biases a row's logits by the token before, and may estimate the chance that its guess is accepted.
type Markov struct {
	codes codebook      // [Vocabulary, rank]
	bias  *model.Matrix // [Outputs, rank]

	// The estimate is a logistic function of the final state and the token's code. Without one, these are zero.
	stateWeights model.Linear // [1, Width]
	codeWeights  []float32    // [rank], or empty
}

// Knows reports whether Bias takes a token. A padded target has some that it does not.
func (m *Markov) Knows(token int32) bool { return int(token) < m.codes.table.Rows }

// Bias records what each row's token adds to the logits of the next.
func (m *Markov) Bias(p *ref.Program) ref.Tensor {
	return p.Multiply(p.Embed(m.codes.table), model.Linear{Matrix: m.bias})[0]
}

// Acceptance is the estimate for the row with a hint, after a token.
func (m *Markov) Acceptance(previous int32, hint []float32) (float64, error) {
	code, err := m.codes.row(previous)
	return 1 / (1 + math.Exp(-float64(hint[0]+dot(m.codeWeights, code)))), err
}

var markovCodesName = model.Name{GGUF: "markov_w1", Folder: "markov_head.markov_w1"}

func (l *loader) hasMarkov() bool { return l.Has(l.Stem(markovCodesName) + ".weight") }

func (l *loader) markov(c *model.Config, outputs int) *Markov {
	codes := l.Stem(markovCodesName) + ".weight"
	rank := max(l.cols(codes), 1)
	m := &Markov{
		codes: codebook{table: l.Matrix(codes, c.Vocabulary, rank)},
		bias:  l.OutputMatrix(l.Stem(model.Name{GGUF: "markov_w2", Folder: "markov_head.markov_w2"})+".weight", outputs, rank),
	}
	stem := l.Stem(model.Name{GGUF: "conf_proj", Folder: "confidence_head.proj"})
	if !l.Has(stem + ".weight") {
		return m
	}
	inputs := c.Width + rank
	if l.cols(stem+".weight") == c.Width { // it was trained without the code
		inputs = c.Width
	}
	if weights := l.Vector(stem+".weight", 1, inputs); weights != nil {
		data := make([]byte, quant.F32.Bytes(c.Width))
		quant.F32.Quantize(data, weights[:c.Width])
		m.stateWeights.Matrix, m.codeWeights = model.InMemory(stem, quant.F32, 1, c.Width, data), weights[c.Width:]
	}
	if l.Has(stem + ".bias") {
		m.stateWeights.Bias = l.Vector(stem+".bias", 1)
	}
	return m
}
