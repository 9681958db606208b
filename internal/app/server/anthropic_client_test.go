//go:build clients

// Anthropic's client takes minutes to compile, so these tests need -tags clients.

package server_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (r *rig) anthropic(options ...option.RequestOption) *anthropic.MessageService {
	return new(anthropic.NewClient(append([]option.RequestOption{
		option.WithoutEnvironmentDefaults(), option.WithBaseURL(r.url), option.WithAPIKey("key"),
		option.WithMaxRetries(0), option.WithHTTPClient(r.http),
	}, options...)...).Messages)
}

// messageParams reads a request into the client's types, which then write it in their own way.
func messageParams(t *testing.T, fields string) (params anthropic.MessageNewParams) {
	var members map[string]json.RawMessage // of two with one name, the last
	require.NoError(t, json.Unmarshal([]byte(messageWith(fields)), &members))
	body, err := json.Marshal(members)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(body, &params))
	return params
}

// bothWays has the model say a script, whole and then streamed.
func (r *rig) bothWays(t *testing.T, params anthropic.MessageNewParams, script string) []*anthropic.Message {
	r.sayMarks(script)
	whole, err := r.anthropic().New(t.Context(), params)
	require.NoError(t, err)

	r.sayMarks(script)
	streamed, stream := new(anthropic.Message), r.anthropic().NewStreaming(t.Context(), params)
	for stream.Next() {
		require.NoError(t, streamed.Accumulate(stream.Current()))
	}
	require.NoError(t, stream.Err())
	return []*anthropic.Message{whole, streamed}
}

func asReply(m *anthropic.Message) messageReply {
	reply := messageReply{
		StopReason: string(m.StopReason), StopSequence: m.StopSequence,
		Usage: messageUsage{m.Usage.InputTokens, m.Usage.CacheReadInputTokens, m.Usage.OutputTokens},
	}
	for _, b := range m.Content {
		reply.Content = append(reply.Content, contentBlock{b.Type, b.Text, b.Thinking, b.Signature, b.ID, b.Name, b.Input})
	}
	return reply
}

func TestAnthropicsClientReadsMessages(t *testing.T) {
	r := newRig(t)
	for _, c := range messageCases {
		for _, m := range r.bothWays(t, messageParams(t, c.fields), c.script) {
			assert.Equal(t, c.want, asReply(m).gist(), c.fields)
		}
	}
}

func TestAnthropicsClientSendsAReplyBack(t *testing.T) {
	r := newRig(t)
	var prompts []int64
	for _, display := range []string{"summarized", "omitted"} {
		params := messageParams(t, weatherTool+`, "thinking": {"type": "adaptive", "display": "`+display+`"}`)
		first := r.bothWays(t, params, easyThought+qwenCall)[1]
		assert.Positive(t, first.Usage.OutputTokensDetails.ThinkingTokens)
		params.Messages = append(params.Messages, first.ToParam(),
			anthropic.NewUserMessage(anthropic.NewToolResultBlock(first.Content[1].ID, "wet", false)))
		for _, m := range r.bothWays(t, params, "It rains.") {
			assert.Equal(t, []string{"text:It rains.", "end_turn"}, asReply(m).gist())
			assert.Positive(t, m.Usage.CacheReadInputTokens)
			prompts = append(prompts, asReply(m).promptTokens())
		}
		count, err := r.anthropic().CountTokens(t.Context(), anthropic.MessageCountTokensParams{
			Model: "any", Messages: params.Messages, Tools: []anthropic.MessageCountTokensToolUnionParam{{OfTool: params.Tools[0].OfTool}},
		})
		require.NoError(t, err)
		prompts = append(prompts, count.InputTokens)
	}
	assert.Equal(t, slices.Min(prompts), slices.Max(prompts))
}

func TestAnthropicsClientUnderstandsErrors(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.APIKeys, s.server.MaxRequests = []string{"key"}, 1 })
	refused := func(status int, kind string, options ...option.RequestOption) {
		_, err := r.anthropic(options...).New(t.Context(), messageParams(t, ""))
		refusal, ok := errors.AsType[*anthropic.Error](err)
		require.True(t, ok, err)
		assert.Equal(t, status, refusal.StatusCode)
		assert.Regexp(t, `^{"error":{"message":".+","type":"`+kind+`"},"type":"error"}`, refusal.RawJSON())
	}
	refused(http.StatusBadRequest, "invalid_request_error", option.WithJSONSet("top_p", 2))
	refused(http.StatusUnauthorized, "authentication_error", option.WithAPIKey("wrong"))
	refused(http.StatusForbidden, "permission_error", option.WithHeader("Origin", "https://other.example"))

	release := r.puppet.hold(t)
	stream := r.anthropic().NewStreaming(t.Context(), messageParams(t, ""))
	require.True(t, stream.Next())
	refused(http.StatusTooManyRequests, "rate_limit_error")
	r.puppet.fail(errors.New("the device is lost"))
	release()
	assert.False(t, stream.Next())
	assert.ErrorContains(t, stream.Err(), "overloaded_error")
	assert.ErrorContains(t, stream.Err(), "the device is lost")
}
