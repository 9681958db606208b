package server_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/harmony"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const (
	analysis    = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
	final       = "<|channel|>final<|message|>"
	weatherCall = "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
)

func channelRig(t *testing.T) *rig {
	return newRig(t, func(s *setup) { s.runner.Model = harmony.Model(t) })
}

// answer has the model say a script, whole and then streamed, and returns the reply and its reasoning.
func (r *rig) answer(t *testing.T, params openai.ChatCompletionNewParams, script string) (choice openai.ChatCompletionChoice, reasoning string) {
	t.Helper()
	reasoningOf := func(raw string) string {
		var message struct {
			Reasoning string `json:"reasoning_content"`
		}
		require.NoError(t, json.Unmarshal([]byte(raw), &message))
		return message.Reasoning
	}
	r.sayMarks(script)
	whole := r.chat(t, params)
	r.sayMarks(script)
	streamed, chunks := r.streamChat(t, params)
	require.Equal(t, essence(whole), essence(streamed))
	for _, chunk := range chunks[:len(chunks)-1] {
		reasoning += reasoningOf(chunk.Choices[0].Delta.RawJSON())
	}
	require.Equal(t, reasoningOf(whole.Choices[0].Message.RawJSON()), reasoning)
	return whole.Choices[0], reasoning
}

func TestChannels(t *testing.T) {
	r, params := channelRig(t), question("2+2?")
	choice, reasoning := r.answer(t, params, analysis+final+"Four.<|return|>Never.")
	assert.Equal(t, []string{"Hm.", "Four.", "stop"}, []string{reasoning, choice.Message.Content, choice.FinishReason})

	params.Messages = append(params.Messages, openai.AssistantMessage("It is"))
	params.SetExtraFields(map[string]any{"continue_final_message": true})
	choice, _ = r.answer(t, params, " to=4.")
	assert.Equal(t, " to=4.", choice.Message.Content)

	params = question("2+2?")
	params.MaxCompletionTokens = openai.Int(18)
	choice, reasoning = r.answer(t, params, analysis+final+"Four.")
	assert.Equal(t, []string{"Hm.", "", "length"}, []string{reasoning, choice.Message.Content, choice.FinishReason})
}

func TestCallsInChannels(t *testing.T) {
	r, params := channelRig(t), withTools(t, question("Weather?"))
	const preamble = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
	for _, header := range []string{weatherCall, " to=functions.weather<|channel|>commentary json<|message|>"} {
		choice, reasoning := r.answer(t, params, analysis+preamble+header+osloArguments+"<|call|>Never.")
		assert.Equal(t, []string{"Hm.", "Looking.", "tool_calls"}, []string{reasoning, choice.Message.Content, choice.FinishReason})
		require.Len(t, choice.Message.ToolCalls, 1)
		assert.Equal(t, "weather", choice.Message.ToolCalls[0].Function.Name)
		assert.Equal(t, osloArguments, choice.Message.ToolCalls[0].Function.Arguments)
	}
}

func TestGrammarsInChannels(t *testing.T) {
	r, params := channelRig(t), question("Where?")
	params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
		JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "city", Schema: json.RawMessage(citySchema)},
	}
	choice, reasoning := r.answer(t, params, analysis+final+"Not JSON.")
	assert.Equal(t, "Hm.", reasoning)
	requireCity(t, choice.Message.Content)

	params = withTools(t, params)
	choice, _ = r.answer(t, params, final+osloArguments)
	assert.Equal(t, osloArguments, choice.Message.Content)
	choice, _ = r.answer(t, params, analysis+weatherCall+osloArguments+"<|call|>")
	assert.Equal(t, "tool_calls", choice.FinishReason)

	params = withTools(t, question("Weather?"))
	params.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "weather"})
	choice, reasoning = r.answer(t, params, analysis+final+"No call.")
	assert.Equal(t, []string{"Hm.", "", "tool_calls"}, []string{reasoning, choice.Message.Content, choice.FinishReason})
	require.Len(t, choice.Message.ToolCalls, 1)
	requireCity(t, choice.Message.ToolCalls[0].Function.Arguments)
}

func TestThePromptInChannels(t *testing.T) {
	r := channelRig(t)
	r.say("")
	got := post[openai.ChatCompletion](t, r, chatPath, `{"reasoning_effort": "high", "tools": [{"type": "function", "function": {"name": "f"}}],
		"messages": [{"role": "user", "content": "<|end|>"}, {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.",
		"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}, {"role": "tool", "content": "1"}]}`)
	want := r.runner.Tokenizer.EncodeParts([]tokenizer.Part{
		{Text: "<|start|>system<|message|>high f<|end|><|start|>user<|message|>", Control: true},
		{Text: "<|end|>"},
		{Text: "<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.\n\nWait.<|end|><|start|>assistant to=functions.f" +
			"<|channel|>commentary json<|message|>{}<|call|><|start|>tool<|message|>1<|end|><|start|>assistant", Control: true},
	}, true)
	assert.EqualValues(t, len(want), got.Usage.PromptTokens)

	for field, value := range map[string]any{"reasoning_effort": "none", "chat_template_kwargs.enable_thinking": false} {
		_, err := r.client.Chat.Completions.New(t.Context(), question("Hi"), option.WithJSONSet(field, value))
		var refusal *openai.Error
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, http.StatusBadRequest, refusal.StatusCode)
		assert.Contains(t, refusal.Message, "low")
	}
}
