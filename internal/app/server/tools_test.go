package server_test

import (
	"encoding/json"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/text/chat"
)

// bareCalls is a template whose tool calls have Llama 3's form.
const bareCalls = `{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}
{% for turn in messages %}<|im_start|>{{ 'ipython' if turn.role == 'tool' else turn.role }}
{% for call in turn.tool_calls or [] %}
{{- '{"name": "' + call.function.name + '", "parameters": ' + call.function.arguments | tojson + '}' -}}
{% endfor %}{{ turn.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
`

const (
	osloArguments = `{"city": "Oslo", "rain": true}`
	qwenCall      = "<tool_call>\n" + `{"name": "weather", "arguments": ` + osloArguments + "}\n</tool_call>"
	llamaCall     = `{"name": "weather", "parameters": ` + osloArguments + "}"
)

func withTools(t *testing.T, params openai.ChatCompletionNewParams) openai.ChatCompletionNewParams {
	var schema openai.FunctionParameters
	require.NoError(t, json.Unmarshal([]byte(citySchema), &schema))
	params.Tools = []openai.ChatCompletionToolUnionParam{
		openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "time"}),
		openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "weather", Parameters: schema}),
	}
	return params
}

func TestToolCalls(t *testing.T) {
	for name, family := range map[string]struct{ template, call string }{
		"Qwen": {chat.ChatML, qwenCall}, "Llama 3": {bareCalls, llamaCall},
	} {
		start := func(t *testing.T) (*rig, openai.ChatCompletionNewParams) {
			return newRig(t, func(s *setup) { s.template = family.template }), withTools(t, question("Weather?"))
		}
		t.Run(name+"/auto", func(t *testing.T) {
			r, params := start(t)
			r.say(family.call)
			first := r.chat(t, params)
			message := first.Choices[0].Message
			require.Len(t, message.ToolCalls, 1)
			assert.Equal(t, "weather", message.ToolCalls[0].Function.Name)
			assert.Equal(t, osloArguments, message.ToolCalls[0].Function.Arguments)
			assert.Equal(t, "null", message.JSON.Content.Raw())
			assert.Equal(t, "tool_calls", first.Choices[0].FinishReason)

			r.say(family.call)
			streamed, _ := r.streamChat(t, params)
			assert.Equal(t, essence(first), essence(streamed))

			params.Messages = append(params.Messages, message.ToParam(), openai.ToolMessage("wet", message.ToolCalls[0].ID))
			r.say("It rains.")
			second := r.chat(t, params)
			assert.Equal(t, "It rains.", second.Choices[0].Message.Content)
			assert.Greater(t, second.Usage.PromptTokens, first.Usage.TotalTokens)
		})
		t.Run(name+"/none", func(t *testing.T) {
			r, params := start(t)
			params.ToolChoice.OfAuto = openai.String("none")
			r.say(family.call)
			assert.Equal(t, family.call, r.chat(t, params).Choices[0].Message.Content)
		})
		t.Run(name+"/required", func(t *testing.T) {
			r, params := start(t)
			params.ToolChoice.OfAuto, params.ParallelToolCalls = openai.String("required"), openai.Bool(false)
			params.N = openai.Int(4)
			for _, choice := range r.chat(t, params).Choices {
				require.Len(t, choice.Message.ToolCalls, 1)
				assert.Contains(t, []string{"time", "weather"}, choice.Message.ToolCalls[0].Function.Name)
				assert.Equal(t, "tool_calls", choice.FinishReason)
			}
		})
		t.Run(name+"/named", func(t *testing.T) {
			r, params := start(t)
			params.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(
				openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "weather"})
			streamed, _ := r.streamChat(t, params)
			require.Len(t, streamed.Choices[0].Message.ToolCalls, 1)
			requireCity(t, streamed.Choices[0].Message.ToolCalls[0].Function.Arguments)
		})
	}
}

func TestParallelToolCalls(t *testing.T) {
	r, params := newRig(t), withTools(t, question("Weather?"))
	params.MaxCompletionTokens = openai.Int(400)
	const script = "Let me look.\n" + qwenCall + "\n" + qwenCall
	for parallel, count := range map[bool]int{true: 2, false: 1} {
		params.ParallelToolCalls = openai.Bool(parallel)
		r.say(script)
		whole := r.chat(t, params)
		message := whole.Choices[0].Message
		require.Len(t, message.ToolCalls, count)
		assert.Equal(t, "Let me look.", message.Content)
		assert.Equal(t, osloArguments, message.ToolCalls[count-1].Function.Arguments)
		assert.Equal(t, "tool_calls", whole.Choices[0].FinishReason)
		if parallel {
			assert.NotEqual(t, message.ToolCalls[0].ID, message.ToolCalls[1].ID)
		}
		r.say(script)
		streamed, _ := r.streamChat(t, params)
		assert.Equal(t, essence(whole), essence(streamed))
	}
}
