package server_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// llamaResult is what llama-server's /completion returns, whole or in chunks.
type llamaResult struct {
	Index           int
	Content, Prompt string
	Tokens          []int32
	Stop, Truncated bool
	StopType        string          `json:"stop_type"`
	StoppingWord    string          `json:"stopping_word"`
	Predicted       int             `json:"tokens_predicted"`
	Evaluated       int             `json:"tokens_evaluated"`
	Probabilities   []llamaLogprob  `json:"completion_probabilities"`
	Settings        json.RawMessage `json:"generation_settings"`
	Timings         map[string]float64
}

type llamaLogprob struct {
	ID      int32
	Token   string
	Logprob float64
	Top     []llamaLogprob `json:"top_logprobs"`
}

// streamResults adds up a stream's chunks for each index.
func (r *rig) streamResults(t *testing.T, path, fields string, count int) []llamaResult {
	_, body := r.do(t, http.MethodPost, path, `{"stream": true, `+fields+`}`)
	sums := make([]llamaResult, count)
	for event := range strings.SplitSeq(strings.TrimSpace(body), "\n\n") {
		var chunk llamaResult
		if strings.HasPrefix(event, ":") {
			continue
		}
		require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk), event)
		sum := sums[chunk.Index]
		require.False(t, sum.Stop)
		chunk.Content, chunk.Tokens = sum.Content+chunk.Content, append(sum.Tokens, chunk.Tokens...)
		chunk.Probabilities, chunk.Settings, chunk.Timings = append(sum.Probabilities, chunk.Probabilities...), nil, nil
		sums[chunk.Index] = chunk
	}
	return sums
}

func TestLlamaCompletionsEndForEachReason(t *testing.T) {
	r := newRig(t, func(s *setup) { s.runner.Context = 64 })
	for _, c := range []struct{ fields, script, want string }{
		{`"n_predict": 8`, "Yes.", "Yes. eos  false"},
		{`"n_predict": 2`, "12345", "12 limit  false"},
		{`"n_predict": 0`, "12345", " limit  false"},
		{`"stop": ["34"]`, "12345", "12 word 34 false"},
		{`"n_predict": -1`, strings.Repeat("1", 99), strings.Repeat("1", 63) + " limit  true"},
		{`"n_indent": 2`, "a\n  b\n\n\t\tc\n d\n", "a\n  b\n\n\t\tc\n  limit  false"},
		{`"json_schema": {"const": 7}`, "7", "7 eos  false"},
	} {
		r.say(c.script)
		whole := post[llamaResult](t, r, "/completion", `{"prompt": "?", `+c.fields+`}`)
		assert.Empty(t, whole.Tokens)
		assert.EqualValues(t, whole.Predicted, whole.Timings["predicted_n"])
		assert.EqualValues(t, 1, whole.Timings["prompt_n"]+whole.Timings["cache_n"])
		r.say(c.script)
		for _, got := range append(r.streamResults(t, "/completion", `"prompt": "?", `+c.fields, 1), whole) {
			assert.True(t, got.Stop)
			assert.Equal(t, c.want, fmt.Sprintf("%s %s %s %v", got.Content, got.StopType, got.StoppingWord, got.Truncated))
		}
	}
}

func TestLlamaPromptsInEveryForm(t *testing.T) {
	r := newRig(t, withDraft)
	const common = `"seed": 1, "n_predict": 6, "ignore_eos": true, "logit_bias": [[5, false]]`
	const fields = common + `, "n_probs": 2, "return_tokens": true, "prompt": ["123", [49, 50, 51], [49, "2", 51], ["1", "23"], {"prompt_string": "123"}]`
	want := post[openai.Completion](t, r, completionPath, `{"prompt": "123", "logprobs": 0, `+common+`}`).Choices[0]
	results, streamed := post[[]llamaResult](t, r, "/completion", "{"+fields+"}"), r.streamResults(t, "/completion", fields, 5)
	require.Len(t, results, 5)
	for i, got := range results {
		assert.Equal(t, []any{i, "123", 3, want.Text}, []any{got.Index, got.Prompt, got.Evaluated, got.Content})
		require.Len(t, got.Probabilities, 6)
		for j, token := range got.Probabilities {
			assert.Equal(t, []any{got.Tokens[j], want.Logprobs.TokenLogprobs[j], 2}, []any{token.ID, token.Logprob, len(token.Top)})
		}
		got.Settings, got.Timings = nil, nil
		assert.Equal(t, got, streamed[i])
	}
	again := post[llamaResult](t, r, "/completion", `{"prompt": [49, "23"], `+string(results[0].Settings[1:]))
	assert.Equal(t, want.Text, again.Content, "the settings repeat the reply")
	assert.Len(t, post[[]llamaResult](t, r, "/completion", `{"prompt": ["1", "2"], "n_cmpl": 2, `+common+`}`), 4)
}

