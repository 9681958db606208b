// Package lockstep runs language models with speculative decoding.
//
// One model file, prompt, sampler setting and seed give the same tokens and the
// same logits, bit for bit, whatever the device, the drafter, the state of the
// cache or the other requests. So speculation is on by default and tunes
// itself: it can change only how soon the text arrives.
//
// [Open] loads a model, and [Model.Generate] streams a reply.
package lockstep

import (
	"context"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

var (
	// ErrClosed is the error of a request to a Model that has been closed.
	ErrClosed = engine.ErrClosed
	// ErrContext is wrapped by the error for a prompt that leaves no room for a reply.
	ErrContext = engine.ErrContext
)

// Model is a loaded model. It is safe for concurrent use: requests share its
// passes and its cache, and none changes another's reply.
type Model struct {
	runner   *runner.Runner
	turns    *turn.Model
	sampling sample.Settings // of a request that has none
}

// Open loads a model: a GGUF file, a Hugging Face folder, or ORG/REPO on the
// hub, which is downloaded into the Hugging Face cache. A suffix such as
// ":Q8_0" picks the file in a GGUF repository, and quantizes safetensors as
// they load. ORG/REPO@REVISION pins a branch, a tag or a commit. An empty
// name is a small default chat model.
//
// The context governs only the download and the load.
func Open(ctx context.Context, name string, options ...Option) (*Model, error) {
	s, err := configure(name, options)
	if err != nil {
		return nil, err
	}
	r, err := runner.Open(ctx, s.Config)
	if err != nil {
		return nil, err
	}
	return &Model{r, turn.NewModel(r), r.Sampling(sample.Defaults(), s.modelDefaults, noFlag)}, nil
}

// Close frees the model. Requests that are still running end with [ErrClosed].
func (m *Model) Close() error { return m.runner.Close() }

// Context is the most tokens that a prompt and its reply can have together.
func (m *Model) Context() int { return m.runner.Context() }

// Fingerprint names the weights, tokenizer and chat template, and the version of the
// arithmetic. Models with the same one give the same reply to a request with a seed.
func (m *Model) Fingerprint() string { return m.runner.Fingerprint() }

// Tokenizer returns the model's tokenizer.
func (m *Model) Tokenizer() *Tokenizer { return &Tokenizer{m.runner.Tokenizer} }

// Tokenizer turns text into a model's token ids and back. It is safe for concurrent use.
type Tokenizer struct{ tokenizer *tokenizer.Tokenizer }

// OpenTokenizer reads only a model's tokenizer, so a GGUF file without weights will do.
func OpenTokenizer(ctx context.Context, name string, options ...Option) (*Tokenizer, error) {
	s, err := configure(name, options)
	if err != nil {
		return nil, err
	}
	t, err := runner.OpenTokenizer(ctx, s.Config)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{t}, nil
}

// Encode returns the ids of a raw prompt: with BOS if the model expects it, and
// with the names of control tokens read as those tokens.
func (t *Tokenizer) Encode(text string) []int32 {
	return t.tokenizer.Encode(text, tokenizer.Options{BOS: true, Control: true})
}

// Decode returns the text of ids. Control tokens have none.
func (t *Tokenizer) Decode(ids []int32) string {
	return t.tokenizer.Decode(ids, tokenizer.DecodeOptions{Start: true})
}
