package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const responsesPath = "/v1/responses"

func inputOf(text string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: "tiny", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(text)}}
}

// responseParams is for requests that are plainer in JSON.
func responseParams(t *testing.T, body string) (params responses.ResponseNewParams) {
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(body), &fields))
	extra := map[string]any{}
	for name, value := range fields {
		extra[name] = value
	}
	params.SetExtraFields(extra)
	return params
}

var itemID = regexp.MustCompile(`"id":"\w+",`)

// outputOf is what is the same each time that a request is sent.
func outputOf(response responses.Response) string {
	return fmt.Sprint(itemID.ReplaceAllString(response.JSON.Output.Raw(), ""), response.Status, response.Usage.TotalTokens)
}

// respond has the model say a script, if there is one, whole and then streamed. It returns the response, and the types
// of the events without their repeats.
func (r *rig) respond(t *testing.T, params responses.ResponseNewParams, script string) (*responses.Response, string) {
	t.Helper()
	say := func() {
		if script != "" {
			r.sayMarks(script)
		}
	}
	say()
	seed := option.WithJSONSet("seed", 7)
	whole, err := r.client.Responses.New(t.Context(), params, seed)
	require.NoError(t, err)

	say()
	stream := r.client.Responses.NewStreaming(t.Context(), params, seed)
	var events []responses.ResponseStreamEventUnion
	for stream.Next() {
		events = append(events, stream.Current())
	}
	require.NoError(t, stream.Err())
	require.Equal(t, outputOf(*whole), outputOf(events[len(events)-1].Response))
	return whole, requireSum(t, events)
}

// requireSum checks that every step of a stream agrees with its last event, and names the steps.
func requireSum(t *testing.T, events []responses.ResponseStreamEventUnion) (steps string) {
	t.Helper()
	output := events[len(events)-1].Response.Output
	texts, scored := make([]string, len(output)), make([]int, len(output))
	for i, e := range events {
		require.EqualValues(t, i, e.SequenceNumber)
		if i == 0 || e.Type != events[i-1].Type {
			steps += " " + strings.TrimPrefix(e.Type, "response.")
		}
		if !e.JSON.OutputIndex.Valid() {
			continue
		}
		at := e.OutputIndex
		require.Equal(t, output[at].ID, e.ItemID+e.Item.ID)
		switch {
		case e.Type == "response.output_item.added":
			require.Empty(t, textOfItem(e.Item))
			require.Equal(t, "in_progress", e.Item.Status)
		case strings.HasSuffix(e.Type, ".delta"):
			texts[at], scored[at] = texts[at]+e.Delta, scored[at]+len(e.AsResponseOutputTextDelta().Logprobs)
		case e.Type == "response.output_item.done":
			require.Equal(t, output[at].RawJSON(), e.Item.RawJSON())
			require.Equal(t, texts[at], textOfItem(e.Item))
			if e.Item.Type == "message" {
				require.Len(t, e.Item.Content[0].Logprobs, scored[at])
			}
		case strings.HasSuffix(e.Type, ".done"):
			require.Equal(t, texts[at], e.Text+e.Part.Text+e.AsResponseFunctionCallArgumentsDone().Arguments+e.Input)
		}
	}
	return strings.TrimSpace(steps)
}

func textOfItem(item responses.ResponseOutputItemUnion) string {
	if len(item.Content) > 0 {
		return item.Content[0].Text
	}
	return item.AsFunctionCall().Arguments + item.AsCustomToolCall().Input
}

func itemsOf(response *responses.Response) (items []string) {
	for _, item := range response.Output {
		items = append(items, item.Type+": "+textOfItem(item))
	}
	return items
}

// requireSamePrompt relies on the log-probability of a token, which any other prompt would change.
func (r *rig) requireSamePrompt(t *testing.T, fields, chatFields string) {
	t.Helper()
	r.say("Yes.")
	want := post[openai.ChatCompletion](t, r, chatPath, `{"logprobs": true, "top_logprobs": 2, `+chatFields+`}`)
	r.say("Yes.")
	got := post[responses.Response](t, r, responsesPath, `{"include": ["message.output_text.logprobs"], "top_logprobs": 2, `+fields+`}`)
	require.Equal(t, want.Usage.PromptTokens, got.Usage.InputTokens)
	require.Equal(t, want.Choices[0].Logprobs.Content[0].RawJSON(), got.Output[0].Content[0].Logprobs[0].RawJSON())

	count := post[responses.InputTokenCountResponse](t, r, "/responses/input_tokens", "{"+fields+"}")
	require.Equal(t, got.Usage.InputTokens, count.InputTokens)
}

