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

	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/draft"
)

type drafted struct {
	Choices json.RawMessage
	Usage   openai.CompletionUsage
	Stats   turn.Stats
}

func TestOnlyTheSameKeyAndSaltShare(t *testing.T) {
	for _, keys := range [][]string{nil, {"a", "ab"}} {
		r := newRig(t, func(s *setup) { s.server.APIKeys = keys })
		var first drafted
		for i, client := range []struct {
			key, salt string
			shares    bool
		}{{"a", "", false}, {"ab", "", false}, {"a", "b", false}, {"a", "", true}, {"ab", "b", false}, {"a", "b", true}} {
			response, text := r.do(t, http.MethodPost, completionPath,
				fmt.Sprintf(`{"prompt": "a secret", "seed": 1, "max_tokens": 30, "ignore_eos": true, "cache_salt": %q}`, client.salt),
				"Authorization", "Bearer "+client.key)
			require.Equal(t, http.StatusOK, response.StatusCode, text)
			var got drafted
			require.NoError(t, json.Unmarshal([]byte(text), &got))
			if i == 0 {
				first = got
			}
			assert.Equal(t, first.Choices, got.Choices)
			assert.Equal(t, client.shares, got.Usage.PromptTokensDetails.CachedTokens > 0, "%+v", client)
			if client.shares {
				assert.Equal(t, []turn.DrafterStats{{Name: "suffix", Drafted: 28, Accepted: 28}}, got.Stats.Drafters)
			} else {
				assert.NotContains(t, text, `"suffix"`, "%+v", client)
			}
		}
	}
}

func TestARepeatedRequestIsToldFromOneWithAnotherSchema(t *testing.T) {
	r := newRig(t)
	for turn, pattern := range []string{"[a-m]", "[n-z]", "[a-m]", "[n-z]"} {
		got := post[drafted](t, r, completionPath, fmt.Sprintf(
			`{"prompt": "a", "seed": 1, "max_tokens": 30, "json_schema": {"type": "string", "pattern": "^%s{200}$"}}`, pattern))
		if turn >= 2 {
			assert.Equal(t, 1, got.Stats.TargetPasses, pattern)
		}
	}
}

func TestPredictedOutputs(t *testing.T) {
	const reply, ask = "1 <|im_end|> 2\n3 4 5 6 7 8 9", `{"messages": [{"role": "user", "content": "Count."}], "prediction": %s}`
	for _, content := range []string{
		`"1 <|im_end|> 2\r\n3 4 5 6 7 8 9"`,
		`[{"type": "text", "text": "1 <|im_"}, {"type": "text", "text": "end|> 2\n3 4 5 6 7 8 9"}]`,
	} {
		// Another drafter may add a branch, by the clock, on which the prediction goes wrong.
		r := newRig(t, func(s *setup) { s.runner.Speculation.Kinds = []draft.Kind{draft.Prediction} })
		r.say(reply)
		got := post[drafted](t, r, chatPath, fmt.Sprintf(ask, `{"type": "content", "content": `+content+`}`))
		assert.GreaterOrEqual(t, got.Stats.TokensPerPass, 8.0)
		assert.Positive(t, got.Stats.EstimatedGain)
		assert.Equal(t, got.Usage.CompletionTokens-1-int64(got.Stats.TargetPasses), got.Usage.CompletionTokensDetails.AcceptedPredictionTokens)
		assert.Zero(t, got.Usage.CompletionTokensDetails.RejectedPredictionTokens)
	}

	r := newRig(t)
	r.say(reply)
	wrong := post[drafted](t, r, chatPath, fmt.Sprintf(ask, `{"type": "content", "content": "1XYZ"}`)).Usage.CompletionTokensDetails
	assert.Zero(t, wrong.AcceptedPredictionTokens)
	assert.GreaterOrEqual(t, wrong.RejectedPredictionTokens, int64(3))

	post[drafted](t, r, completionPath, `{"prompt": "a", "max_tokens": 2, "speculative.n_max": 0, "prediction": {"type": "content", "content": "b"}}`)
	eventually(t, "a line in the log", func() bool { return strings.Contains(r.log.String(), "prediction: the settings for speculation") })

	for prediction, field := range map[string]string{
		`"text"`: "prediction", `{"content": "a"}`: "prediction.type", `{"type": "text", "content": "a"}`: "prediction.type",
		`{"type": "content"}`: "prediction.content", `{"type": "content", "content": 1}`: "prediction.content",
		`{"type": "content", "content": [{"type": "image_url"}]}`:                "prediction.content[0]",
		`{"type": "content", "content": "` + strings.Repeat("a", 1<<20+1) + `"}`: "prediction.content",
	} {
		response, text := r.do(t, http.MethodPost, chatPath, fmt.Sprintf(ask, prediction))
		assert.Equal(t, http.StatusBadRequest, response.StatusCode)
		assert.Contains(t, text, fmt.Sprintf(`"param":%q`, field))
	}
}
