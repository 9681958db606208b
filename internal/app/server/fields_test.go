package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type logLine struct {
	Path, Field string
	NoEffect    []string `json:"no_effect"`
}

// logOf returns the line that a request leaves in the log.
func (r *rig) logOf(t *testing.T, request func()) (line logLine) {
	t.Helper()
	before := len(r.log.String())
	request()
	eventually(t, "a line in the log", func() bool { return len(r.log.String()) > before })
	require.NoError(t, json.Unmarshal([]byte(r.log.String()[before:]), &line))
	return line
}

func TestUnknownFieldsAreNamedInTheLogAndChangeNothing(t *testing.T) {
	r := newRig(t)
	body := func(extra string) string {
		return strings.ReplaceAll(`{+ "seed": 1, "max_tokens": 4, "logprobs": true, "stream_options": {+ "include_usage": false},
			"messages": [{+ "role": "user", "content": [{+ "type": "text", "text": "a"}]}, {+ "role": "user", "content": "b"}],
			"tools": [{+ "function": {"description": "d", + "name": "f"}, "type": "function"}]}`, "+", extra)
	}
	var want, got *openai.ChatCompletion
	r.logOf(t, func() { want = post[*openai.ChatCompletion](t, r, chatPath, body("")) })
	line := r.logOf(t, func() { got = post[*openai.ChatCompletion](t, r, chatPath, body(`"x": "some words",`)) })
	assert.Equal(t, essence(want), essence(got))
	var named []string
	for _, note := range line.NoEffect {
		named = append(named, strings.TrimSuffix(note, ": this field is not known"))
	}
	assert.ElementsMatch(t, []string{"x", "stream_options.x", "messages[0].x", "messages[0].content[0].x", "tools[0].x", "tools[0].function.x"}, named)
}

func TestTheLogNamesKeywordsThatHoldNothing(t *testing.T) {
	r := newRig(t)
	line := r.logOf(t, func() {
		post[any](t, r, chatPath, chatWith(`"json_schema": {"type": "string", "format": "colour", "uiOrder": 1}`))
	})
	assert.Equal(t, []string{`schema keyword: format "colour" is not checked`, `schema keyword: "uiOrder" is not known`}, line.NoEffect)
}

func TestTheLogLineIsBounded(t *testing.T) {
	r, fields := newRig(t), make([]string, 2000)
	for i := range fields {
		fields[i] = fmt.Sprintf(`"%d%s": 1`, i, strings.Repeat("x", 500))
	}
	line := r.logOf(t, func() { post[any](t, r, chatPath, chatWith(strings.Join(fields, ","))) })
	assert.Equal(t, "and more", line.NoEffect[len(line.NoEffect)-1])
	assert.Less(t, len(r.log.String()), 10_000)
}

func TestEveryRefusalsLineHasTheRouteAndTheField(t *testing.T) {
	r := newRig(t)
	for _, bad := range badRequests {
		var body string
		line := r.logOf(t, func() { _, body = r.do(t, http.MethodPost, bad.path, bad.body) })
		assert.Equal(t, bad.path, line.Path)
		if param := decodeFailure(t, body).Error.Param; param != "" {
			assert.Equal(t, param, line.Field)
		} else {
			assert.Equal(t, "body", line.Field)
		}
	}
}

func TestWholeNumbersMayHaveAFraction(t *testing.T) {
	r := newRig(t)
	const body = `{"prompt": [5@, 6@], "max_tokens": 3@, "n": 2@, "top_k": 1e1, "seed": 18446744073709551615@, "logprobs": 2@,
		"logit_bias": [[7@, 2]], "repeat_last_n": -1@, "speculative": {"n_max": 1@}}`
	want := post[openai.Completion](t, r, completionPath, strings.NewReplacer("@", "", "1e1", "10").Replace(body))
	got := post[openai.Completion](t, r, completionPath, strings.ReplaceAll(body, "@", ".00"))
	assert.Equal(t, want.JSON.Choices.Raw(), got.JSON.Choices.Raw())
	assert.Equal(t, "18446744073709551615", got.JSON.ExtraFields["seed"].Raw())
}

