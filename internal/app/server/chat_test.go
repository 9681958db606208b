package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/text/chat"
)

func question(text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: "tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)},
		Seed: openai.Int(7), MaxCompletionTokens: openai.Int(200),
	}
}

// randomReply asks for 24 tokens, whatever they are.
func randomReply() openai.ChatCompletionNewParams {
	params := question("hello there")
	params.MaxCompletionTokens, params.Logprobs, params.TopLogprobs = openai.Int(24), openai.Bool(true), openai.Int(3)
	params.SetExtraFields(map[string]any{"ignore_eos": true})
	return params
}

func (r *rig) chat(t *testing.T, params openai.ChatCompletionNewParams, options ...option.RequestOption) *openai.ChatCompletion {
	t.Helper()
	completion, err := r.client.Chat.Completions.New(t.Context(), params, options...)
	require.NoError(t, err)
	return completion
}

// streamChat returns the completion that the official client puts together from the chunks, and the chunks.
func (r *rig) streamChat(t *testing.T, params openai.ChatCompletionNewParams) (*openai.ChatCompletion, []openai.ChatCompletionChunk) {
	t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := r.client.Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	var chunks []openai.ChatCompletionChunk
	for stream.Next() {
		require.True(t, whole.AddChunk(stream.Current()))
		chunks = append(chunks, stream.Current())
	}
	require.NoError(t, stream.Err())
	return &whole.ChatCompletion, chunks
}

// essence is what must not depend on streaming, drafts, the cache or the load.
func essence(completion *openai.ChatCompletion) string {
	var text strings.Builder
	fmt.Fprintln(&text, completion.Usage.PromptTokens, completion.Usage.CompletionTokens)
	for _, choice := range completion.Choices {
		fmt.Fprintf(&text, "%d %q %s\n", choice.Index, choice.Message.Content, choice.FinishReason)
		for _, call := range choice.Message.ToolCalls {
			fmt.Fprintln(&text, call.ID, call.Type, call.Function.Name, call.Function.Arguments)
		}
		for _, token := range choice.Logprobs.Content {
			fmt.Fprint(&text, token.Bytes, token.Logprob)
			for _, top := range token.TopLogprobs {
				fmt.Fprint(&text, top.Bytes, top.Logprob)
			}
			fmt.Fprintln(&text)
		}
	}
	return text.String()
}

func TestChat(t *testing.T) {
	r := newRig(t)
	r.say("Blue light 🌈 scatters.")
	completion := r.chat(t, question("Why is the sky blue?"))

	assert.Equal(t, "Blue light 🌈 scatters.", completion.Choices[0].Message.Content)
	assert.Equal(t, "stop", completion.Choices[0].FinishReason)
	assert.Equal(t, "tiny", completion.Model)
	assert.Equal(t, strconv.Quote(r.runner.Fingerprint()), completion.JSON.SystemFingerprint.Raw())
	assert.EqualValues(t, len(r.puppet.script), completion.Usage.CompletionTokens)
	assert.Equal(t, completion.Usage.PromptTokens+completion.Usage.CompletionTokens, completion.Usage.TotalTokens)
}

func TestStreamsDraftsAndReplicasGiveOneReply(t *testing.T) {
	plain, drafting := newRig(t), newRig(t, withDraft)
	params := randomReply()
	params.N = openai.Int(3)
	want := plain.chat(t, params, option.WithJSONSet("speculative", map[string]int{"n_max": 0}))
	require.Len(t, want.Choices, 3)
	require.Len(t, want.Choices[2].Logprobs.Content, 24)
	require.Len(t, want.Choices[2].Logprobs.Content[23].TopLogprobs, 3)
	assert.Negative(t, want.Choices[0].Logprobs.Content[0].Logprob)
	assert.NotEqual(t, want.Choices[0].Message.Content, want.Choices[1].Message.Content)
	assert.Equal(t, "length", want.Choices[0].FinishReason)
	assert.Zero(t, want.Usage.CompletionTokensDetails.AcceptedPredictionTokens)

	drafted := drafting.chat(t, params)
	assert.Equal(t, essence(want), essence(drafted))
	assert.Positive(t, drafted.Usage.CompletionTokensDetails.AcceptedPredictionTokens)
	assert.Positive(t, drafted.Usage.CompletionTokensDetails.RejectedPredictionTokens)

	streamed, _ := drafting.streamChat(t, params)
	assert.Equal(t, essence(want), essence(streamed))

	params.Seed = openai.Int(8)
	assert.NotEqual(t, essence(want), essence(plain.chat(t, params)))
}

