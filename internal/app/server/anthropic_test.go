package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/text/chat"
)

const (
	messagesPath, countPath = "/v1/messages", "/v1/messages/count_tokens"

	userAsks    = `{"role": "user", "content": "Rain?"}`
	asksRain    = `"messages": [` + userAsks + `]`
	weatherTool = `"tools": [{"name": "weather", "description": "Looks.", "input_schema": ` + citySchema + `}]`
)

type messageReply struct {
	Content      []contentBlock
	StopReason   string `json:"stop_reason"`
	StopSequence string `json:"stop_sequence"`
	Usage        messageUsage
}

type contentBlock struct {
	Type, Text, Thinking, Signature, ID, Name string
	Input                                     json.RawMessage
}

type messageUsage struct {
	Input  int64 `json:"input_tokens"`
	Cached int64 `json:"cache_read_input_tokens"`
	Output int64 `json:"output_tokens"`
}

func (m messageReply) promptTokens() int64 { return m.Usage.Input + m.Usage.Cached }

// gist is all of a message that does not depend on the cache or on chance.
func (m messageReply) gist() (blocks []string) {
	for _, b := range m.Content {
		blocks = append(blocks, b.Type+":"+b.Text+b.Thinking+b.Name+strings.Join(strings.Fields(string(b.Input)), ""))
	}
	return append(blocks, m.StopReason+m.StopSequence)
}

var eventOrder = regexp.MustCompile(`^message_start ping (content_block_start (content_block_delta )+content_block_stop )*message_delta message_stop $`)

func addUpEvents(t *testing.T, stream string) (m messageReply) {
	order := ""
	for _, match := range regexp.MustCompile(`event: (.+)\ndata: (.+)\n\n`).FindAllStringSubmatch(stream, -1) {
		var e struct {
			Type  string
			Index int
			Block contentBlock `json:"content_block"`
			Delta struct {
				contentBlock
				messageReply
				JSON string `json:"partial_json"`
			}
			Usage messageUsage
		}
		require.NoError(t, json.Unmarshal([]byte(match[2]), &e))
		require.Equal(t, match[1], e.Type)
		if e.Type != "ping" || order == "message_start " {
			order += e.Type + " "
		}
		switch d := e.Delta; e.Type {
		case "content_block_start":
			e.Block.Input = nil
			m.Content = append(m.Content, e.Block)
		case "content_block_delta":
			b := &m.Content[e.Index]
			b.Text, b.Thinking, b.Signature, b.Input = b.Text+d.Text, b.Thinking+d.Thinking, b.Signature+d.Signature, append(b.Input, d.JSON...)
		case "message_delta":
			m.StopReason, m.StopSequence, m.Usage = d.StopReason, d.StopSequence, e.Usage
		}
	}
	assert.Regexp(t, eventOrder, order)
	return m
}

func messageWith(fields string) string {
	return `{"model": "any", "max_tokens": 400, ` + strings.TrimSuffix(asksRain+", "+fields, ", ") + "}"
}

// message has the model say a script, whole and then streamed, and requires that the two agree.
func (r *rig) message(t *testing.T, fields, script string) messageReply {
	t.Helper()
	r.sayMarks(script)
	whole := post[messageReply](t, r, messagesPath, `{"seed": 1, `+messageWith(fields)[1:])
	r.sayMarks(script)
	_, stream := r.do(t, http.MethodPost, messagesPath, `{"seed": 1, "stream": true, `+messageWith(fields)[1:])
	streamed := addUpEvents(t, stream)
	require.Equal(t, whole.gist(), streamed.gist())
	for i, block := range whole.Content {
		assert.Equal(t, block.ID+block.Signature, streamed.Content[i].ID+streamed.Content[i].Signature)
	}
	assert.Equal(t, []int64{whole.promptTokens(), whole.Usage.Output}, []int64{streamed.promptTokens(), streamed.Usage.Output})
	return whole
}

const easyThought, osloUse = "<think>\nEasy.\n</think>\n\n", `tool_use:weather{"city":"Oslo","rain":true}`

