package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/receipt"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// receipts returns those of a response, or of a stream's events.
func (r *rig) receipts(t *testing.T, path, fields string) (all []*turn.Receipt) {
	response, body := r.do(t, http.MethodPost, path, `{"seed": 1, `+fields+`}`)
	require.Equal(t, http.StatusOK, response.StatusCode, body)
	for line := range strings.Lines(body) {
		if !strings.Contains(line, `"receipt"`) {
			continue
		}
		data := json.RawMessage(strings.TrimPrefix(line, "data: "))
		if event := new(struct{ Response json.RawMessage }); json.Unmarshal(data, event) == nil && event.Response != nil {
			data = event.Response
		}
		found, err := receipt.Read(data)
		require.NoError(t, err, line)
		all = append(all, found...)
	}
	return all
}

func TestEveryRouteGivesReceiptsThatHold(t *testing.T) {
	r := newRig(t, withTokens(t, qwenFill...))
	pad, _ := r.runner.Tokenizer.Lookup("<|fim_pad|>")
	const messages = `"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}`
	for _, c := range []struct {
		path, fields string
		count        int
	}{
		{chatPath, messages + `], "n": 3`, 3},
		{chatPath, messages + `], "json_schema": {"enum": ["ab", "cd"]}`, 1},
		{completionPath, `"prompt": ["1", "2"], "max_tokens": 9, "echo": true, "logprobs": 1`, 2},
		{"/v1/responses", `"input": "Hi", "max_output_tokens": 16`, 1},
		{"/v1/messages", messages + `]`, 1},
		{"/v1/messages", messages + `, {"role": "assistant", "content": "Well"}]`, 1},
		{"/completion", `"prompt": "1", "n_predict": 9, "n_cmpl": 2, "response_fields": ["content"]`, 2},
		{"/completion", `"prompt": "1", "n_indent": 2, "stop": ["\na"], "logit_bias": [[10, 50], [97, 50]]`, 1},
		{"/infill", fmt.Sprintf(`"input_prefix": "1", "input_suffix": "2", "n_predict": 9, "logit_bias": [[%d, 50]]`, pad), 1},
	} {
		assert.Empty(t, r.receipts(t, c.path, c.fields), c)
		whole := r.receipts(t, c.path, `"receipt": true, `+c.fields)
		require.Len(t, whole, c.count, c)
		assert.ElementsMatch(t, whole, r.receipts(t, c.path, `"receipt": true, "stream": true, `+c.fields), c)
		for _, got := range whole {
			_, err := turn.NewModel(r.runner).Verify(t.Context(), got)
			assert.NoError(t, err, c)
		}
	}
}
