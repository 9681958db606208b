package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFailedAllocationFailsOnlyItsRequest(t *testing.T) {
	r := newRig(t)
	r.puppet.pages.Store(4)
	long := fmt.Sprintf(`{"prompt": %q, "max_tokens": 1}`, prefixed(50, 0))
	response, body := r.do(t, http.MethodPost, completionPath, long)
	assert.Equal(t, http.StatusInsufficientStorage, response.StatusCode)
	assert.Contains(t, decodeFailure(t, body).Error.Message, "tokens does not fit in memory; shorten it")

	post[any](t, r, completionPath, `{"prompt": "a", "max_tokens": 4}`)
	response, _ = r.do(t, http.MethodGet, "/health", "")
	assert.Equal(t, http.StatusOK, response.StatusCode)
	r.puppet.pages.Store(0)
	post[any](t, r, completionPath, long)
}

func TestChoicesShareTheScoresOfTheirPrompt(t *testing.T) {
	r := newRig(t, alone)
	type reply struct {
		Choices []struct {
			Index    int
			Logprobs struct {
				Top []map[string]float64 `json:"top_logprobs"`
			}
		}
	}
	const settings = `"echo": true, "logprobs": 20, "max_tokens": 0`
	prompts := []string{prefixed(9, 1), "another"}
	got := post[reply](t, r, completionPath, fmt.Sprintf(`{"prompt": %s, "n": 32, %s}`, toJSON(t, prompts), settings))
	require.Len(t, got.Choices, 64)
	require.Less(t, r.puppet.logitRows.Load(), int64(64+100))
	for i, prompt := range prompts {
		want := post[reply](t, r, completionPath, fmt.Sprintf(`{"prompt": %q, %s}`, prompt, settings)).Choices[0]
		require.Greater(t, len(want.Logprobs.Top), 3)
		for j, choice := range got.Choices[32*i:][:32] {
			want.Index = 32*i + j
			require.Equal(t, want, choice)
		}
	}
}

func tinyMessages(count int) string {
	return `{"messages": [` + strings.Repeat(`{"role":"user","content":""},`, count-1) + `{"role":"user","content":""}]}`
}

func TestAListOfMessagesHasALimit(t *testing.T) {
	response, body := newRig(t).do(t, http.MethodPost, chatPath, tinyMessages(1<<14+1))
	assert.Equal(t, http.StatusBadRequest, response.StatusCode)
	assert.Contains(t, decodeFailure(t, body).Error.Message, "messages: has more than the limit of 16384 items")
}

func TestALargeBodyTakesItsPlaceBeforeItIsParsed(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.MaxRequests = 1 })
	padding := strings.Repeat(" ", 64<<10)
	release := r.puppet.hold(t)
	stream := r.openStream(t.Context(), t, 5)
	response, _ := r.do(t, http.MethodPost, chatPath, padding+"not JSON")
	assert.Equal(t, http.StatusTooManyRequests, response.StatusCode)

	release()
	readAll(t, stream)
	response, _ = r.do(t, http.MethodPost, chatPath, padding+"not JSON")
	assert.Equal(t, http.StatusBadRequest, response.StatusCode)
	post[any](t, r, chatPath, padding+chatWith(`"n": 1`)) // and takes no second place
	r.awaitMetric(t, "lockstep_requests_in_flight 0")
}
