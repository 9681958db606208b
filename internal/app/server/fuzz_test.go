package server_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// FuzzRequest holds that any body, on any route that takes one, gets an answer or a refusal, in JSON, and is never the server's fault.
func FuzzRequest(f *testing.F) {
	r := newRig(f, withTokens(f, qwenFill...), func(s *setup) {
		s.runner.TemplateFile = filepath.Join(f.TempDir(), "template.jinja")
		require.NoError(f, os.WriteFile(s.runner.TemplateFile, []byte(s.template), 0o600))
		s.server.Defaults.MaxTokens, s.runner.Context = 4, 128
	})
	var paths []string
	add := func(path, body string) { f.Add(uint8(slices.Index(paths, path)), body) }
	for _, route := range r.server.Routes() {
		if route.Method == http.MethodPost {
			paths = append(paths, route.Path)
			add(route.Path, chatWith(`"prompt": "a", "input": "a", "stream": true`))
		}
	}
	for _, bad := range slices.Concat(badRequests, badMessages, badLlamaRequests) {
		if len(bad.body) < 500 {
			add(bad.path, bad.body)
		}
	}
	add(chatPath, chatWith(oneTool+`, "tool_choice": "required", "parallel_tool_calls": false, "stream": true`))
	add(chatPath, chatWith(`"response_format": {"type": "json_schema", "json_schema": {"schema": `+citySchema+`}}`))
	add(chatPath, chatWith(`"chat_template_kwargs": {"enable_thinking": true}, "logprobs": true, "top_logprobs": 2, "n": 2`))
	add(chatPath, `{"messages": [{"role": "assistant", "content": [{"type": "text", "text": "a"}], "tool_calls": [{"id": "1",
		"function": {"name": "f", "arguments": "{}"}}]}, {"role": "tool", "content": "b"}], "continue_final_message": true}`)
	add(completionPath, `{"prompt": [[1, 2], "a"], "echo": true, "logprobs": 1, "max_tokens": 0, "logit_bias": [[1, false]], "stop": "a"}`)
	add(completionPath, `{"prompt": "a", "mirostat": 1, "dry_multiplier": 1, "samplers": "dkt", "speculative": {"n_max": 9}}`)
	add(messagesPath, chatWith(weatherTool+`, "system": "a", "tool_choice": {"type": "any"}, "thinking": {"type": "adaptive"}, "stream": true`))
	add(countPath, `{"messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": "a", "signature": "bG9ja3N0ZXBi"},
		{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]}]}`)
	add("/completion", `{"prompt": [[1, "a"], "b"], "n_probs": 2, "n_cmpl": 2, "n_indent": 1, "response_fields": ["timings/prompt_n"]}`)
	add("/infill", `{"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}], "samplers": ["infill"], "stream": true}`)
	add("/tokenize", `{"content": ["é", 1], "with_pieces": true, "add_special": true}`)
	add("/detokenize", `{"tokens": [1, 195]}`)
	f.Fuzz(func(t *testing.T, route uint8, body string) {
		path := paths[int(route)%len(paths)]
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		response := httptest.NewRecorder()
		r.server.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodPost, r.url+path, strings.NewReader(body)))
		require.Less(t, response.Code, http.StatusInternalServerError, response.Body.String())
		require.NotRegexp(t, `"type":"(server|api)_error"`, response.Body.String())
		for line := range strings.Lines(response.Body.String()) {
			line = strings.TrimSpace(strings.TrimPrefix(line, "data: "))
			require.True(t, line == "" || line == "[DONE]" || line[0] == ':' || strings.HasPrefix(line, "event: ") || json.Valid([]byte(line)), line)
		}
	})
}