var messageCases = []struct {
	fields, script string
	want           []string
}{
	{``, "Yes.", []string{"text:Yes.", "end_turn"}},
	{``, "", []string{"end_turn"}},
	{`"max_tokens": 2`, "12345", []string{"text:12", "max_tokens"}},
	{`"stop_sequences": ["9", "34"]`, "12345", []string{"text:12", "stop_sequence34"}},
	{`"thinking": {"type": "adaptive"}`, easyThought + "Yes.", []string{"thinking:Easy.", "text:Yes.", "end_turn"}},
	{`"thinking": {"type": "enabled", "budget_tokens": 1024, "display": "omitted"}`, easyThought + "Yes.", []string{"thinking:", "text:Yes.", "end_turn"}},
	{`"messages": [` + userAsks + `, {"role": "assistant", "content": "It is"}]`, " wet.", []string{"text: wet.", "end_turn"}},
	{weatherTool, easyThought + "Wait.\n" + qwenCall + "\n" + qwenCall, []string{"thinking:Easy.", "text:Wait.", osloUse, osloUse, "tool_use"}},
	{weatherTool + `, "tool_choice": {"type": "auto", "disable_parallel_tool_use": true}`, qwenCall + "\n" + qwenCall, []string{osloUse, "tool_use"}},
	{weatherTool + `, "tool_choice": {"type": "none"}`, qwenCall, []string{"text:" + qwenCall, "end_turn"}},
}

func TestMessages(t *testing.T) {
	r := newRig(t)
	for _, c := range messageCases {
		assert.Equal(t, c.want, r.message(t, c.fields, c.script).gist(), c.fields)
	}
	for _, choice := range []string{`{"type": "any", "disable_parallel_tool_use": true}`, `{"type": "tool", "name": "weather"}`} {
		m := r.message(t, weatherTool+`, "tool_choice": `+choice, "No.")
		require.Equal(t, "tool_use", m.StopReason)
		requireCity(t, string(m.Content[0].Input))
	}
	format := `"output_config": {"format": {"type": "json_schema", "schema": ` + citySchema + `}}`
	requireCity(t, r.message(t, format, "No.").Content[0].Text)
}

func TestAMessageThatFillsTheContext(t *testing.T) {
	r := newRig(t, func(s *setup) { s.runner.Context = 64 })
	m := r.message(t, "", strings.Repeat("1", 100))
	assert.Equal(t, "model_context_window_exceeded", m.StopReason)
	assert.EqualValues(t, 64, m.promptTokens()+m.Usage.Output)
}

func TestMessagesGiveTheChatsPrompt(t *testing.T) {
	const (
		use    = `{"type": "tool_use", "id": "%s", "name": "weather", "input": {"city": "Oslo"}}`
		called = `{"id": "%s", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}`
	)
	// The template shows the ids too.
	r := newRig(t, func(s *setup) {
		s.template = "{% for m in messages %}{{ m.tool_call_id }}{% for c in m.tool_calls %}{{ c.id }}{% endfor %}{% endfor %}" + chat.ChatML
	})
	for _, c := range []struct{ messages, chat string }{
		{
			`"system": "Be brief.", ` + asksRain,
			`"messages": [{"role": "system", "content": "Be brief."}, ` + userAsks + `]`,
		},
		{
			`"system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.e5; cch=a5145;"}, {"type": "text", "text": "A"}],
			"messages": [{"role": "system", "content": "B"}, ` + userAsks + `, {"role": "user", "content": [{"type": "text", "text": "C"}]},
				{"role": "system", "content": "D"}]`,
			`"messages": [{"role": "system", "content": "A\nB"}, {"role": "user", "content": "Rain?\nC\nD"}]`,
		},
		{
			`"messages": [` + userAsks + `, {"role": "assistant", "content": "The outlook is"}]`,
			`"messages": [` + userAsks + `, {"role": "assistant", "content": "The outlook is"}], "continue_final_message": true`,
		},
		{`"thinking": {"type": "disabled"}, ` + asksRain, `"reasoning_effort": "none", ` + asksRain},
		{
			weatherTool + `, "messages": [` + userAsks + `,
				{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "AA=="}, {"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
				{"role": "assistant", "content": [{"type": "text", "text": "Wait."}, ` + fmt.Sprintf(use+","+use+","+use, "a", "b", "c") + `]},
				{"role": "user", "content": [{"type": "text", "text": "And?"}, {"type": "tool_result", "tool_use_id": "a", "content": "wet"},
					{"type": "tool_result", "tool_use_id": "b", "is_error": true, "content": [{"type": "text", "text": "no"}, {"type": "tool_reference", "tool_name": "f"}]}]},
				{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]}]`,
			`"tools": [{"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": ` + citySchema + `}}],
			"messages": [` + userAsks + `,
				{"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": [` + fmt.Sprintf(called+","+called+","+called, "a", "b", "c") + `]},
				{"role": "tool", "tool_call_id": "a", "content": "wet"}, {"role": "tool", "tool_call_id": "b", "content": "Error: no\nf"},
				{"role": "tool", "tool_call_id": "c", "content": ""}, {"role": "user", "content": "And?"}]`,
		},
	} {
		const common = `{"seed": 1, "max_tokens": 8, "ignore_eos": true, `
		want := post[openai.ChatCompletion](t, r, chatPath, common+c.chat+"}")
		got := post[messageReply](t, r, messagesPath, common+c.messages+"}")
		assert.Equal(t, want.Choices[0].Message.Content, got.Content[0].Text, c.messages)
		assert.Equal(t, want.Usage.PromptTokens, got.promptTokens(), c.messages)
		assert.Equal(t, want.Usage.PromptTokens, post[messageUsage](t, r, countPath, "{"+c.messages+"}").Input)
	}
}