func TestSettingsThatAreOffAreAccepted(t *testing.T) {
	post[any](t, newRig(t), chatPath, chatWith(`"grammar": "", "dynatemp_range": 0.0, "tfs_z": 1, "min_keep": 0, "lora": [], "n_probs": 0`))
}

func TestEveryWayToTurnThinkingOff(t *testing.T) {
	r := newRig(t)
	count := func(r *rig, fields string) int64 {
		return post[openai.ChatCompletion](t, r, chatPath, chatWith(fields)).Usage.PromptTokens
	}
	on, off := count(r, `"n": 1`), count(r, `"chat_template_kwargs": {"enable_thinking": false}`)
	require.NotEqual(t, on, off)
	for _, fields := range []string{
		`"enable_thinking": false`, `"reasoning_effort": "none"`, `"reasoning": {"effort": "none"}`, `"reasoning": {"enabled": false}`,
		`"thinking": {"type": "disabled"}`, `"think": false`, `"enable_thinking": true, "chat_template_kwargs": {"enable_thinking": false}`,
	} {
		assert.Equal(t, off, count(r, fields), fields)
	}

	r = newRig(t, func(s *setup) { s.server.Defaults.Kwargs = []byte(`{"enable_thinking": false}`) })
	assert.Equal(t, off, count(r, `"n": 1`))
	assert.Equal(t, on, count(r, `"enable_thinking": true`))
	assert.Equal(t, on, count(r, `"reasoning_effort": "high"`))
}

func TestReasoningMayStayInTheContent(t *testing.T) {
	r, params := newRig(t), question("Rain?")
	params.SetExtraFields(map[string]any{"reasoning_format": "none"})
	const reply = "<think>\nHm.\n</think>\n\nYes."
	choice, reasoning := r.answer(t, params, reply)
	assert.Equal(t, []string{"", reply}, []string{reasoning, choice.Message.Content})
}

func TestStopStringsSpareReasoningAndCalls(t *testing.T) {
	r, params := newRig(t), withTools(t, question("Rain?"))
	params.Stop.OfStringArray = []string{"Oslo", "</tool_call>"}
	choice, reasoning := r.answer(t, params, "<think>\nOslo?\n</think>\n\n"+qwenCall+"\nAs for Oslo, wait.")
	assert.Equal(t, []string{"Oslo?", "As for ", "tool_calls"}, []string{reasoning, choice.Message.Content, choice.FinishReason})
	require.Len(t, choice.Message.ToolCalls, 1)
	assert.Equal(t, osloArguments, choice.Message.ToolCalls[0].Function.Arguments)
}

func TestAFullContextIsWordedAsClientsExpect(t *testing.T) {
	r := newRig(t, func(s *setup) { s.runner.Context = 64 })
	for ids, want := range map[int]string{168: "168 tokens > 64 maximum", 64: "64 tokens > 63 maximum"} {
		_, body := r.do(t, http.MethodPost, completionPath, `{"prompt": [`+strings.Repeat("5,", ids-1)+`5]}`)
		refusal := decodeFailure(t, body).Error
		assert.Equal(t, "context_length_exceeded", refusal.Code)
		assert.Contains(t, refusal.Message, "prompt is too long: "+want)
	}
}

func TestOpenAIsRoutesAnswerWithoutTheirPrefix(t *testing.T) {
	r := newRig(t)
	post[any](t, r, "/chat/completions", chatWith(`"n": 1`))
	post[any](t, r, "/completions", `{"prompt": "a", "max_tokens": 1}`)
	response, _ := r.do(t, http.MethodGet, "/models", "")
	assert.Equal(t, http.StatusOK, response.StatusCode)
}
