package server_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCompletionsStreamedOrNot(t *testing.T) {
	r := newRig(t, withDraft)
	params := openai.CompletionNewParams{
		Model: "tiny", Prompt: openai.CompletionNewParamsPromptUnion{OfArrayOfStrings: []string{"oné", "two"}},
		N: openai.Int(2), Seed: openai.Int(3), MaxTokens: openai.Int(12), Logprobs: openai.Int(2), Echo: openai.Bool(true),
	}
	whole, err := r.client.Completions.New(t.Context(), params)
	require.NoError(t, err)
	require.Len(t, whole.Choices, 4)

	streamed := make([]openai.CompletionChoice, 4)
	stream := r.client.Completions.NewStreaming(t.Context(), params)
	for stream.Next() {
		chunk := stream.Current().Choices[0]
		sum := &streamed[chunk.Index]
		sum.Text, sum.FinishReason = sum.Text+chunk.Text, chunk.FinishReason
		sum.Logprobs.TokenLogprobs = append(sum.Logprobs.TokenLogprobs, chunk.Logprobs.TokenLogprobs...)
		sum.Logprobs.TextOffset = append(sum.Logprobs.TextOffset, chunk.Logprobs.TextOffset...)
	}
	require.NoError(t, stream.Err())
	for i, want := range whole.Choices {
		assert.True(t, strings.HasPrefix(want.Text, params.Prompt.OfArrayOfStrings[i/2]), want.Text)
		assert.Equal(t, want.Text, streamed[i].Text)
		assert.Equal(t, want.FinishReason, streamed[i].FinishReason)
		assert.Equal(t, want.Logprobs.TokenLogprobs, streamed[i].Logprobs.TokenLogprobs)
		assert.Equal(t, want.Logprobs.TextOffset, streamed[i].Logprobs.TextOffset)
	}
}

// An evaluation harness scores a text by sending it as the prompt, and must get what generating it gave.
func TestEchoScoresThePrompt(t *testing.T) {
	r := newRig(t)
	type scores struct {
		Choices []struct {
			Logprobs struct {
				IDs    []int32              `json:"token_ids"`
				Values []*float64           `json:"token_logprobs"`
				Top    []map[string]float64 `json:"top_logprobs"`
			}
		}
	}
	generated := post[scores](t, r, completionPath,
		`{"prompt": [49, 50], "max_tokens": 150, "ignore_eos": true, "logprobs": 2, "echo": true}`).Choices[0].Logprobs
	require.Len(t, generated.Values, 152)
	assert.Nil(t, generated.Values[0])
	assert.Nil(t, generated.Top[0])
	assert.Negative(t, *generated.Values[1])

	scored := post[scores](t, r, completionPath,
		`{"prompt": [`+toJSON(t, generated.IDs)+`], "max_tokens": 0, "logprobs": 2, "echo": true}`).Choices[0].Logprobs
	assert.Equal(t, generated, scored)
}

func TestANearStopStringMovesNoOffset(t *testing.T) {
	r := newRig(t)
	offsets := func(stop string) []int64 {
		r.say("1, 2, é3")
		body := `{"prompt": "0", "echo": true, "logprobs": 0, "stop": ` + stop + `}`
		return post[openai.Completion](t, r, completionPath, body).Choices[0].Logprobs.TextOffset
	}
	plain := offsets("null")
	assert.EqualValues(t, 9, plain[len(plain)-1])
	assert.Equal(t, plain, offsets(`"1, 2, 4"`))
}

func toJSON(t require.TestingT, value any) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}