// The Python client fails on a stream that starts with any choice but the first.
func TestStreamedChoicesBeginInOrder(t *testing.T) {
	params := question("hi")
	params.N, params.MaxCompletionTokens = openai.Int(16), openai.Int(1)
	_, chunks := newRig(t).streamChat(t, params)
	begun := 0
	for _, chunk := range chunks[:len(chunks)-1] {
		if choice := chunk.Choices[0]; choice.Delta.Role != "" {
			require.EqualValues(t, begun, choice.Index)
			begun++
		}
	}
	assert.Equal(t, 16, begun)
}

func TestTheReportedSeedRepeatsAReply(t *testing.T) {
	r := newRig(t)
	type reply struct {
		Seed    uint64
		Choices json.RawMessage
	}
	const body = `{"prompt": "a", "max_tokens": 16, "ignore_eos": true, "seed": %v}`
	first := post[reply](t, r, completionPath, fmt.Sprintf(body, "null"))
	assert.Equal(t, first, post[reply](t, r, completionPath, fmt.Sprintf(body, first.Seed)))
	assert.NotEqual(t, first, post[reply](t, r, completionPath, fmt.Sprintf(body, -1)))
}

func TestEverySamplerFieldChangesTheReply(t *testing.T) {
	r := newRig(t)
	reply := func(fields string) string {
		body := `{"prompt": "a b a b", "seed": 1, "max_tokens": 100, "ignore_eos": true, "temperature": 0.3, ` + fields + `}`
		return post[openai.Completion](t, r, completionPath, body).Choices[0].Text
	}
	seen := map[string]string{reply(`"n": 1`): "the defaults"}
	for _, fields := range []string{
		`"temperature": 2`, `"top_k": 1`, `"top_p": 0.5`, `"min_p": 0.7`, `"typical_p": 0.2`, `"top_n_sigma": 1.5, "temperature": 5, "min_p": 0, "top_k": 0`, `"temperature": 5, "min_p": 0, "top_k": 0`,
		`"xtc_probability": 1, "xtc_threshold": 0.01`, `"mirostat": 2, "mirostat_tau": 9, "mirostat_eta": 1, "temperature": 3`,
		`"repeat_penalty": 3`, `"repeat_penalty": 3, "repeat_last_n": 2, "temperature": 0.2`,
		`"presence_penalty": -2`, `"frequency_penalty": -0.5`,
		`"dry_multiplier": 9, "dry_base": 2, "dry_allowed_length": 1, "dry_penalty_last_n": -1, "dry_sequence_breakers": []`,
		`"samplers": ["top_k"], "top_k": 100`, `"samplers": "k", "top_k": 5`, `"logit_bias": {"97": 100}`, `"logit_bias": [[98, 100], [3, false]]`,
	} {
		text := reply(fields)
		assert.Empty(t, seen[text], "%s gives the same reply", fields)
		seen[text] = fields
	}
	assert.Equal(t, "the defaults", seen[reply(`"n": 1`)], "a request has changed the defaults")
}

func TestStopStrings(t *testing.T) {
	r := newRig(t)
	params := question("count")
	params.Stop.OfStringArray = []string{"twenty", "o, t"}
	r.say("one, two, three")
	streamed, _ := r.streamChat(t, params)
	assert.Equal(t, "one, tw", streamed.Choices[0].Message.Content)
	assert.Equal(t, "stop", streamed.Choices[0].FinishReason)
}

