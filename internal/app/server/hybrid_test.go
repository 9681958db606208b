package server_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// opensReasoning is like Qwen3.5's template. The prompt opens the reasoning, and earlier replies come back without it.
const opensReasoning = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>{{ "\n" }}{# </think> #}`

func TestAHybridsNextTurnReadsLittleMoreThanItsNewText(t *testing.T) {
	r := newRig(t, withDraft, func(s *setup) { s.shape, s.template = synth.Tiny("qwen35"), opensReasoning })
	params, before := question(strings.Repeat("0123456789", 30)), int64(0)
	for range 3 {
		r.say("Let me think about that for a while.\n</think>\n\nNoted.")
		reply := r.chat(t, params)
		require.Equal(t, "Noted.", reply.Choices[0].Message.Content)
		require.Equal(t, max(before-16, 0), reply.Usage.PromptTokensDetails.CachedTokens)
		before, params.Messages = reply.Usage.PromptTokens, append(params.Messages, reply.Choices[0].Message.ToParam(), openai.UserMessage("And?"))
	}
}

func TestAModelsOwnMTPLayerDraftsUnlessARequestSaysNot(t *testing.T) {
	path, m := filepath.Join(t.TempDir(), "model.gguf"), synth.New(synth.Tiny("qwen35"), synth.Options{})
	require.NoError(t, synth.WriteWithMTP(path, m, synth.NewMTP(m.Config, synth.Options{})))
	r := newRig(t, func(s *setup) { s.runner.Model, s.runner.Speculation.Fixed = path, true })
	type reply struct {
		Choices []struct{ Text string }
		Stats   turn.Stats
	}
	const body = `{"prompt": "abc", "seed": 1, "max_tokens": 30, "ignore_eos": true`
	drafted, plain := post[reply](t, r, completionPath, body+`}`), post[reply](t, r, completionPath, body+`, "speculative": {"n_max": 0}}`)
	require.True(t, slices.ContainsFunc(drafted.Stats.Drafters, func(d turn.DrafterStats) bool { return d.Name == "mtp" && d.Drafted > 0 }))
	require.Zero(t, plain.Stats.Drafted)
	require.Equal(t, plain.Choices, drafted.Choices)
}