// withTokens gives the model a BOS, and added tokens that its file does not flag as control tokens.
func withTokens(t testing.TB, names ...string) func(*setup) {
	return func(s *setup) {
		s.shape.Context = 512
		m := synth.New(s.shape, synth.Options{Seed: 1})
		vocabulary, metadata := tokenizer.Tiny(m.Vocabulary-len(names)), synth.Metadata(m)
		vocabulary.Tokens, vocabulary.AddBOS = append(vocabulary.Tokens, names...), true
		vocabulary.Kinds = append(vocabulary.Kinds, slices.Repeat([]tokenizer.Kind{tokenizer.UserDefined}, len(names))...)
		maps.Copy(metadata, vocabulary.Metadata())
		paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "coder.gguf"), metadata, synth.Tensors(m), 1)
		require.NoError(t, err)
		s.runner.Model = paths[0]
	}
}

var qwenFill = []string{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"}

func TestInfill(t *testing.T) {
	const gap = `"input_prefix": "1\n", "prompt": "2", "input_suffix": "3", "input_extra": [{"filename": "a.go", "text": "4"}, {"text": "5"}]`
	for want, names := range map[string][]string{
		"<|repo_name|>myproject\n<|file_sep|>a.go\n4<|file_sep|>tmp\n5<|file_sep|>filename\n<|fim_prefix|>1\n2<|fim_suffix|>3<|fim_middle|>": qwenFill,
		"\n\n--- snippet ---\n\n4\n\n--- snippet ---\n\n5<fim_prefix>1\n2<fim_suffix>3<fim_middle>":                                          {"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad>"},
	} {
		r := newRig(t, withTokens(t, names...))
		for _, end := range names {
			r.sayMarks("67" + end + "8")
			got := post[llamaResult](t, r, "/infill", "{"+gap+"}")
			assert.Equal(t, []any{"<|endoftext|>" + want, "67", "eos", 3}, []any{got.Prompt, got.Content, got.StopType, got.Predicted})
		}
		r.sayMarks("67" + names[3] + "8")
		assert.Equal(t, "67", r.streamResults(t, "/infill", gap, 1)[0].Content)
		r.sayMarks("67" + names[3] + "8")
		assert.Contains(t, post[llamaResult](t, r, "/completion", `{"prompt": "1"}`).Content, "8", "other routes keep their ends")

		length := func(text string) int {
			return post[llamaResult](t, r, "/infill", fmt.Sprintf(`{"n_predict": 0, "input_prefix": %q, "input_suffix": ""}`, text)).Evaluated
		}
		for _, mark := range []string{names[2], "<|im_end|>"} {
			assert.Greater(t, length(mark), length("1")+4, "%s stays text", mark)
		}
	}
}

func TestInfillAsAnEditorAsks(t *testing.T) {
	r := newRig(t, withTokens(t, qwenFill...))
	r.say("1\n  2\n3")
	got := post[map[string]any](t, r, "/infill", fmt.Sprintf(`{"id_slot": 0, "input_prefix": "a", "input_suffix": "b", "prompt": "  ",
		"input_extra": [{"text": %q, "time": [1, 2], "filename": "old"}, {"text": %[1]q, "time": [3, 4], "filename": "new"}],
		"n_predict": 128, "stop": [], "n_indent": 2, "top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "stream": false,
		"cache_prompt": true, "t_max_prompt_ms": 500, "t_max_predict_ms": 3600000,
		"response_fields": ["content", "prompt", "timings/predicted_n", "truncated", "content/none"]}`, strings.Repeat("0", 200)))
	assert.Contains(t, got["prompt"], "myproject\n<|file_sep|>new\n")
	delete(got, "prompt")
	assert.Equal(t, map[string]any{"content": "1\n  2\n", "timings/predicted_n": 7.0, "truncated": false}, got)
	eventually(t, "a line in the log", func() bool { return r.log.String() != "" })
	for _, field := range []string{"input_extra", "samplers", "id_slot", "t_max_prompt_ms", "response_fields"} {
		assert.Contains(t, r.log.String(), `"`+field+": ")
	}
}

func TestTokenizeAndDetokenize(t *testing.T) {
	r := newRig(t, withTokens(t))
	for _, c := range []struct{ path, body, want string }{
		{"/tokenize", `{}`, `{"tokens": []}`},
		{"/tokenize", `{"content": "1<|im_end|>"}`, `{"tokens": [49, 258]}`},
		{"/tokenize", `{"content": ["1", 7, "2"], "add_special": true}`, `{"tokens": [256, 49, 7, 50]}`},
		{"/tokenize", `{"content": [7, "2"], "add_special": true}`, `{"tokens": [7, 50]}`},
		{"/tokenize", `{"content": "1á", "with_pieces": true}`,
			`{"tokens": [{"id": 49, "piece": "1"}, {"id": 195, "piece": [195]}, {"id": 161, "piece": [161]}]}`},
		{"/detokenize", `{"tokens": [114, 97, 195, 161, 258, 195]}`, `{"content": "raá<|im_end|>\ufffd"}`},
	} {
		_, got := r.do(t, http.MethodPost, c.path, c.body)
		assert.JSONEq(t, c.want, got, c.body)
	}
	assert.NotContains(t, post[llamaResult](t, r, "/tokenize", `{"content": "<|im_end|>", "parse_special": false}`).Tokens, int32(258))
}

func TestApplyTemplate(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.Defaults.System = new("Be brief.") })
	assert.Equal(t, "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nRain?<|im_end|>\n<|im_start|>assistant\n<think></think>",
		post[llamaResult](t, r, "/apply-template", `{"reasoning_effort": "none", `+asksRain+`}`).Prompt)
}