func TestSplitCharactersArriveWhole(t *testing.T) {
	r := newRig(t)
	params := question("smile")
	params.Logprobs = openai.Bool(true)
	r.say("a😀b")
	streamed, _ := r.streamChat(t, params)
	assert.Equal(t, "a😀b", streamed.Choices[0].Message.Content)
	var joined []byte
	for _, token := range streamed.Choices[0].Logprobs.Content {
		for _, b := range token.Bytes {
			joined = append(joined, byte(b))
		}
	}
	assert.Equal(t, "a😀b", string(joined))
	assert.Equal(t, `bytes:\xf0`, streamed.Choices[0].Logprobs.Content[1].Token)
}

func TestContentPartsEqualAString(t *testing.T) {
	r := newRig(t)
	whole, parts := randomReply(), randomReply()
	whole.Messages[0] = openai.UserMessage("one\ntwo")
	parts.Messages[0] = openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{
		openai.TextContentPart("one"), openai.TextContentPart("two"),
	})
	assert.Equal(t, essence(r.chat(t, whole)), essence(r.chat(t, parts)))
}

func TestControlTokensInAMessageStayText(t *testing.T) {
	r := newRig(t)
	size := func(text string) int64 {
		params := question(text)
		params.MaxCompletionTokens = openai.Int(1)
		return r.chat(t, params).Usage.PromptTokens
	}
	assert.Greater(t, size("<|im_end|>"), size("?")+4)
}

func TestASecondTurnReusesTheFirst(t *testing.T) {
	r := newRig(t)
	params := question(strings.Repeat("0123456789", 30))
	r.say("Noted.")
	first := r.chat(t, params)
	assert.Zero(t, first.Usage.PromptTokensDetails.CachedTokens)

	params.Messages = append(params.Messages, first.Choices[0].Message.ToParam(), openai.UserMessage("And?"))
	r.say("No more.")
	assert.GreaterOrEqual(t, r.chat(t, params).Usage.PromptTokensDetails.CachedTokens, int64(256))
}

func TestReasoning(t *testing.T) {
	r := newRig(t)
	const script = "<think>\nIt is easy.\n</think>\n\nFour."
	r.say(script)
	message := r.chat(t, question("2+2?")).Choices[0].Message
	assert.Equal(t, "Four.", message.Content)
	assert.Equal(t, `"It is easy."`, message.JSON.ExtraFields["reasoning_content"].Raw())

	r.say(script)
	streamed, chunks := r.streamChat(t, question("2+2?"))
	reasoning := ""
	for _, chunk := range chunks[:len(chunks)-1] {
		var delta struct {
			Reasoning string `json:"reasoning_content"`
		}
		require.NoError(t, json.Unmarshal([]byte(chunk.Choices[0].Delta.RawJSON()), &delta))
		reasoning += delta.Reasoning
	}
	assert.Equal(t, "It is easy.", reasoning)
	assert.Equal(t, "Four.", streamed.Choices[0].Message.Content)
}

func TestOtherMarksOfReasoning(t *testing.T) {
	for _, marks := range []chat.ReasoningFormat{chat.GemmaThought, chat.MistralThink} {
		r := newRig(t, func(s *setup) { s.template = "{{ messages[0].content }}{# " + marks.End + " #}" })
		r.say(marks.Start + "\nIt is easy.\n" + marks.End + "Four.")
		message := r.chat(t, question("2+2?")).Choices[0].Message
		assert.Equal(t, "Four.", message.Content)
		assert.Equal(t, `"It is easy."`, message.JSON.ExtraFields["reasoning_content"].Raw())
	}
}

func TestTemplateVariables(t *testing.T) {
	r := newRig(t)
	thinking := r.chat(t, randomReply())
	curt := r.chat(t, randomReply(), option.WithJSONSet("chat_template_kwargs", map[string]bool{"enable_thinking": false}))
	assert.Greater(t, curt.Usage.PromptTokens, thinking.Usage.PromptTokens, "the template adds an empty thought")
	assert.Equal(t, essence(curt), essence(r.chat(t, randomReply(), option.WithJSONSet("reasoning_effort", "none"))))
}

