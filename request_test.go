package lockstep_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
)

func TestACallGoesBackWithoutAnID(t *testing.T) {
	model := open(t, lockstep.WithChatTemplate("internal/text/chat/testdata/calls/list.jinja")) // it insists on ids
	request := lockstep.Request{
		Messages: []lockstep.Message{{Role: "user", Content: "When?"}}, Seed: new(uint64(1)), MaxTokens: 100,
		Tools: `[{"type": "function", "function": {"name": "clock"}}]`, ToolChoice: "required", OneCall: true,
	}
	first, err := model.Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, []lockstep.ToolCall{{Name: "clock", Arguments: "{}"}}, first.Message.ToolCalls)

	request.Messages = append(request.Messages, first.Message, lockstep.Message{Role: "tool", Content: "noon"})
	request.ToolChoice, request.MaxTokens = "", 1
	second, err := model.Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Regexp(t, `"clock", "input": {}, "id": "\w{9}"}]\s*tool\nnoon for \w{9}`, model.Tokenizer().Decode(second.PromptIDs))

	request.ToolChoice = "tide"
	_, err = model.Complete(t.Context(), request)
	assert.ErrorContains(t, err, `no tool is named "tide"`)
}

func TestASchemaWaitsForReasoningThatTheTemplateOpens(t *testing.T) {
	template := filepath.Join(t.TempDir(), "template.jinja")
	require.NoError(t, os.WriteFile(template, []byte("{{ messages[0].content }}{# </think> #}<think>"), 0o600))
	request := lockstep.Request{Prompt: "Sum?", JSONSchema: `{"const": 4}`, MaxTokens: 5, Sampling: lockstep.Greedy()}
	request.Sampling.LogitBias = map[int32]float64{'a': 50}
	result, err := open(t, lockstep.WithChatTemplate(template)).Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, lockstep.Message{Role: "assistant", Reasoning: "aaaaa"}, result.Message)
	assert.Empty(t, result.Text)
}

func TestSeveralReplies(t *testing.T) {
	model, request := open(t), lockstep.Request{Prompt: "hi", MaxTokens: 8, Seed: new(uint64(1))}
	alone, err := model.Complete(t.Context(), request)
	require.NoError(t, err)
	request.N = 3
	all, err := model.CompleteAll(t.Context(), request)
	require.NoError(t, err)
	require.Len(t, all, 3)
	assert.Equal(t, alone.IDs, all[0].IDs)
	assert.NotEqual(t, all[1].IDs, all[2].IDs)
	_, err = model.Complete(t.Context(), request)
	assert.ErrorContains(t, err, "CompleteAll")
}

func TestAPromptScoresAsItDidWhenItWasAReply(t *testing.T) {
	model, ids := open(t), []int32{5}
	var drawn []float64
	for token, err := range model.Generate(t.Context(), lockstep.Request{PromptIDs: ids, MaxTokens: 8, Seed: new(uint64(1)), Logprobs: true}) {
		require.NoError(t, err)
		ids, drawn = append(ids, token.ID), append(drawn, token.Logprob)
	}
	result, err := model.Complete(t.Context(), lockstep.Request{PromptIDs: ids, MaxTokens: 1, PromptLogprobs: true})
	require.NoError(t, err)
	require.Len(t, result.PromptLogprobs, 8)
	for i, token := range result.PromptLogprobs {
		assert.Equal(t, lockstep.Token{ID: ids[i+1], Logprob: drawn[i]}, token)
	}
}
