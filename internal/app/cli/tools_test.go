package cli_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const tideTools = `[{"type": "function", "function": {"name": "clock"}}, {"type": "function", "function": {"name": "tide",
	"parameters": {"properties": {"port": {"const": "Bodø"}}, "required": ["port"], "additionalProperties": false}}}]`

// fullReport is a report with what tools and choices add.
type fullReport struct {
	report
	Message        json.RawMessage
	PromptLogprobs []float64 `json:"prompt_logprobs"`
	Choices        []report
}

func generateFully(t *testing.T, model string, args ...string) (r fullReport) {
	t.Helper()
	o := succeed(t, "", append([]string{"-m", model, "-t", "1", "-n", "12", "-s", "1", "--json"}, args...)...)
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &r))
	return r
}

func TestACallIsPrintedAndItsResultTakenBack(t *testing.T) {
	model := tinyModel(t)
	ask := []string{"-p", "When?", "--tools", writeFile(t, "tools.json", tideTools), "--tool-choice", "tide", "-n", "200", "-s", "1"}
	var call struct {
		ID, Name  string
		Arguments map[string]string
	}
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", append(ask, "-m", model)...).stdout), &call))
	assert.Equal(t, "tide", call.Name)
	assert.Equal(t, map[string]string{"port": "Bodø"}, call.Arguments)

	first := generateFully(t, model, ask...)
	assert.Equal(t, "tool_calls", first.FinishReason)
	assert.Contains(t, string(first.Message), `"id":"`+call.ID+`"`)

	messages := fmt.Sprintf(`[{"role": "user", "content": "When?"}, %s, {"role": "tool", "tool_call_id": %q, "content": "noon"}]`,
		first.Message, call.ID)
	second := generateFully(t, model, "--tools", tideTools, "--messages", messages)
	require.Greater(t, len(second.PromptTokens), len(first.PromptTokens))
	assert.Equal(t, first.PromptTokens, second.PromptTokens[:len(first.PromptTokens)])
	for _, part := range []string{"noon", "Bod"} {
		other := generateFully(t, model, "--tools", tideTools, "--messages", strings.Replace(messages, part, "x", 1))
		assert.NotEqual(t, second.PromptTokens, other.PromptTokens, part)
	}

	chat := succeed(t, "noon\n", append(ask, "-m", model, "chat")...)
	assert.Regexp(t, fmt.Sprintf(`the next message is the result of tide\n.*prompt %d tokens`, len(second.PromptTokens)), chat.stderr)
}

func TestToolChoiceNoneKeepsTheToolsOutOfThePrompt(t *testing.T) {
	model := tinyModel(t)
	plain := generate(t, model, "", "-p", "When?")
	assert.Equal(t, plain, generate(t, model, "", "-p", "When?", "--tools", tideTools, "--tool-choice", "none"))
	assert.NotEqual(t, plain.PromptTokens, generate(t, model, "", "-p", "When?", "--tools", tideTools).PromptTokens)
}

func TestBadToolsAndMessagesAreNamed(t *testing.T) {
	model := tinyModel(t)
	for mention, args := range map[string][]string{
		"tools[0]: expected an object": {"--tools", "[1]"},
		"tools: expected an array":     {"--tools", "{}"},
		"tools[0].function.name":       {"--tools", `[{"function": {"name": "a b"}}]`},
		"absent.json":                  {"--tools", "absent.json"},
		"line 1":                       {"--tools", "[{"},
		`no tool is named "moon"`:      {"--tools", tideTools, "--tool-choice", "moon"},
		"there are no tools":           {"--tool-choice", "required"},
		"leave out --raw":              {"--tools", tideTools, "--raw"},
		"the list is empty":            {"--messages", "[]"},
		"messages[0].role":             {"--messages", `[{"role": "sailor", "content": "a"}]`},
		"from 1 to 64":                 {"--choices", "65"},
	} {
		assert.Contains(t, fail(t, "", append([]string{"-m", model, "-p", "hi"}, args...)...), mention)
	}
}

func TestChoices(t *testing.T) {
	model := tinyModel(t)
	flags := []string{"-p", "hi", "-s", "1", "-j", `{"type": "integer", "minimum": 1000, "maximum": 9999}`}
	one, three := generateFully(t, model, flags...), generateFully(t, model, append(flags, "--choices", "3")...)
	assert.Empty(t, one.Choices)
	assert.Equal(t, one.report, three.report)
	require.Len(t, three.Choices, 3)
	assert.Equal(t, one.Tokens, three.Choices[0].Tokens)
	assert.NotEqual(t, one.Tokens, three.Choices[1].Tokens)

	var texts []string
	for _, choice := range three.Choices {
		texts = append(texts, strings.TrimSuffix(choice.Text, "\n")+"\n")
	}
	assert.Equal(t, strings.Join(texts, "\n"), succeed(t, "", append(flags, "--choices", "3", "-m", model)...).stdout)
}

func TestAPromptScoresAsItDidWhenItWasAReply(t *testing.T) {
	model := tinyModel(t)
	reply := generateFully(t, model, "--prompt-ids", "5", "--logprobs", "--ignore-eos")
	require.Len(t, reply.Logprobs, 12)
	scored := generateFully(t, model, "--prompt-ids", fmt.Sprint(5, reply.Tokens), "--prompt-logprobs", "-n", "0")
	assert.Equal(t, reply.Logprobs, scored.PromptLogprobs)
	assert.Empty(t, scored.Tokens)
	assert.Contains(t, succeed(t, "", "-m", model, "-p", "hi", "-n", "1", "--prompt-logprobs").stderr, "no effect without --json")
}