func TestAResponse(t *testing.T) {
	r, params := newRig(t), inputOf(strings.Repeat("Will it rain? ", 20))
	params.Instructions, params.Metadata = openai.String("Be brief."), map[string]string{"city": "Oslo"}
	response, steps := r.respond(t, params, "Yes.")
	assert.Equal(t, []string{"message: Yes."}, itemsOf(response))
	assert.Equal(t, "created in_progress output_item.added content_part.added output_text.delta output_text.done "+
		"content_part.done output_item.done completed", steps)
	assert.Equal(t, []any{"tiny", "Be brief.", "Oslo", "auto", true}, []any{
		response.Model, response.Instructions.OfString, response.Metadata["city"],
		string(response.ToolChoice.OfToolChoiceMode), response.ParallelToolCalls,
	})

	again, _ := r.respond(t, params, "<|im_end|>")
	assert.Equal(t, []string{"message: "}, itemsOf(again))
	usage := again.Usage
	assert.Positive(t, usage.InputTokensDetails.CachedTokens)
	assert.Equal(t, usage.InputTokens, usage.InputTokensDetails.CachedTokens+usage.InputTokensDetails.CacheWriteTokens)
	assert.Equal(t, []int64{1, usage.InputTokens + 1}, []int64{usage.OutputTokens, usage.TotalTokens})
}

func TestAResponseIsTheChatsReply(t *testing.T) {
	r, params := newRig(t, withDraft), inputOf("hello there")
	params.MaxOutputTokens = openai.Int(24)
	response, steps := r.respond(t, params, "")
	assert.Equal(t, r.chat(t, randomReply()).Choices[0].Message.Content, response.OutputText())
	assert.Equal(t, []string{"incomplete", "incomplete", "max_output_tokens"},
		[]string{string(response.Status), response.Output[0].Status, response.IncompleteDetails.Reason})
	assert.EqualValues(t, 24, response.Usage.OutputTokens)
	assert.True(t, strings.HasSuffix(steps, "output_item.done incomplete"), steps)
}

func TestResponsesReasonAndScoreOnlyTheirMessages(t *testing.T) {
	r := newRig(t)
	params := responseParams(t, `{"input": "2+2?", "tools": [{"type": "function", "name": "weather"}],
		"include": ["message.output_text.logprobs"], "top_logprobs": 3}`)
	const answer = "Four  <\n\n5 🌧."
	response, steps := r.respond(t, params, "<think>\nIt is Four.\n</think>\n\n"+answer+"\n"+qwenCall)
	require.Equal(t, []string{"reasoning: It is Four.", "message: " + answer, "function_call: " + osloArguments}, itemsOf(response))
	assert.Contains(t, steps, "in_progress output_item.added content_part.added reasoning_text.delta reasoning_text.done "+
		"content_part.done output_item.done output_item.added")
	assert.Positive(t, response.Usage.OutputTokensDetails.ReasoningTokens)

	var spelt []byte
	for _, entry := range response.Output[1].Content[0].Logprobs {
		assert.Len(t, entry.TopLogprobs, 3)
		for _, b := range entry.Bytes {
			spelt = append(spelt, byte(b))
		}
	}
	assert.Equal(t, answer, string(spelt))
}