func TestProps(t *testing.T) {
	var folder string
	r := newRig(t, func(s *setup) {
		s.writeFiles(t)
		folder, s.server.Alias, s.runner.Parallel, s.server.Defaults.Sampling.TopK = filepath.Base(filepath.Dir(filepath.Dir(s.runner.Model))), "", 3, 7
	})
	_, body := r.do(t, http.MethodGet, "/props", "")
	var got struct {
		Defaults struct {
			Context int `json:"n_ctx"`
			Params  map[string]any
		} `json:"default_generation_settings"`
		Slots    int    `json:"total_slots"`
		Template string `json:"chat_template"`
	}
	require.NoError(t, json.Unmarshal([]byte(body), &got))
	assert.Equal(t, []any{1024, 3, 7.0}, []any{got.Defaults.Context, got.Slots, got.Defaults.Params["top_k"]})
	assert.Equal(t, strings.TrimSpace(chat.ChatML), strings.TrimSpace(got.Template))
	assert.NotContains(t, body, folder)
}

var badLlamaRequests = []badRequest{
	{"/completion", `{"prompt": []}`, "prompt: give a string"},
	{"/completion", `{"prompt": [[]]}`, "empty"},
	{"/completion", `{"prompt": 1}`, "prompt: expected a string"},
	{"/completion", `{"prompt": [1, null]}`, "prompt[1]"},
	{"/completion", `{"prompt": ["a", 999999], "stream": true}`, "999999"},
	{"/completion", `{"prompt": {"prompt_string": "a", "multimodal_data": ["AA=="]}}`, "only text"},
	{"/completion", `{"prompt": "a", "json_schema": {"type": "town"}}`, "json_schema: "},
	{"/completion", `{"prompt": "a", "post_sampling_probs": true}`, "post_sampling_probs"},
	{"/completion", `{"prompt": "a", "n_probs": 21}`, "0 to 20"},
	{"/infill", `{"input_prefix": "x = ", "input_suffix": ""}`, "no fill-in tokens"},
	{"/infill", `{"input_extra": [{}]}`, "input_extra[0].text"},
	{"/tokenize", `{"content": [-1], "with_pieces": true}`, "no token -1"},
	{"/tokenize", `{"with_pieces": true, "content": "` + strings.Repeat("1 ", 140_000) + `"}`, "the limit is 262144"},
	{"/detokenize", `{"tokens": [999999]}`, "no token 999999"},
	{"/detokenize", `{"tokens": ["a"]}`, "tokens[0]"},
	{"/apply-template", `{}`, "messages"},
	{"/rerank", `{}`, "only generates text"},
}

func TestErrorsInLlamaServersShape(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.MaxRequests = 1 })
	refused := func(path, body string, status int, kind string) {
		response, got := r.do(t, http.MethodPost, path, body)
		assert.Equal(t, status, response.StatusCode)
		assert.Regexp(t, fmt.Sprintf(`^{"error":{"code":%d,"message":".+","type":%q}}`, status, kind), got)
	}
	refused("/completion", `{}`, http.StatusBadRequest, "invalid_request_error")
	refused("/completion", `{"prompt": "`+strings.Repeat("1", 2000)+`"}`, http.StatusBadRequest, "exceed_context_size_error")
	refused("/infill", `{}`, http.StatusBadRequest, "not_supported_error")

	r.puppet.hold(t)
	r.openStream(t.Context(), t, 1)
	for _, path := range []string{"/completion", "/tokenize", "/detokenize", "/apply-template"} {
		refused(path, chatWith(`"prompt": "a"`), http.StatusTooManyRequests, "unavailable_error")
	}
}