func TestCountingGoesBeyondTheContext(t *testing.T) {
	r := newRig(t)
	count := func(digits int) int64 {
		return post[messageUsage](t, r, countPath, userSends(`{"type": "text", "text": "`+strings.Repeat("1", digits)+`"}`)).Input
	}
	assert.EqualValues(t, 50_000, count(50_001)-count(1))
}

func TestASignatureCarriesOmittedThinking(t *testing.T) {
	r := newRig(t)
	block := r.message(t, `"thinking": {"type": "adaptive", "display": "omitted"}`, easyThought+"Yes.").Content[0]
	count := func(thinking, signature string) int64 {
		return post[messageUsage](t, r, countPath, fmt.Sprintf(`{"messages": [{"role": "assistant",
			"content": [{"type": "thinking", "thinking": %q, "signature": %q}]}, %s]}`, thinking, signature, userAsks)).Input
	}
	assert.Equal(t, count("Easy.", ""), count(block.Thinking, block.Signature))
	assert.Greater(t, count("Easy.", ""), count("", ""))
}

func TestWhatAgentsSendUnasked(t *testing.T) {
	r := newRig(t)
	ask := func(stamp string) messageReply {
		r.say("Yes.")
		return post[messageReply](t, r, messagesPath+"?beta=true", `{"model": "claude", "max_tokens": 32000, `+asksRain+`,
			"system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1; cch=`+stamp+`;`+strings.Repeat("1", 300)+`",
				"cache_control": {"type": "ephemeral"}}],
			"tools": [{"type": "web_search_20250305", "name": "web_search"}, {"name": "f", "input_schema": {}, "defer_loading": true}],
			"thinking": {"type": "enabled", "budget_tokens": 31999}, "output_config": {"effort": "max"}, "novelty": 1,
			"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}, "metadata": {"user_id": "u"}}`)
	}
	first, second := ask("a5145"), ask("0c2fe")
	assert.Equal(t, []string{"text:Yes.", "end_turn"}, second.gist())
	assert.Zero(t, first.Usage.Cached)
	assert.Greater(t, second.Usage.Cached, int64(300))
	assert.Equal(t, first.Usage.Input, second.promptTokens())
	eventually(t, "a line in the log", func() bool { return r.log.String() != "" })
	for _, field := range []string{
		"system", "system[0].cache_control", "tools[0]", "tools[1].defer_loading", "thinking.budget_tokens", "output_config.effort",
		"novelty", "context_management", "metadata",
	} {
		assert.Contains(t, r.log.String(), `"`+field+": ")
	}
}