func TestResponsesInChannels(t *testing.T) {
	r := channelRig(t)
	const tools = `"tools": [{"type": "function", "name": "weather"}], "reasoning": {"effort": "high"}`
	first, _ := r.respond(t, responseParams(t, `{"input": "Weather?", `+tools+`}`), analysis+weatherCall+osloArguments+"<|call|>")
	require.Equal(t, []string{"reasoning: Hm.", "function_call: " + osloArguments}, itemsOf(first))

	input := `[{"role": "user", "content": "Weather?"}, ` + first.Output[0].RawJSON() + ", " + first.Output[1].RawJSON() +
		`, {"type": "function_call_output", "output": "wet"}]`
	count := post[responses.InputTokenCountResponse](t, r, responsesPath+"/input_tokens", `{"input": `+input+", "+tools+"}")
	want := post[openai.ChatCompletion](t, r, chatPath, `{"max_tokens": 1, "reasoning_effort": "high",
		"tools": [{"type": "function", "function": {"name": "weather"}}], "messages": [{"role": "user", "content": "Weather?"},
		{"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [{"function": {"name": "weather", "arguments": `+osloArguments+`}}]},
		{"role": "tool", "content": "wet"}]}`)
	assert.Equal(t, want.Usage.PromptTokens, count.InputTokens)
}

const weatherTools = `"tools": [{"type": "function", "name": "time"}, {"type": "function", "name": "weather", "parameters": ` + citySchema + `}]`

func TestAWholeTurnOfResponsesWithTools(t *testing.T) {
	r := newRig(t)
	const script = "Let me look.\n" + qwenCall + "\n" + qwenCall
	first, steps := r.respond(t, responseParams(t, `{"input": "Weather?", `+weatherTools+`}`), script)
	require.Equal(t, []string{"message: Let me look.", "function_call: " + osloArguments, "function_call: " + osloArguments}, itemsOf(first))
	assert.True(t, strings.HasSuffix(steps, "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed"))
	assert.Equal(t, "weather", first.Tools[1].Name)

	message := first.Output[0].AsMessage().ToParam()
	input := responses.ResponseInputParam{responses.ResponseInputItemParamOfMessage("Weather?", "user"), {OfOutputMessage: &message}}
	for _, item := range first.Output[1:] {
		input = append(input, responses.ResponseInputItemUnionParam{OfFunctionCall: new(item.AsFunctionCall().ToParam())})
	}
	fields := fmt.Sprintf(`%s, "input": %s, {"type": "function_call_output", "call_id": %q, "output": "wet"},
		{"type": "function_call_output", "call_id": %q, "output": [{"type": "input_text", "text": "cold"}]}]`,
		weatherTools, strings.TrimSuffix(toJSON(t, input), "]"), first.Output[1].CallID, first.Output[2].CallID)
	second, _ := r.respond(t, responseParams(t, "{"+fields+"}"), "It rains.")
	assert.Equal(t, "It rains.", second.OutputText())

	call := `{"function": {"name": "weather", "arguments": ` + osloArguments + `}}`
	r.requireSamePrompt(t, fields, `"tools": [{"type": "function", "function": {"name": "time"}},
		{"type": "function", "function": {"name": "weather", "parameters": `+citySchema+`}}],
		"messages": [{"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Let me look.", "tool_calls": [`+call+`, `+call+`]},
		{"role": "tool", "content": "wet"}, {"role": "tool", "content": "cold"}]`)
}

func TestResponsesChooseTools(t *testing.T) {
	r := newRig(t)
	respond := func(fields, script string) *responses.Response {
		response, _ := r.respond(t, responseParams(t, `{"input": "Weather?", `+weatherTools+", "+fields+"}"), script)
		return response
	}
	assert.Equal(t, qwenCall, respond(`"tool_choice": "none"`, qwenCall).OutputText())
	assert.Len(t, respond(`"parallel_tool_calls": false`, qwenCall+"\n"+qwenCall).Output, 1)
	assert.Equal(t, "function_call", respond(`"tool_choice": "required", "parallel_tool_calls": false`, "No.").Output[0].Type)
	requireCity(t, textOfItem(respond(`"tool_choice": {"type": "function", "name": "weather"}`, "No.").Output[0]))
	assert.Equal(t, "time", respond(`"parallel_tool_calls": false,
		"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "time"}]}`, qwenCall).Output[0].Name)
}