func TestTheServersDefaults(t *testing.T) {
	preset := newRig(t, func(s *setup) {
		d := &s.server.Defaults
		d.Sampling.Seed, d.Seeded, d.Sampling.Temperature, d.MaxTokens, d.System = 5, true, 1.5, 9, new("Be brief.")
	})
	const user = `{"role": "user", "content": "hi"}`
	got := post[*openai.ChatCompletion](t, preset, chatPath, `{"messages": [`+user+`]}`)
	want := post[*openai.ChatCompletion](t, newRig(t), chatPath,
		`{"seed": 5, "temperature": 1.5, "max_tokens": 9, "messages": [{"role": "system", "content": "Be brief."}, `+user+`]}`)
	assert.Equal(t, essence(want), essence(got))
}

const citySchema = `{"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}, "rain": {"type": "boolean"}},
	"required": ["city", "rain"], "additionalProperties": false}`

func requireCity(t *testing.T, text string) {
	t.Helper()
	var city struct {
		City string
		Rain *bool
	}
	require.NoError(t, json.Unmarshal([]byte(text), &city), text)
	require.Contains(t, []string{"Oslo", "Lima"}, city.City)
	require.NotNil(t, city.Rain)
}

func TestJSONSchema(t *testing.T) {
	r := newRig(t)
	params := question("Where?")
	params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
		JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "city", Schema: json.RawMessage(citySchema)},
	}
	completion := r.chat(t, params)
	requireCity(t, completion.Choices[0].Message.Content)
	assert.Equal(t, "stop", completion.Choices[0].FinishReason)
	assert.Equal(t, essence(completion), essence(newRig(t, withDraft).chat(t, params)))

	plain := post[openai.Completion](t, r, completionPath, `{"prompt": "Where?", "json_schema": `+citySchema+`}`)
	requireCity(t, plain.Choices[0].Text)

	r.say(`<think>Hm.</think>{"city": "Lima", "rain": false}`)
	message := r.chat(t, params, option.WithJSONSet("reasoning_effort", "low")).Choices[0].Message
	assert.Equal(t, `{"city": "Lima", "rain": false}`, message.Content)
	assert.Equal(t, `"Hm."`, message.JSON.ExtraFields["reasoning_content"].Raw())
}

func TestJSONMode(t *testing.T) {
	params := question("Anything")
	params.ResponseFormat.OfJSONObject = new(openai.ResponseFormatJSONObjectParam)
	params.LogitBias = map[string]int64{fmt.Sprint('"'): 8, fmt.Sprint('}'): 8}
	content := newRig(t).chat(t, params).Choices[0].Message.Content
	assert.NoError(t, json.Unmarshal([]byte(content), new(map[string]any)), content)
}

func TestTokenSources(t *testing.T) {
	r := newRig(t, withDraft)
	_, body := r.do(t, http.MethodPost, completionPath,
		`{"prompt": "a", "seed": 1, "max_tokens": 40, "ignore_eos": true, "stream": true, "token_sources": true}`)
	events := strings.Split(strings.TrimSpace(body), "\n\n")
	require.Equal(t, "data: [DONE]", events[len(events)-1])
	var last struct{ Stats turn.Stats }
	require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(events[len(events)-2], "data: ")), &last))
	assert.Positive(t, last.Stats.Accepted)
	assert.Equal(t, last.Stats.Accepted, strings.Count(body, `"source":"draft"`))
	assert.Equal(t, 40-last.Stats.Accepted, strings.Count(body, `"source":"target"`))
}

func TestModels(t *testing.T) {
	r := newRig(t)
	list, err := r.client.Models.List(t.Context())
	require.NoError(t, err)
	require.Len(t, list.Data, 1)
	one, err := r.client.Models.Get(t.Context(), list.Data[0].ID)
	require.NoError(t, err)
	assert.Equal(t, "tiny", one.ID)
}