func TestMessagesGetTheNearestEffort(t *testing.T) {
	r := channelRig(t)
	reply := func(path, fields string) string {
		_, body := r.do(t, http.MethodPost, path, `{"max_tokens": 0, `+asksRain+`, `+fields+`}`)
		return regexp.MustCompile(`"(?:input|prompt)_tokens":(\d+)`).FindStringSubmatch(body)[1]
	}
	var lengths []string
	for fields, effort := range map[string]string{
		`"thinking": {"type": "disabled"}`: "low", `"thinking": {"type": "adaptive"}`: "medium", `"output_config": {"effort": "max"}`: "high",
	} {
		lengths = append(lengths, reply(countPath, fields))
		assert.Equal(t, reply(chatPath, `"reasoning_effort": "`+effort+`"`), lengths[len(lengths)-1], fields)
	}
	assert.NotEqual(t, slices.Min(lengths), slices.Max(lengths))
}

func userSends(block string) string {
	return `{"messages": [{"role": "user", "content": [` + block + `]}]}`
}

var badMessages = []badRequest{
	{messagesPath, `{"system": "a"}`, "messages: give at least one"},
	{messagesPath, `{"messages": [{"role": "tool", "content": ""}]}`, "messages[0].role"},
	{messagesPath, `{"messages": [{"role": "user"}]}`, "messages[0].content: is missing"},
	{messagesPath, userSends(`{"type": "image", "source": {}}`), `"image"`},
	{countPath, userSends(`{"type": "document", "source": {}}`), `"document"`},
	{messagesPath, userSends(`{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}`), `content[0].content[0]: the type "image"`},
	{messagesPath, userSends(`{"type": "tool_result"}`), "tool_use_id"},
	{messagesPath, userSends(`{"type": "tool_use"}`), "of the assistant"},
	{messagesPath, userSends(`null`), "content[0]"},
	{messagesPath, userSends(`{"type": "text", "text": "` + strings.Repeat("1", 2000) + `"}`), "prompt is too long"},
	{messagesPath, `{"messages": [{"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {}}]}]}`, "tool_result"},
	{messagesPath, chatWith(`"tools": [{"name": "f"}]`), "tools[0].input_schema"},
	{messagesPath, chatWith(`"tool_choice": {"type": "any"}`), "no tools"},
	{messagesPath, chatWith(weatherTool + `, "tool_choice": {"type": "tool"}`), "tool_choice.name"},
	{messagesPath, chatWith(`"thinking": {}`), "thinking.type"},
	{messagesPath, chatWith(`"output_config": {"format": {"type": "json_schema", "schema": {"type": "town"}}}`), "output_config.format: "},
	{messagesPath, chatWith(`"mcp_servers": [{}]`), "mcp_servers"},
	{messagesPath, chatWith(`"top_p": 2, "stream": true`), "top_p"},
}

func TestErrorsInAnthropicsShape(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.MaxRequests = 1 })
	shape := func(kind string) string { return `{"error":{"message":".+","type":"` + kind + `"},"type":"error"}\n+$` }
	refused := func(kind, body string, headers ...string) {
		_, got := r.do(t, http.MethodPost, messagesPath, body, headers...)
		assert.Regexp(t, "^"+shape(kind), got)
	}
	refused("invalid_request_error", "{")
	refused("permission_error", "{}", "Origin", "https://other.example")

	release := r.puppet.hold(t)
	response, err := r.http.Post(r.url+messagesPath, "application/json", strings.NewReader(chatWith(`"stream": true`)))
	require.NoError(t, err)
	defer response.Body.Close()
	refused("rate_limit_error", messageWith(""))
	r.puppet.fail(errors.New("the device is lost"))
	release()
	assert.Regexp(t, "event: error\ndata: "+shape("overloaded_error"), readAll(t, response.Body))
}

func TestASilentStreamOfMessagesIsPinged(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		time.AfterFunc(40*time.Second, r.puppet.hold(t))
		response, err := r.http.Post(r.url+messagesPath, "application/json", strings.NewReader(chatWith(`"stream": true`)))
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, 3, strings.Count(readAll(t, response.Body), "event: ping\ndata: {\"type\":\"ping\"}\n\n"))
	})
}
