package turn

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/testing/harmony"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const (
	bookSchema = `{"properties": {
		"city": {"enum": ["Oslo", "it's \"7\"\\", "12"]}, "note": {"type": "string", "minLength": 2, "maxLength": 9},
		"code": {"type": "string", "pattern": "^[0-9]{3}['\"\n]$"}, "day": {"type": "string", "format": "date"},
		"nights": {"type": "integer", "minimum": 1, "maximum": 9}, "pet": {"type": ["boolean", "null"]},
		"guests": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"properties": {"full name": {"type": "string", "maxLength": 3}}, "required": ["full name"]}}},
		"required": ["city", "note", "code", "day", "nights", "guests"]}`
	bookTools = `[{"type": "function", "function": {"name": "book", "strict": true, "parameters": ` + bookSchema + `}},
		{"type": "function", "function": {"name": "clock"}}]`
)

func requireBooking(t *testing.T, arguments string) {
	var b struct {
		City, Note, Code, Day string
		Nights                int
		Pet                   *bool
		Guests                []map[string]string
	}
	decoder := json.NewDecoder(strings.NewReader(arguments))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&b), arguments)
	require.Contains(t, []string{"Oslo", `it's "7"\`, "12"}, b.City)
	require.Regexp(t, `^(?s:.){2,9}$`, b.Note)
	require.Regexp(t, "^[0-9]{3}['\"\n]$", b.Code)
	require.Regexp(t, `^\d{4}-\d\d-\d\d$`, b.Day)
	require.True(t, 1 <= b.Nights && b.Nights <= 9 && 1 <= len(b.Guests) && len(b.Guests) <= 2, arguments)
	for _, guest := range b.Guests {
		require.Contains(t, guest, "full name")
		require.LessOrEqual(t, utf8.RuneCountInString(guest["full name"]), 3)
	}
}

// eachTemplate runs a test under a template of each syntax, or those in the folder LOCKSTEP_TEMPLATES that mention tools.
func eachTemplate(t *testing.T, test func(*testing.T, *chat.Template)) {
	const samples = "../../text/chat/testdata"
	folder := os.Getenv("LOCKSTEP_TEMPLATES")
	paths, err := filepath.Glob(filepath.Join(cmp.Or(folder, samples+"/calls"), "*.jinja"))
	require.NoError(t, err)
	sources := map[string]string{"harmony": harmony.Template}
	for _, path := range append(paths, samples+"/instruct.jinja") {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		if folder == "" || strings.Contains(string(source), "tools") {
			sources[filepath.Base(path)] = string(source)
		}
	}
	for name, source := range sources {
		template, err := chat.Parse(name, source)
		require.NoError(t, err)
		t.Run(name, func(t *testing.T) { test(t, template) })
	}
}

// planCalls plans a reply over a vocabulary of bytes.
func planCalls(t *testing.T, template *chat.Template, choice ToolChoice, tools string) *plan {
	vocabulary, err := tokenizer.New(tokenizer.Tiny(tokenizer.TinyMinSize))
	require.NoError(t, err)
	p := &plan{model: NewModel(&runner.Runner{Tokenizer: vocabulary, Template: template, Logits: vocabulary.Size()})}
	p.Messages, p.Tools, p.ToolChoice = []chat.Message{{Role: "user", Content: "Go."}}, []byte(tools), choice
	require.NoError(t, p.render())
	require.NoError(t, p.constrain())
	return p
}

// after returns the grammar's state after a text, and whether it allows that.
func (p *plan) after(text string) (*grammar.State, bool) {
	state := p.grammar.(*grammar.State)
	for _, c := range []byte(text) {
		if !state.Allows(int32(c)) {
			return state, false
		}
		state = state.Next(int32(c))
	}
	return state, true
}

// thought is how a reply gets out of any reasoning that the prompt opened.
func (p *plan) thought() string {
	if p.rendered.Reasoning {
		return "Hm." + p.format.Reasoning.End
	}
	return ""
}

// walk goes on from a text with random bytes until the reply may end. It leans towards those that close something.
func (p *plan) walk(t *testing.T, text string, random *rand.Rand) string {
	state, allowed := p.after(text)
	require.True(t, allowed, text)
	end, closers := p.model.Tokenizer().EOS(), []string{`"`, "'", "}", "]", p.format.Calls.Members.After, p.format.Calls.Members.Quote, "<|end|>"}
	for !state.Allows(end) || random.IntN(3) == 0 {
		tokens, _ := state.Few(nil)
		if tokens = slices.DeleteFunc(tokens, func(id int32) bool { return id > 255 }); len(tokens) == 0 {
			require.True(t, state.Allows(end), "a dead end after %q", text)
			break
		}
		next := string([]byte{byte(tokens[random.IntN(len(tokens))])})
		if closer := closers[random.IntN(len(closers))]; closer != "" && state.Allows(int32(closer[0])) {
			next = closer
		}
		for _, c := range []byte(next) {
			if state.Allows(int32(c)) {
				text, state = text+string([]byte{c}), state.Next(int32(c))
			}
		}
	}
	return text
}

func (p *plan) parse(text string) chat.Message {
	parser := p.newParser()
	parser.Push(strings.ToValidUTF8(text, "?"))
	parser.Flush()
	return parser.Message()
}

func TestRequiredCallsFitTheirSchema(t *testing.T) {
	eachTemplate(t, func(t *testing.T, template *chat.Template) {
		p, random, booked := planCalls(t, template, Required, bookTools), rand.New(rand.NewPCG(1, 2)), 0
		for range 30 {
			text := p.walk(t, p.thought(), random)
			message := p.parse(text)
			require.NotEmpty(t, message.ToolCalls, text)
			require.Empty(t, message.Content, text)
			for _, call := range message.ToolCalls {
				if call.Name == "book" {
					requireBooking(t, call.Arguments)
					booked++
				} else {
					require.Equal(t, chat.ToolCall{Name: "clock", Arguments: "{}"}, call)
				}
			}
		}
		assert.Greater(t, booked, 4)
	})
}

func TestAStrictCallIsHeldOnceItIsOpened(t *testing.T) {
	eachTemplate(t, func(t *testing.T, template *chat.Template) {
		p, random := planCalls(t, template, Auto, bookTools), rand.New(rand.NewPCG(3, 4))
		assert.Empty(t, p.notes)
		state, allowed := p.after(p.thought() + "Any text <, or none.")
		assert.True(t, allowed && state.Allows(p.model.Tokenizer().EOS()))
		assert.True(t, state.Allows(p.model.Tokenizer().BOS()), "a control token")

		calls := p.format.Calls
		head := strings.NewReplacer(chat.NameHole, "book", chat.IDHole, "abcdefghi", chat.IndexHole, "0").Replace(calls.Open + calls.Head)
		for range 10 {
			text := p.walk(t, p.thought()+head, random)
			message := p.parse(text)
			require.NotEmpty(t, message.ToolCalls, text)
			requireBooking(t, message.ToolCalls[0].Arguments)
		}
	})
}

func TestWhatStrictLeavesFree(t *testing.T) {
	template, err := chat.Parse("t", chat.ChatML)
	require.NoError(t, err)
	const call, odd = "<tool_call>\n" + `{"name": "%s", "arguments": {"any": [1]}}` + "\n</tool_call>", `{"type": "function", "function":
		{"name": "odd", "strict": true, "parameters": {"properties": {"a": {"type": "string", "pattern": "(a)\\1"}}}}}`
	p := planCalls(t, template, Auto, "["+odd+","+bookTools[1:])
	require.Len(t, p.notes, 1)
	assert.Contains(t, p.notes[0].Reason, "the tool odd is left free")
	for text, want := range map[string]bool{
		strings.Replace(call, "%s", "odd", 1):                             true,
		"So. " + strings.Replace(call, "%s", "clock", 1) + " Done.":       true,
		strings.Replace(call, "%s", "book", 1):                            false,
		"<<tool_call> tags":                                               false,
		"<think>I use <tool_call> tags.</think>":                          true,
		"<think></think>" + strings.Replace(call, "%s", "book", 1) + "\n": false,
	} {
		_, allowed := p.after(text)
		assert.Equal(t, want, allowed, text)
	}
	assert.Nil(t, planCalls(t, template, Auto, "["+odd+"]").grammar)
}