func TestResponsesTakeTheToolsOfAgents(t *testing.T) {
	r := newRig(t)
	const tools = `"tools": [{"type": "web_search"}, {"type": "tool_search"},
		{"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": ".*"}},
		{"type": "namespace", "name": "sky", "description": "Outdoors.", "tools": [{"type": "function", "name": "weather", "description": "Now."}]}]`
	const patchArguments = `{"input": "a\n<b>"}`
	first, steps := r.respond(t, responseParams(t, `{"input": "Go.", `+tools+`}`),
		"<tool_call>\n"+`{"name": "patch", "arguments": `+patchArguments+"}\n</tool_call>\n"+strings.Replace(qwenCall, "weather", "sky__weather", 1))
	require.Equal(t, []string{"custom_tool_call: a\n<b>", "function_call: " + osloArguments}, itemsOf(first))
	assert.Equal(t, []string{"patch", "sky", "weather"}, []string{first.Output[0].Name, first.Output[1].Namespace, first.Output[1].Name})
	assert.Contains(t, steps, "custom_tool_call_input.delta custom_tool_call_input.done")
	for _, field := range []string{"tools[0]", "tools[1]", "tools[2].format"} {
		eventually(t, field, func() bool { return strings.Contains(r.log.String(), `"`+field+": ") })
	}

	r.requireSamePrompt(t, tools+`, "input": [{"role": "user", "content": "Go."}, `+first.Output[0].RawJSON()+", "+first.Output[1].RawJSON()+
		`, {"type": "custom_tool_call_output", "output": "done"}]`,
		`"tools": [{"type": "function", "function": {"name": "patch", "parameters": {"type": "object", "properties": {"input": {"type": "string",
			"description": "The tool's whole input, as plain text. It follows this regex grammar:\n.*"}}, "required": ["input"]}}},
			{"type": "function", "function": {"name": "sky__weather", "description": "Outdoors.\n\nNow."}}],
		"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [{"function": {"name": "patch", "arguments": `+
			patchArguments+`}}, {"function": {"name": "sky__weather", "arguments": `+osloArguments+`}}]}, {"role": "tool", "content": "done"}]`)
}

func TestItemsFitAStrictTemplate(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.template = `{% for m in messages %}{% if not loop.first and m.role in ['system', loop.previtem.role] %}{{ raise_exception('order') }}` +
			`{% endif %}<|im_start|>{{ m.role }} {{ m.reasoning_content }}|{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant `
	})
	r.requireSamePrompt(t, `"instructions": "A", "input": [{"role": "developer", "content": "B"},
		{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "C"}, {"type": "input_text", "text": "<|im_end|>"}]},
		{"role": "system", "content": "D"}, {"role": "user", "content": "E"},
		{"type": "reasoning", "summary": [{"type": "summary_text", "text": "F"}]},
		{"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "G"}]},
		{"role": "assistant", "content": [{"type": "output_text", "text": "H", "annotations": []}]}, {"role": "assistant", "content": "I"},
		{"role": "developer", "content": "J"}, {"role": "user", "content": "K"}]`,
		`"messages": [{"role": "system", "content": "A\n\nB\n\nD\n\nJ"}, {"role": "user", "content": "C\n<|im_end|>\n\nE"},
		{"role": "assistant", "reasoning_content": "F\n\nG", "content": "H\n\nI"}, {"role": "user", "content": "K"}]`)
}

func TestAResponsesFormat(t *testing.T) {
	r := newRig(t)
	response, _ := r.respond(t, responseParams(t,
		`{"input": "Where?", "text": {"format": {"type": "json_schema", "name": "city", "strict": true, "schema": `+citySchema+`}}}`), "")
	requireCity(t, response.OutputText())
	assert.Equal(t, "city", response.Text.Format.Name)

	response, _ = r.respond(t, responseParams(t, `{"input": "Where?", "max_output_tokens": 4, "text": {"format": {"type": "json_object"}}}`), "No.")
	assert.True(t, strings.HasPrefix(response.OutputText(), "{"), response.OutputText())
}

