package turn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// ErrMismatch is wrapped by the error for a sound receipt of a reply that the model does not give.
var ErrMismatch = errors.New("the receipt does not hold")

// CheckReceipt finds the mismatches that show without a model.
func CheckReceipt(r *Receipt) error {
	parts := runner.Identity{Weights: r.Model.Weights, Tokenizer: r.Model.Tokenizer, Template: r.Model.Template}
	switch {
	case r.Arithmetic != ref.ArithmeticVersion:
		return fmt.Errorf("the receipt was made with arithmetic version %d, and this release has version %d; verify it with one that has the same",
			r.Arithmetic, ref.ArithmeticVersion)
	case parts.Hash() != r.ModelHash:
		return fmt.Errorf("%w: its model_hash is not that of the model that it describes, so one of them has been changed", ErrMismatch)
	}
	return nil
}

// Verify repeats every draw of a receipt, and returns the reply if the model gives it.
func (m *Model) Verify(ctx context.Context, r *Receipt) (*Reply, error) {
	if err := CheckReceipt(r); err != nil {
		return nil, err
	}
	if err := m.isModelOf(r); err != nil {
		return nil, err
	}
	reply, err := m.replay(ctx, r)
	problem := ""
	_, refused := errors.AsType[*RequestError](err)
	_, unusable := errors.AsType[*SettingError](err)
	switch {
	case errors.Is(err, ErrContext):
		return nil, fmt.Errorf("the receipt's %d tokens do not fit a context of %d: %w", len(r.PromptTokens)+len(r.Tokens), m.Context(), ErrContext)
	case refused || unusable || errors.Is(err, ErrNoToken):
		problem = fmt.Sprintf("the model gives no reply to it (%v)", err)
	case err != nil:
		return nil, err
	default:
		problem = m.difference(r, reply)
	}
	if problem == "" {
		return reply, nil
	}
	if edits := r.Edits(); edits != nil {
		problem += "; changed since it was written: " + strings.Join(edits, ", ")
	}
	return nil, fmt.Errorf("%w: %s", ErrMismatch, problem)
}

func (m *Model) isModelOf(r *Receipt) error {
	var others []string
	own := m.runner.Identity
	if own.Weights != r.Model.Weights {
		others = append(others, "other weights")
	}
	if own.Tokenizer != r.Model.Tokenizer {
		others = append(others, "another tokenizer")
	}
	if own.Template != r.Model.Template && r.Model.Template != "" {
		others = append(others, "another chat template")
	}
	if others == nil {
		return nil
	}
	name := fmt.Sprintf("%.200q", r.Model.Name)
	if r.Model.Revision != "" {
		name += fmt.Sprintf(" at revision %.64q", r.Model.Revision)
	}
	return fmt.Errorf("%w: it is for another model, with %s; it names %s", ErrMismatch, strings.Join(others, " and "), name)
}

// replay returns what the model draws, up to and including the first token that is not the receipt's.
func (m *Model) replay(ctx context.Context, r *Receipt) (*Reply, error) {
	p, err := m.restore(r)
	if err != nil {
		return nil, err
	}
	request := p.engineRequest()
	request.Scope = kv.NewScope("", "receipts") // apart from requests, which could tell by the clock what was verified
	// An id that the model lacks cannot be read, and any other in its place shows the same first difference.
	claimed := slices.Clone(r.Tokens)
	if i := slices.IndexFunc(claimed, func(id int32) bool { return id < 0 || int(id) >= m.runner.Logits }); i >= 0 {
		claimed = append(claimed[:i], 0)
	}
	stream, err := m.runner.Replay(ctx, request, claimed)
	if err != nil {
		return nil, err
	}
	c := newChoice(&Turn{plan: p, started: time.Now()}, request, stream)
	for token := range stream.Tokens() {
		c.read(token)
	}
	return &c.reply, c.end().err
}

// difference describes the first one between a receipt and its replay, if there is any.
func (m *Model) difference(r *Receipt, reply *Reply) string {
	at := kv.CommonPrefix(r.Tokens, reply.Tokens)
	place := fmt.Sprintf("position %d of the reply (%d with the prompt)", at, len(r.PromptTokens)+at)
	switch tok := m.Tokenizer(); {
	case at < len(reply.Tokens):
		return fmt.Sprintf("at %s it has token %d %q, but with its prompt, seed and settings the model draws %d %q",
			place, r.Tokens[at], tok.Piece(r.Tokens[at]), reply.Tokens[at], tok.Piece(reply.Tokens[at]))
	case at < len(r.Tokens):
		return fmt.Sprintf("it has a token at %s, but with its settings the reply has ended before that", place)
	case reply.Finish == "":
		return fmt.Sprintf("it has no token at %s, but with its settings the reply goes on", place)
	case string(reply.Finish) != r.FinishReason:
		return fmt.Sprintf("its finish_reason is %s, but the reply ends for %s", r.FinishReason, reply.Finish)
	case reply.Digest != r.LogitsSHA256:
		return "the model draws its tokens, but from logits that do not have its logits_sha256; " +
			"that or its prompt_tokens have been changed, or else a device is at fault, which the check command would show"
	}
	return ""
}
