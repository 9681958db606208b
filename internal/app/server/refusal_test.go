package server_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type failure struct {
	Error struct {
		Message, Type, Param string
		Code                 any // llama-server's is the status
	}
}

func decodeFailure(t *testing.T, body string) (f failure) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(body), &f), body)
	require.NotEmpty(t, f.Error.Message, body)
	require.NotEmpty(t, f.Error.Type, body)
	return f
}

func chatWith(fields string) string {
	return `{"messages": [{"role": "user", "content": "hi"}], "max_tokens": 2, ` + fields + `}`
}

const oneTool = `"tools": [{"type": "function", "function": {"name": "f"}}]`

type badRequest struct{ path, body, mention string }

var badRequests = []badRequest{
	{chatPath, ``, "not JSON"},
	{chatPath, `{"messages": [`, "not JSON"},
	{chatPath, `{} {}`, "not JSON"},
	{chatPath, `[]`, "expected an object"},
	{chatPath, "{\"messages\": \"\xff\"}", "not UTF-8"},
	{chatPath, `{}`, "messages: give at least one"},
	{chatPath, `{"messages": [null]}`, "messages[0].role"},
	{chatPath, `{"messages": [{"role": "wizard", "content": ""}]}`, "messages[0].role"},
	{chatPath, `{"messages": [{"role": "user"}]}`, "messages[0].content"},
	{chatPath, `{"messages": [{"role": "user", "content": 1}]}`, "expected a string"},
	{chatPath, `{"messages": [{"role": "user", "content": "", "images": ["AA=="]}]}`, "messages[0].images"},
	{chatPath, `{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}`, "image_url"},
	{chatPath, `{"messages": [{"role": "user", "content": "` + strings.Repeat("1", 2000) + `"}]}`, "context of 1024"},
	{chatPath, `{"messages": [{"role": "user", "content": "` + strings.Repeat("1", 100_000) + `"}]}`, "100000 bytes"},
	{chatPath, chatWith(`"dynatemp_range": 1`), "dynatemp_range: this sampler is not supported"},
	{chatPath, chatWith(`"functions": [{"name": "f"}]`), "use tools"},
	{chatPath, chatWith(`"max_tokens": 10.5`), "max_tokens: expected a whole number"},
	{chatPath, chatWith(`"n": 1e400`), "n: expected a whole number"},
	{"/v1/embeddings", `{"input": "a"}`, "no embeddings"},
	{chatPath, chatWith(`"grammar": "root ::= x"`), "grammar"},
	{chatPath, chatWith(`"temperature": "hot"`), "temperature: expected a number"},
	{chatPath, chatWith(`"temperature": -1`), "temperature"},
	{chatPath, chatWith(`"top_p": 2, "stream": true`), "top_p"},
	{chatPath, chatWith(`"n": 0`), "n: is 0"},
	{chatPath, chatWith(`"n": 1000000`), "1 to 64"},
	{chatPath, chatWith(`"seed": 1.5`), "seed"},
	{chatPath, chatWith(`"n_predict": -5`), "n_predict"},
	{chatPath, chatWith(`"top_logprobs": 2`), `needs "logprobs"`},
	{chatPath, chatWith(`"logprobs": true, "top_logprobs": 21`), "0 to 20"},
	{chatPath, chatWith(`"stop": [1]`), "stop"},
	{chatPath, chatWith(`"stop": "` + strings.Repeat("x", 2000) + `"`), "1024 bytes"},
	{chatPath, chatWith(`"logit_bias": {"word": 1}`), "not a token id"},
	{chatPath, chatWith(`"logit_bias": {"999999": 1}, "stream": true`), "999999"},
	{chatPath, chatWith(`"samplers": ["best"]`), "best"},
	{chatPath, chatWith(`"speculative": {"n_max": -1}`), "speculative.n_max"},
	{chatPath, chatWith(`"modalities": ["audio"]`), "only text"},
	{chatPath, chatWith(`"response_format": {"type": "xml"}`), "xml"},
	{chatPath, chatWith(`"response_format": {"type": "json_schema"}`), "schema: is missing"},
	{chatPath, chatWith(`"json_schema": {"type": "object", "$dynamicRef": "#a"}`), "$dynamicRef"},
	{chatPath, chatWith(`"json_schema": {"title": "` + strings.Repeat("x", 300_000) + `"}`), "256 KiB"},
	{chatPath, chatWith(`"metadata": ` + strings.Repeat("[", 100) + strings.Repeat("]", 100)), "64 levels"},
	{chatPath, chatWith(`"tool_choice": "required"`), "no tools"},
	{chatPath, chatWith(oneTool + `, "tool_choice": {"type": "function", "function": {"name": "g"}}`), `no tool is named "g"`},
	{chatPath, chatWith(`"tools": [{"type": "function", "function": {"name": "a\"b"}}]`), "tools[0].function.name"},
	{chatPath, chatWith(`"tool_choice": "required", "tools": [{"function": {"name": "f", "parameters": {"$dynamicRef": "#a"}}}]`), `tool f: "$dynamicRef"`},
	{completionPath, `{}`, "prompt"},
	{completionPath, `{"prompt": ""}`, "empty"},
	{completionPath, `{"prompt": []}`, "empty"},
	{completionPath, `{"prompt": [1, null]}`, "prompt"},
	{completionPath, `{"prompt": [1, 999999]}`, "999999"},
	{completionPath, `{"prompt": ["a", ""], "stream": true}`, "empty"},
	{completionPath, `{"prompt": ["a", "b"], "n": 64}`, "64 choices"},
	{completionPath, `{"prompt": "a", "suffix": "b"}`, "suffix"},
	{completionPath, `{"prompt": "a", "best_of": 3}`, "best_of"},
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	r := newRig(t)
	for _, bad := range slices.Concat(badRequests, badMessages, badLlamaRequests) {
		response, body := r.do(t, http.MethodPost, bad.path, bad.body)
		if assert.Equal(t, http.StatusBadRequest, response.StatusCode, "%.200s", bad.body) {
			assert.Contains(t, decodeFailure(t, body).Error.Message, bad.mention)
		}
	}
	r.awaitMetric(t, "lockstep_cache_pages_in_use 0")
}

