package chat

import (
	"regexp"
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

func TestCallsWithoutIDsGetThemOnlyIfATemplateNeedsThem(t *testing.T) {
	request := afterTwoCalls("wet")
	request.Messages[2].ToolCalls[0].ID, request.Messages[2].ToolCalls[1].ID = "", ""
	request.Messages[3].ToolCallID, request.Messages[4].ToolCallID = "", ""
	prompt, err := sample(t, "list").Encode(tiny(t), request)
	require.NoError(t, err)
	ids := regexp.MustCompile(`(?s)"id": "(\w{9})".*"id": "(\w{9})".*wet for (\w{9}).*dry for (\w{9})<.*user\nSo`).FindStringSubmatch(prompt.Text)
	require.Len(t, ids, 5, prompt.Text)
	assert.NotEqual(t, ids[1], ids[2])
	assert.Equal(t, ids[1:3], ids[3:])
	assert.Empty(t, request.Messages[2].ToolCalls[0].ID, "the caller's messages are left alone")

	const source = "{{ tools }}{% for m in messages %}{% for c in m.tool_calls %}<call ID>{{ c.function | tojson }}{% endfor %}{{ m.content }}{% endfor %}"
	for id, want := range map[string]string{"{{ c.id }}": "<call >", "{{ '#' + c.id }}": "<call #call_2_1>"} {
		prompt, err := encode(t, strings.Replace(source, "ID", id, 1), request)
		require.NoError(t, err)
		assert.Contains(t, prompt.Text, want)
	}
}

// strictTurns has the demands of Mistral Nemo's template.
const strictTurns = `{{ tools }}{% for m in messages if m.role != 'system' %}
{{- raise_exception('Answer first.') if m.role == 'user' and not loop.first and loop.previtem.role != 'assistant' }}[{{ m.role }}]
{{- messages[0].content + '\n\n' if loop.last and m.role == 'user' and messages[0].role == 'system' }}{{ m.content }}
{%- for c in m.tool_calls %}<call>{{ c.function | tojson }}{% endfor %}{% endfor %}`

func TestAUserMaySpeakAfterAResult(t *testing.T) {
	request := afterTwoCalls("wet")
	prompt, err := encode(t, strictTurns, request)
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(prompt.Text, "[tool]wet[tool]dry\n\nSo?"), prompt.Text)

	request.Messages = append(request.Messages[:2], request.Messages[5])
	_, err = encode(t, strictTurns, request)
	assert.ErrorContains(t, err, "Answer first.")
}

func TestTheSystemMessageOutlastsTheUsersTurn(t *testing.T) {
	all := afterTwoCalls("wet").Messages
	for _, request := range []Request{
		{Messages: all[:2]}, {Messages: all[:5]},
		{Messages: []Message{all[0], all[1], {Role: "assistant", Content: "It"}}, Continue: true},
	} {
		prompt, err := encode(t, strictTurns, request)
		require.NoError(t, err)
		assert.Contains(t, prompt.Text, "[user]Be brief.\n\nRain?")
	}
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
