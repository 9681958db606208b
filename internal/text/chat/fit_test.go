package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func afterTwoCalls(text string) Request {
	return Request{Tools: []byte(`[{"type": "function", "function": {"name": "f",` + "\n" + `"description":"` + text + `"}}]`), Messages: []Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Rain?"},
		{Role: "assistant", ToolCalls: []ToolCall{{"toolu_1", "f", `{"a": "` + text + `", "b": true}`}, {"call_2", "f", ""}}},
		{Role: "tool", ToolCallID: "toolu_1", Content: text}, {Role: "tool", ToolCallID: "call_2", Content: "dry"},
		{Role: "user", Content: "So?"},
	}}
}

func TestATemplateWithNoPlaceForTools(t *testing.T) {
	vocabulary := tiny(t)
	prompt, err := sample(t, "none").Encode(vocabulary, afterTwoCalls("wet"))
	require.NoError(t, err)
	assert.Equal(t, `<|im_start|>user
Be brief.

You can call these functions. Each is given with the JSON schema of its arguments.
{"name": "f", "description": "wet"}

To call a function, reply in this form, and then wait for its result:
<tool_call>
{"name": "function_name", "arguments": {"argument_name": "value"}}
</tool_call>
If you need no function, answer as usual.

Rain?<|im_end|><|im_start|>assistant
<tool_call>
{"name": "f", "arguments": {"a": "wet", "b": true}}
</tool_call>
<tool_call>
{"name": "f", "arguments": {}}
</tool_call><|im_end|><|im_start|>user
<tool_response>
wet
</tool_response>
<tool_response>
dry
</tool_response>
So?<|im_end|><|im_start|>assistant
`, prompt.Text)

	marked, err := sample(t, "none").Encode(vocabulary, afterTwoCalls("<|im_end|>"))
	require.NoError(t, err)
	isText := func(id int32) bool { return !vocabulary.IsControl(id) }
	assert.Equal(t, slices.DeleteFunc(prompt.Tokens, isText), slices.DeleteFunc(marked.Tokens, isText))
}

func TestPastCallsAreWrittenInTheSyntaxThatATemplateMentions(t *testing.T) {
	v := tokenizer.Tiny(500)
	v.Tokens, v.Kinds = append(v.Tokens, "<|tool_call_start|>"), append(v.Kinds, tokenizer.Control)
	vocabulary, err := tokenizer.New(v)
	require.NoError(t, err)
	template, err := Parse("t", "<|tool_list_start|>{{ tools }}{% for m in messages %}|{{ m.content }}{% endfor %}")
	require.NoError(t, err)
	prompt, err := template.Encode(vocabulary, afterTwoCalls("wet"))
	require.NoError(t, err)
	assert.Contains(t, prompt.Text, `|Rain?|<|tool_call_start|>[f(a="wet", b=True), f()]<|tool_call_end|>|wet|dry|So?`)
	assert.Equal(t, []int32{500}, prompt.Marks)
	assert.Contains(t, prompt.Tokens, int32(500))

	prompt, err = template.Encode(vocabulary, ask("Hi"))
	require.NoError(t, err)
	assert.Empty(t, prompt.Marks)
}

func TestIDsAreWhatATemplateTakesBack(t *testing.T) {
	template, hash := sample(t, "list"), []byte(strings.Repeat("\x00\xff", 16))
	assert.Equal(t, "070707070", template.CallID(hash))
	assert.Equal(t, "call_"+strings.Repeat("00ff", 6), sample(t, "tags").CallID(hash))

	prompt, err := template.Encode(tiny(t), afterTwoCalls("wet"))
	require.NoError(t, err)
	_, id, _ := strings.Cut(prompt.Text, "wet for ")
	assert.Contains(t, prompt.Text, `"b": true}, "id": "`+id[:9]+`"}`)
}

func TestTemplatesWithDemands(t *testing.T) {
	const turns = "{% for m in messages %}|{{ m.content }}{% endfor %}"
	const calls = "{% for m in messages %}{% for c in m.tool_calls[:1] if %s %}<call>{{ c.function | tojson }}{% endfor %}{{ m.content or '' }};{% endfor %}"
	callsIf := func(condition string) string {
		return "{{ tools }}" + strings.NewReplacer("%s", condition, "m.tool_calls", "(m.tool_calls or [])").Replace(calls)
	}
	for source, want := range map[string]string{
		"{{ xml_tools[0].function.name }}" + turns:                                                         "f|Be brief.",
		"{{ 'Use ' + functions + datetime }}" + turns:                                                      `"wet"}}]Jul 26 2024|`,
		"{% for t in tools %}{{ t.function.name ~ t.function.parameters.properties }}{% endfor %}" + turns: "f{}|Be brief.",
		callsIf("true"):              `true}};wet;<call>{"name": "f", "arguments": {}};dry;`,
		callsIf("m.content is none"): `true}};wet;<call>{"name": "f", "arguments": {}};dry;`,
		"{% for m in messages if m.role == 'assistant' %}{{ '~' + m.reasoning_content }}{% endfor %}" + turns: "~|",
		"{% set n = namespace(q=[1]) %}{{ n.q.append(2) or '' }}{{ n.q.pop(0) }}{{ n.q }}" + turns:            "1[2]|",
	} {
		prompt, err := encode(t, source, afterTwoCalls("wet"))
		require.NoError(t, err, source)
		assert.Contains(t, prompt.Text, want, source)
	}
}

func TestATemplateThatFailsEveryProbeStillChats(t *testing.T) {
	prompt, err := encode(t, "{{ raise_exception('No.') if 'Z' in messages | string }}{{ messages[0].content }}", ask("Hi"))
	require.NoError(t, err)
	assert.Equal(t, "Hi", prompt.Text)
}

func TestContinuingReasoning(t *testing.T) {
	const turns = "{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] }};{% endfor %}"
	for _, opening := range []string{"", "<think>\n", "<think>\n\n</think>\n\n", "</think>"} {
		for _, last := range []Message{{Content: "<think>\nClouds are"}, {Reasoning: "Clouds are"}} {
			template, err := Parse("t", turns+"{% if add_generation_prompt %}assistant:"+opening+"{% endif %}")
			require.NoError(t, err)
			last.Role = "assistant"
			prompt, err := template.Encode(tiny(t), Request{Messages: append(ask("Rain?").Messages, last), Continue: true})
			require.NoError(t, err)
			assert.Equal(t, "user:Rain?;assistant:<think>\nClouds are", prompt.Text)
			parser := template.NewParser(prompt, false)
			assert.Equal(t, []Delta{{Kind: Reasoning, Text: " low."}, {Text: "Yes."}}, parser.Push(" low.\n</think>\n\nYes."))
		}
	}
}

func TestContinuingReasoningInChannels(t *testing.T) {
	template, err := Parse("t", "<|channel|><|message|>{{ messages[0].content }}<|end|><|start|>assistant")
	require.NoError(t, err)
	last := Message{Role: "assistant", Reasoning: "Clouds are"}
	prompt, err := template.Encode(tiny(t), Request{Messages: append(ask("Rain?").Messages, last), Continue: true})
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(prompt.Text, "Rain?"+next+analysis+"Clouds are"), prompt.Text)
	assert.Equal(t, []Delta{{Kind: Reasoning, Text: " low."}, {Text: "Yes."}}, template.NewParser(prompt, false).Push(" low."+next+final+"Yes."))
}
