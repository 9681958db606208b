package server_test

import (
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/require"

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
