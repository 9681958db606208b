package chat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleTools = `[
{"type": "function", "function": {"name": "clock"}},
{"type": "function", "function": {"name": "notes.save-2", "description": "Saves a note.", "parameters": {"type": "object",
  "$defs": {"code": {"type": "string"}}, "patternProperties": {"^x_": {"type": "string"}},
  "properties": {
    "body": {"type": "string"}, "zip": {"$ref": "#/$defs/code"}, "size": {"enum": ["1", "2"]},
    "days": {"type": "integer"}, "scale": {"type": "number"}, "urgent": {"type": "boolean"},
    "owner": {"type": ["string", "null"]}, "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string"}},
    "place": {"type": "object", "properties": {"city": {"type": "string"}, "path": {"type": "array", "items": {"type": "array"}}}}}}}}]`

func note(arguments string) ToolCall {
	return ToolCall{ID: "toolu_01", Name: "notes.save-2", Arguments: arguments}
}

// trips are calls to be written by a template and read back. None is like a probe.
var trips = map[string][]ToolCall{
	"plain":        {note(`{"body": "Buy milk", "days": 2}`)},
	"no arguments": {{ID: "call_7", Name: "clock", Arguments: `{}`}},
	"lines":        {note(`{"body": "one\n\ttwo\n\nthree", "zip": "a"}`)},
	"quotes":       {note(`{"body": "it's \"so\" (f('x')), he said", "days": 1}`)},
	"backslashes":  {note(`{"body": "C:\\new\\table \\d \\\\ end"}`)},
	"Unicode":      {note(`{"body": "blåbær 雨 🙂 <b>&amp;</b>"}`)},
	"scalars":      {note(`{"days": -40, "limit": 7, "scale": 2.5e-7, "urgent": false}`)},
	"null":         {note(`{"body": "x", "limit": null, "owner": null}`)},
	"nested":       {note(`{"place": {"city": "Å, b", "path": [[1, true], [], [{"deep": 0.5}]]}, "tags": ["a b", "7", "]}"]}`)},
	"lookalikes":   {note(`{"body": "true", "owner": "[1]", "size": "2", "x_id": "5", "zip": "90210"}`)},
	"white space":  {note(`{"body": "\n  padded \n", "zip": ""}`)},
	"closing mark": {note(`{"body": "a </tool_call> b </parameter> c </with> d <|q|> e", "days": 3}`)},
	"three calls":  {note(`{"days": 1}`), {ID: "call_7", Name: "clock", Arguments: `{}`}, {ID: "x", Name: "notes.save-2", Arguments: `{"body": "b"}`}},
}

// replyOf renders a message of the assistant and cuts it out of the text, with no use of the learnt calls. The reply
// may still end with some of frame, which is what the template puts around any turn.
func replyOf(template *Template, m Message) (reply, frame string, err error) {
	const asked, thanked = "What now?", "Thank you."
	after := func(messages ...Message) string {
		request := Request{Messages: append([]Message{{Role: "user", Content: asked}}, messages...), Tools: []byte(sampleTools)}
		request.NoGenerationPrompt = len(messages) > 0
		text, failure := template.render(request, "", "</s>")
		_, rest, _ := strings.Cut(text.String(), asked)
		rest, _, _ = strings.Cut(rest, thanked)
		err = cmp.Or(err, failure)
		return rest
	}
	m.Role = "assistant"
	answer, thanks := Message{Role: "assistant", Content: "§"}, Message{Role: "user", Content: thanked}
	opening, text, plain := after(), after(m), after(answer)
	if !strings.Contains(text, m.ToolCalls[0].Name) { // it writes calls only in earlier turns
		text, plain = after(m, thanks), after(answer, thanks)
	}
	_, ending, _ := strings.Cut(plain, "§")
	text = strings.TrimSuffix(strings.TrimSuffix(text, ending), "<|call|>") // Harmony's end token
	frame = opening + after(answer, thanks)
	return text[len(commonPrefix(opening, text)):], frame, err
}

func sameCalls(got, want []ToolCall) bool {
	return slices.EqualFunc(got, want, func(a, b ToolCall) bool {
		var x, y any
		return a.Name == b.Name && json.Unmarshal([]byte(a.Arguments), &x) == nil &&
			json.Unmarshal([]byte(b.Arguments), &y) == nil && reflect.DeepEqual(x, y)
	})
}

// failedTrips describes the trips that do not come back, by name.
func failedTrips(template *Template) map[string]string {
	failed := map[string]string{}
	for name, calls := range trips {
		if len(calls) > 1 && !template.Format().Calls.Parallel {
			continue
		}
		reply, frame, err := replyOf(template, Message{ToolCalls: calls})
		prompt := Prompt{tools: []byte(sampleTools), Header: startMark + "assistant"}
		if marks := template.Format().Reasoning; marks.Known() {
			prompt.Reasoning = strings.HasPrefix(strings.TrimSpace(reply), marks.End)
		}
		parser := template.NewParser(prompt, true)
		parser.Push(reply)
		parser.Flush()
		got := parser.Message()
		if err != nil || !sameCalls(got.ToolCalls, calls) || got.Reasoning != "" || !strings.Contains(frame, strings.TrimSpace(got.Content)) {
			failed[name] = fmt.Sprintf("%q and %q come of %q (%v)", got.ToolCalls, got.Reasoning+got.Content, reply, err)
		}
	}
	return failed
}

func TestCallsComeBack(t *testing.T) {
	paths, err := filepath.Glob("testdata/calls/*.jinja")
	require.NoError(t, err)
	for _, path := range append(paths, "chatml.jinja", "testdata/instruct.jinja") {
		template, err := ReadFile(path)
		require.NoError(t, err)
		assert.Empty(t, failedTrips(template), path)
	}
}

// TestPublishedTemplates reports on the templates that mention tools in the folder LOCKSTEP_TEMPLATES.
func TestPublishedTemplates(t *testing.T) {
	folder := os.Getenv("LOCKSTEP_TEMPLATES")
	if folder == "" {
		t.Skip("LOCKSTEP_TEMPLATES names no folder of templates")
	}
	paths, err := filepath.Glob(filepath.Join(folder, "*.jinja"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	counts := map[string]int{}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		if !strings.Contains(string(source), "tools") {
			continue
		}
		template, err := ReadFile(path)
		require.NoError(t, err)
		kind, failed := "the template writes calls", failedTrips(template)
		if template.learnt().dropsCalls {
			kind = "Lockstep writes them"
		}
		counts[fmt.Sprintf("%s, and %d trips fail", kind, len(failed))]++
		for name, how := range failed {
			t.Logf("%s, %s: %s", filepath.Base(path), name, how)
		}
		assert.Empty(t, failed["plain"], path)
	}
	t.Log(counts)
}