func TestTheClientUnderstandsErrors(t *testing.T) {
	r, params := newRig(t), question("hi")
	params.TopP = openai.Float(7)
	_, err := r.client.Chat.Completions.New(t.Context(), params)
	var refusal *openai.Error
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "top_p", refusal.Param)
	assert.Equal(t, "invalid_request_error", refusal.Type)

	_, err = r.client.Chat.Completions.New(t.Context(), question(strings.Repeat("1", 2000)))
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "context_length_exceeded", refusal.Code)
}

func TestWrongRoutesAndHugeBodies(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		method, path, body string
		status             int
	}{
		{http.MethodGet, "/v1/images", "", http.StatusNotFound},
		{http.MethodGet, chatPath, "", http.StatusMethodNotAllowed},
		{http.MethodPost, "/health", "", http.StatusMethodNotAllowed},
		{http.MethodPost, chatPath, strings.Repeat(" ", 4<<20+1), http.StatusRequestEntityTooLarge},
	} {
		for _, declared := range []int64{int64(len(c.body)), -1} {
			request, response := httptest.NewRequest(c.method, r.url+c.path, strings.NewReader(c.body)), httptest.NewRecorder()
			request.ContentLength = declared
			r.server.ServeHTTP(response, request)
			assert.Equal(t, c.status, response.Code)
			decodeFailure(t, response.Body.String())
		}
	}
}

func TestBodiesAsClientsWriteThem(t *testing.T) {
	r := newRig(t)
	want := essence(post[*openai.ChatCompletion](t, r, chatPath, chatWith(`"seed": 1`)))
	for _, body := range []string{
		"\uFEFF" + chatWith("\r\n"+`"seed": 1`),
		chatWith(`"seed": 1, "stop": null, "tools": [], "audio": null, "modalities": ["text"], "model": "gpt-4o"`),
	} {
		assert.Equal(t, want, essence(post[*openai.ChatCompletion](t, r, chatPath, body)))
	}
}

func TestEveryLengthLimitHolds(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.Defaults.MaxTokens = 1 })
	for _, limits := range []string{
		`"max_completion_tokens": 2, "max_tokens": 4`, `"max_completion_tokens": 4, "max_tokens": 2`,
		`"max_tokens": 2, "n_predict": -1`, `"max_tokens": -1, "n_predict": 2`,
	} {
		completion := post[openai.Completion](t, r, completionPath, `{"prompt": "a", "ignore_eos": true, `+limits+`}`)
		assert.EqualValues(t, 2, completion.Usage.CompletionTokens, limits)
	}
}

func TestTheLogNamesFieldsThatOthersOverride(t *testing.T) {
	r := newRig(t)
	post[any](t, r, chatPath, chatWith(`"repeat_penalty": 1.5, "repetition_penalty": 1, "samplers": [],
		"continue_final_message": true, "add_generation_prompt": true`))
	eventually(t, "a line in the log", func() bool { return r.log.String() != "" })
	for _, field := range []string{"repetition_penalty", "samplers", "add_generation_prompt"} {
		assert.Contains(t, r.log.String(), `"`+field+": ")
	}
}

func TestTheLogExplainsIdleFieldsAndHoldsNoText(t *testing.T) {
	r := newRig(t)
	r.say("confidential reply")
	post[any](t, r, chatPath, `{"messages": [{"role": "user", "content": "confidential question"}], "user": "confidential"}`)
	r.do(t, http.MethodPost, chatPath, `{"messages": [{"role": "confidential"}]}`)
	r.do(t, http.MethodPost, "/confidential", "")
	eventually(t, "three lines in the log", func() bool { return strings.Count(r.log.String(), "\n") == 3 })

	assert.NotContains(t, r.log.String(), "confidential")
	assert.Contains(t, r.log.String(), `"no_effect":["user: `)
	assert.Contains(t, r.log.String(), `"completion_tokens":`)
	for line := range strings.Lines(r.log.String()) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}