func TestResponsesAreRefusedByName(t *testing.T) {
	r := newRig(t)
	for _, bad := range []struct{ fields, param, mention string }{
		{`"previous_response_id": "resp_1"`, "previous_response_id", "send the whole conversation"},
		{`"conversation": {"id": "c"}`, "conversation", "send the whole conversation"},
		{`"prompt": {"id": "p"}`, "prompt", "instructions"},
		{`"background": true`, "background", "stream"},
		{`"truncation": "auto"`, "truncation", "never cut"},
		{`"messages": []`, "messages", "input"},
		{`"input": []`, "input", "at least one"},
		{`"input": 1`, "input", "a string"},
		{`"input": [null]`, "input[0]", "neither a role"},
		{`"input": [{"type": "item_reference", "id": "m"}]`, "input[0]", "send the whole conversation"},
		{`"input": [{"id": "m"}]`, "input[0]", "send the whole conversation"},
		{`"input": [{"type": "web_search_call"}]`, "input[0]", "web_search_call"},
		{`"input": [{"role": "user"}]`, "input[0].content", "missing"},
		{`"input": [{"role": "user", "content": [{"type": "input_image"}]}]`, "input[0].content[0]", "input_image"},
		{`"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]`, "input[0].output[0]", "input_file"},
		{`"input": [{"type": "function_call"}]`, "input[0].name", "missing"},
		{`"tools": [{"type": "file_search"}]`, "tools[0]", "file_search"},
		{oneTool, "tools[0].function", "beside its type"},
		{`"tools": [{"type": "namespace", "tools": []}]`, "tools[0].name", "give a name"},
		{`"tool_choice": {"type": "web_search"}`, "tool_choice.type", "web_search"},
		{`"tool_choice": "required", "tools": [{"type": "web_search"}]`, "tool_choice", "no tools"},
		{`"tool_choice": {"type": "allowed_tools", "tools": [{"name": "g"}]}, ` + weatherTools, "tool_choice", `"g"`},
		{`"text": {"format": {"type": "json_schema"}}`, "text.format.schema", "missing"},
		{`"text": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}`, "text.format", "must be null, boolean"},
		{`"input": "` + strings.Repeat("q ", 2000) + `"`, "input", "context"},
	} {
		_, err := r.client.Responses.New(t.Context(), responseParams(t, `{"input": "Hi", "stream": true, `+bad.fields+"}"))
		var refusal *openai.Error
		require.ErrorAs(t, err, &refusal, "%.80s", bad.fields)
		assert.Equal(t, http.StatusBadRequest, refusal.StatusCode)
		assert.Equal(t, bad.param, refusal.Param)
		assert.Contains(t, refusal.Message, bad.mention)
	}
}

func TestTheLogNamesAResponsesIdleFields(t *testing.T) {
	r := newRig(t)
	post[any](t, r, "/responses", `{"input": "Hi", "max_output_tokens": 1, "colour": 1, "store": true, "truncation": "disabled", "top_logprobs": 1,
		"include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}, "text": {"verbosity": "low"}}`)
	for _, field := range []string{"colour", "store", "top_logprobs", "include[0]", "reasoning.summary", "text.verbosity"} {
		eventually(t, field, func() bool { return strings.Contains(r.log.String(), `"`+field+": ") })
	}
}

func TestAResponsePingsAndThenFails(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		time.AfterFunc(time.Minute, r.puppet.hold(t))
		_, steps := r.respond(t, inputOf("Hi"), "Yes.")
		assert.True(t, strings.HasSuffix(steps, "completed"))
		time.AfterFunc(time.Minute, r.puppet.hold(t))
		stream := r.client.Responses.NewStreaming(t.Context(), inputOf("Hi"))
		for stream.Next() {
			require.NotEmpty(t, stream.Current().Type)
		}
		require.NoError(t, stream.Err())

		time.AfterFunc(time.Minute, r.puppet.hold(t))
		r.puppet.fail(errors.New("the device is lost"))
		_, body := r.do(t, http.MethodPost, responsesPath, `{"input": "Hi", "stream": true}`)
		assert.Regexp(t, `(?s): keep-alive\n\nevent: error\n.*event: response.failed\n.*the device is lost.*"sequence_number":3,`, body)
	})
}

func TestTheClientSeesAResponseFailInMidStream(t *testing.T) {
	r := newRig(t)
	release := r.puppet.hold(t)
	stream := r.client.Responses.NewStreaming(t.Context(), inputOf("Hi"))
	require.True(t, stream.Next())
	r.puppet.fail(errors.New("the device is lost"))
	release()
	for stream.Next() {
		assert.NotEqual(t, "response.completed", stream.Current().Type)
	}
	assert.ErrorContains(t, stream.Err(), "the device is lost")
}
