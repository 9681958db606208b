package server_test

import (
	"os"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// controlMarks is a template whose calls open with a control token, and whose ids have nine characters.
const controlMarks = `{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}
{% for turn in messages %}{{ turn.role }}: {{ turn.content }}
{%- for call in turn.tool_calls %}{{ raise_exception('Bad id.') if call.id | length != 9 -}}
<|im_start|>{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}
{%- endfor %}<|im_end|>
{% endfor %}{{ 'assistant: ' if add_generation_prompt }}`

func syntaxRig(t *testing.T, name string) *rig {
	source, err := os.ReadFile("../../text/chat/testdata/calls/" + name + ".jinja")
	require.NoError(t, err)
	return newRig(t, func(s *setup) { s.template = string(source) })
}

func TestACallWhoseMarkIsAControlToken(t *testing.T) {
	r, params := newRig(t, func(s *setup) { s.template = controlMarks }), withTools(t, question("Weather?"))
	choice, _ := r.answer(t, params, "Wait.<|im_start|>weather[ARGS]"+osloArguments)
	require.Len(t, choice.Message.ToolCalls, 1)
	call := choice.Message.ToolCalls[0]
	assert.Equal(t, []string{"Wait.", osloArguments}, []string{choice.Message.Content, call.Function.Arguments})
	assert.Regexp(t, `^[[:alnum:]]{9}$`, call.ID)

	params.Messages = append(params.Messages, choice.Message.ToParam(), openai.ToolMessage("wet", call.ID))
	choice, _ = r.answer(t, params, "It rains.")
	assert.Equal(t, "It rains.", choice.Message.Content)
}

func TestTaggedCallsAndReasoning(t *testing.T) {
	const call = "<tool_call>\n<use=weather>\n<with=city>\nOslo\n</with>\n<with=rain>\nTrue\n</with>\n</use>\n</tool_call>"
	r, params := syntaxRig(t, "tags"), withTools(t, question("Weather?"))
	params.MaxCompletionTokens = openai.Int(300)
	choice, reasoning := r.answer(t, params, "<think>\nI need it.\n"+call)
	require.Len(t, choice.Message.ToolCalls, 1)
	assert.Equal(t, []string{"I need it.", osloArguments, "tool_calls"},
		[]string{reasoning, choice.Message.ToolCalls[0].Function.Arguments, choice.FinishReason})

	choice, _ = r.answer(t, params, call[:40])
	assert.Equal(t, []string{call[:40], "stop"}, []string{choice.Message.Content, choice.FinishReason})

	params.Messages = append(params.Messages, openai.AssistantMessage("<think>\nThe clouds are"))
	params.SetExtraFields(map[string]any{"continue_final_message": true})
	choice, reasoning = r.answer(t, params, " low.\n</think>\n\nYes.")
	assert.Equal(t, []string{" low.", "Yes."}, []string{reasoning, choice.Message.Content})
}

func TestARandomModelMakesANamedCallInAnySyntax(t *testing.T) {
	for _, name := range []string{"list", "markup", "tags", "python", "quotes", "none"} {
		params := withTools(t, question("Weather?"))
		params.MaxCompletionTokens = openai.Int(300)
		params.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "weather"})
		message := syntaxRig(t, name).chat(t, params).Choices[0].Message
		require.Len(t, message.ToolCalls, 1, name)
		requireCity(t, message.ToolCalls[0].Function.Arguments)
	}
}

func TestAStrictToolIsHeldWhenTheModelChoosesIt(t *testing.T) {
	r, params := newRig(t), withTools(t, question("Weather?"))
	params.Tools[1].OfFunction.Function.Strict, params.MaxCompletionTokens = openai.Bool(true), openai.Int(300)
	choice, _ := r.answer(t, params, "No need.")
	assert.Equal(t, "No need.", choice.Message.Content)

	r.say("Wait.<tool_call>\n" + `{"name": "weather", "arguments": {"city": "Rome"}}`)
	message := r.chat(t, params).Choices[0].Message
	require.Len(t, message.ToolCalls, 1)
	requireCity(t, message.ToolCalls[0].Function.Arguments)
}
