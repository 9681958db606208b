package lockstep_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
	"github.com/lockstep/lockstep/internal/testing/harmony"
)

func TestAReplyInChannelsIsShownWithoutItsHeaders(t *testing.T) {
	model, err := lockstep.Open(t.Context(), harmony.Model(t), lockstep.WithThreads(1))
	require.NoError(t, err)
	defer model.Close()
	request := lockstep.Request{Prompt: "Hi", JSONSchema: `{"const": 4}`, MaxTokens: 200, Sampling: lockstep.DefaultSampling(), Seed: new(uint64(1))}
	request.Sampling.LogitBias = map[int32]float64{'a': 50, harmony.ID("<|end|>"): 49}
	streamed, result := "", new(lockstep.Result)
	for token, err := range model.Generate(t.Context(), request) {
		require.NoError(t, err)
		streamed, result = streamed+token.Text, token.Result
	}
	assert.Regexp(t, "^a+$", result.Message.Reasoning)
	assert.Equal(t, "4", result.Message.Content)
	assert.Equal(t, "4", result.Text)
	assert.Equal(t, result.Text, streamed)

	request.JSONSchema, request.Tools, request.ToolChoice = "", `[{"type": "function", "function": {"name": "f"}}]`, "f"
	result, err = model.Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Regexp(t, "^<think>\na+\n</think>\n\n$", result.Text)
	assert.Equal(t, []lockstep.ToolCall{{Name: "f", Arguments: "{}"}}, result.Message.ToolCalls)
}
