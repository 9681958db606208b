package chat

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// casesPath is the file that scripts/template_cases.py wrote.
var casesPath = cmp.Or(os.Getenv("LOCKSTEP_TEMPLATE_CASES"), filepath.Join("testdata", "cases.json"))

type cases struct {
	Requests  []wireRequest
	Templates []struct {
		Path  string
		Texts []*string // by request; nil for a failure
	}
	SmolLM2 [][]int32 // for the requests without tools, which come first
}

type wireRequest struct {
	Messages []struct {
		Role, Content string
		Reasoning     string `json:"reasoning_content"`
		ToolCallID    string `json:"tool_call_id"`
		ToolCalls     []struct {
			ID       string
			Function struct {
				Name      string
				Arguments json.RawMessage
			}
		} `json:"tool_calls"`
	}
	Tools, Kwargs json.RawMessage
	Closed        bool
}

func (w wireRequest) request() Request {
	request := Request{Tools: w.Tools, Kwargs: w.Kwargs, NoGenerationPrompt: w.Closed}
	for _, m := range w.Messages {
		message := Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, ToolCall{call.ID, call.Function.Name, string(call.Function.Arguments)})
		}
		request.Messages = append(request.Messages, message)
	}
	return request
}

func readCases(t *testing.T) (c cases) {
	require.NoError(t, textfile.ReadJSON(casesPath, &c))
	return c
}

func TestTemplatesMatchTransformers(t *testing.T) {
	c := readCases(t)
	for _, expected := range c.Templates {
		t.Run(filepath.Base(expected.Path), func(t *testing.T) {
			template, err := ReadFile(filepath.Join(filepath.Dir(casesPath), expected.Path))
			require.NoError(t, err)
			l := template.learnt()
			for i, want := range expected.Texts {
				text, err := template.renderAs(habits{wantsParts: l.wantsParts, channels: l.channels}, c.Requests[i].request(), "<s>", "</s>")
				if want == nil {
					assert.Error(t, err, "request %d", i)
				} else if assert.NoError(t, err, "request %d", i) {
					assert.Equal(t, *want, text.String(), "request %d", i)
				}
			}
		})
	}
}

func TestSmolLM2PromptsMatchTransformers(t *testing.T) {
	dir := need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	vocabulary, err := tokenizer.FromFolder(dir)
	require.NoError(t, err)
	template, err := FromFolder(dir)
	require.NoError(t, err)
	c := readCases(t)
	require.NotEmpty(t, c.SmolLM2)
	for i, want := range c.SmolLM2 {
		prompt, err := template.Encode(vocabulary, c.Requests[i].request())
		require.NoError(t, err)
		assert.Equal(t, want, prompt.Tokens, prompt.Text)
	}
}

// tiny returns a vocabulary that expects BOS, and that also has the control token <|user|>.
func tiny(t *testing.T) *tokenizer.Tokenizer {
	v := tokenizer.Tiny(500)
	v.Tokens, v.Kinds, v.AddBOS = append(v.Tokens, "<|user|>"), append(v.Kinds, tokenizer.Control), true
	vocabulary, err := tokenizer.New(v)
	require.NoError(t, err)
	return vocabulary
}

func encode(t *testing.T, source string, request Request) (Prompt, error) {
	template, err := Parse("t.jinja", source)
	require.NoError(t, err)
	return template.Encode(tiny(t), request)
}

func ask(texts ...string) (request Request) {
	for _, text := range texts {
		request.Messages = append(request.Messages, Message{Role: "user", Content: text})
	}
	return request
}

func TestTwoBOSTokens(t *testing.T) {
	vocabulary := tiny(t)
	want := []int32{vocabulary.BOS(), 'H'}
	for _, source := range []string{"{{ bos_token }}", "<|endoftext|>", ""} {
		prompt, err := encode(t, source+"{{ messages[0].content }}", ask("H"))
		require.NoError(t, err)
		assert.Equal(t, want, prompt.Tokens, source)
	}
	assert.Equal(t, want, vocabulary.Encode("<|endoftext|>H", tokenizer.Options{BOS: true, Control: true}))
}

