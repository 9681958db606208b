// Package turn is the one way in: here a request becomes a prompt and a grammar, and the engine's tokens become a
// stream of events. The command line, each HTTP dialect and the public API only translate to and from it.
//
// It is one of Lockstep's insides, with no compatibility promise.
package turn

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// Model answers requests. It is safe for concurrent use.
type Model struct {
	runner       *runner.Runner
	vocabulary   func() *grammar.Vocabulary
	longestPiece func() int
}

// NewModel returns the way in to a runner, which stays the caller's to close.
func NewModel(r *runner.Runner) *Model {
	tok := r.Tokenizer
	return &Model{
		runner: r,
		vocabulary: sync.OnceValue(func() *grammar.Vocabulary {
			return grammar.NewVocabulary(r.Logits, tok.Piece, tok.IsControl, tok.Ends())
		}),
		longestPiece: sync.OnceValue(func() (longest int) {
			for id := range int32(tok.Size()) {
				longest = max(longest, len(tok.Piece(id)))
			}
			return longest
		}),
	}
}

// Tokenizer returns the model's tokenizer.
func (m *Model) Tokenizer() *Tokenizer { return m.runner.Tokenizer }

// Context is the most tokens that a prompt and its reply can have together.
func (m *Model) Context() int { return m.runner.Context() }

// Parallel is the most replies that are generated at once.
func (m *Model) Parallel() int { return m.runner.Parallel() }

// Fingerprint names all that a reply depends on besides its request.
func (m *Model) Fingerprint() string { return m.runner.Fingerprint() }

// Health returns nil while the model can answer, and otherwise why it cannot.
func (m *Model) Health() error { return m.runner.Health() }

// Start submits every choice of a request, so that any refusal comes before the first event. The turn must be closed.
func (m *Model) Start(ctx context.Context, r Request) (*Turn, error) {
	started := time.Now()
	p, err := m.prepare(r)
	if err != nil {
		return nil, err
	}
	base := p.engineRequest()
	base.Owner = new(engine.Owner)
	if r.Prediction != nil {
		if reason := m.predict(&base, *r.Prediction); reason != "" {
			p.note("prediction", reason)
		}
	}
	t := &Turn{Notes: p.notes, plan: p, started: started}
	ctx, t.cancel = context.WithCancel(ctx)
	for _, base.Prompt = range p.prompts {
		for base.Sampling.Choice = range max(r.N, 1) {
			base.Parts.Parser = p.newParser()
			if r.NewCut != nil {
				base.Cut = r.NewCut()
			}
			base.PromptLogprobs = r.PromptLogprobs && base.Sampling.Choice == 0 // the others share its scores
			stream, err := m.runner.Submit(ctx, base)
			if err != nil {
				t.cancel()
				return nil, err
			}
			t.choices = append(t.choices, newChoice(t, base, stream))
		}
	}
	return t, nil
}

// Rendered is a conversation as the model reads it.
type Rendered = chat.Prompt

// Render returns the prompt that Start would give a conversation, whether or not it fits the context.
func (m *Model) Render(c Conversation) (Rendered, []Note, error) {
	p := &plan{Request: Request{Conversation: c}, model: m}
	err := p.render()
	return p.rendered, p.notes, err
}