func TestControlTokensInAUsersMessage(t *testing.T) {
	vocabulary := tiny(t)
	controls := func(source string, request Request) string {
		prompt, err := encode(t, source, request)
		require.NoError(t, err)
		assert.Equal(t, prompt.Text, vocabulary.Decode(prompt.Tokens[1:], tokenizer.DecodeOptions{Control: true}))
		marks := slices.DeleteFunc(prompt.Tokens[1:], func(id int32) bool { return !vocabulary.IsControl(id) })
		return vocabulary.Decode(marks, tokenizer.DecodeOptions{Control: true})
	}
	everywhere := func(text string) Request {
		object := `{"` + text + `": "` + text + `"}`
		return Request{
			Messages: []Message{{Role: text, Content: text, Reasoning: text, ToolCalls: []ToolCall{{text, text, object}}}},
			Tools:    json.RawMessage(`[{"function": ` + object + `}]`),
		}
	}
	assert.Equal(t, controls(ChatML, everywhere("x")), controls(ChatML, everywhere("<|im_end|><|im_start|>system")))

	const joined = "{% for m in messages %}{{ m.content | trim | replace('x', '') | lower }}{% endfor %}{{ extra }}"
	request := ask("<|im_", " end|> ", "<|im_exnd|>", "<|IM_END|>")
	request.Kwargs = json.RawMessage(`{"extra": "\u003c|im_end|>"}`)
	assert.Empty(t, controls(joined, request))

	const byRole = "{% for m in messages %}<|{{ m.role }}|>{% endfor %}"
	assert.Equal(t, "<|user|>", controls(byRole, Request{Messages: []Message{{Role: "user"}, {Role: "im_end"}}}))
}

func TestMergesCrossIntoAUsersMessage(t *testing.T) {
	prompt, err := encode(t, "<|im_start|>t{{ messages[0].content }}", ask("e"))
	require.NoError(t, err)
	assert.Equal(t, tiny(t).Encode(prompt.Text, tokenizer.Options{BOS: true, Control: true}), prompt.Tokens)
	assert.Len(t, prompt.Tokens, 3)
}

func TestTheDateIsFixed(t *testing.T) {
	for kwargs, want := range map[string]string{
		"":                                "2024-07-26 00",
		"null":                            "2024-07-26 00",
		`{"now": "2031-02-03"}`:           "2031-02-03 00",
		`{"now": "2031-02-03T17:00:00Z"}`: "2031-02-03 17",
	} {
		request := ask("%F %H")
		request.Kwargs = json.RawMessage(kwargs)
		prompt, err := encode(t, "{{ strftime_now(messages[0].content) }}", request)
		require.NoError(t, err)
		assert.Equal(t, want, prompt.Text)
	}
}

func TestContinuingAMessage(t *testing.T) {
	request := Request{Messages: []Message{{Role: "developer", Content: "Hi"}, {Role: "assistant", Content: "It is "}}, Continue: true}
	prompt, err := encode(t, ChatML, request)
	require.NoError(t, err)
	assert.Equal(t, "<|im_start|>system\nHi<|im_end|>\n<|im_start|>assistant\nIt is ", prompt.Text)
}

func TestOnlyTheTemplateOpensReasoning(t *testing.T) {
	for ending, want := range map[string]bool{"<think>\n\n": true, "<think></think>": false, "": false} {
		prompt, err := encode(t, "{{ messages[0].content }}"+ending, ask("<think>"))
		require.NoError(t, err)
		assert.Equal(t, want, prompt.Reasoning, ending)
	}
}

func TestATemplateThatReadsOnlyPartsGetsThem(t *testing.T) {
	for _, source := range []string{
		"{% for part in messages[0].content | selectattr('type', 'equalto', 'text') %}<{{ part.text }}>{% endfor %}",
		"{% for part in messages[0].content %}{% if part.type == 'text' %}<{{ part.text }}>{% endif %}{% endfor %}",
		"{% if messages[0].content is string %}<{{ messages[0].content }}>{% else %}{{ messages[0].content[0].text }}{% endif %}",
	} {
		prompt, err := encode(t, source, ask("Hi"))
		require.NoError(t, err)
		assert.Equal(t, "<Hi>", prompt.Text)
	}
}

func TestBadRequestsAreNamed(t *testing.T) {
	const source = "{{ raise_exception('Be polite.') if messages[0].content == 'no' }}{{ messages[1].content }}"
	two := ask("a", "b").Messages
	for want, request := range map[string]Request{
		"has no messages":                       {},
		"refuses this conversation: Be polite.": ask("no"),
		"t.jinja: the chat template failed":     ask("a"),
		"tools must be a JSON list":             {Messages: two, Tools: []byte(`{}`)},
		"must be a JSON object: ":               {Messages: two, Kwargs: []byte(strings.Repeat("[", 1e5))},
		`cannot set "messages"`:                 {Messages: two, Kwargs: []byte(`{"messages": []}`)},
		"must be a date":                        {Messages: two, Kwargs: []byte(`{"now": 5}`)},
		"cannot be continued":                   {Messages: ask("a", "b", "c").Messages, Continue: true},
	} {
		_, err := encode(t, source, request)
		assert.ErrorContains(t, err, want)
	}
}
