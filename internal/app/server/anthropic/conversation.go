package anthropic

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// conversation gathers blocks into the messages that chat templates know.
type conversation struct {
	system, opening []string // the field's texts, and those of the system messages before the first turn
	turns           []*speech
}

// speech is the blocks of consecutive messages of one role.
type speech struct {
	role            string
	texts, thoughts []string
	calls           []turn.ToolCall
	results         []turn.Message
}

func (c *conversation) messages() (messages []turn.Message) {
	if system := slices.Concat(c.system, c.opening); len(system) > 0 {
		messages = append(messages, turn.Message{Role: "system", Content: strings.Join(system, "\n")})
	}
	for _, s := range c.turns {
		if messages = append(messages, s.results...); s.texts != nil || s.results == nil {
			messages = append(messages, turn.Message{
				Role: s.role, Content: strings.Join(s.texts, "\n"), Reasoning: strings.Join(s.thoughts, "\n"), ToolCalls: s.calls,
			})
		}
	}
	return messages
}

// billingLine is what Claude Code puts first in its system prompt. The prompt's own text may follow on the same line.
var billingLine = regexp.MustCompile(`^x-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*`)

func (c *conversation) readSystem(v api.Value) error {
	text, err := v.Text("text")
	if line := billingLine.FindString(text); line != "" {
		v.Notes.Add(v.Path, "its billing line is left out, since it changes with each request and would defeat the cache")
		text = text[len(line):]
	}
	if text != "" {
		c.system = []string{text}
	}
	return err
}

func (c *conversation) readTurn(v api.Value) error {
	var role string
	var content *api.Value
	err := v.Object(api.Fields{
		"role": api.OneOf(&role, "user", "assistant", "system"),
		"content": func(v api.Value) error {
			content = &v
			return nil
		},
	})
	switch {
	case err != nil:
		return err
	case role == "":
		return v.Missing("role", "use user or assistant")
	case content == nil:
		return v.Missing("content", "give a string, or a list of blocks")
	case role == "system" && c.turns == nil:
		text, err := content.Text("text")
		c.opening = append(c.opening, text)
		return err
	case role == "system":
		v.Notes.Add(v.Path+".role", "many templates take a system message only at the start, so a later one joins the user's turn")
		role = "user"
	}
	if c.turns == nil || c.turns[len(c.turns)-1].role != role {
		c.turns = append(c.turns, &speech{role: role})
	}
	s := c.turns[len(c.turns)-1]
	if content.IsArray() {
		return content.Each(s.readBlock)
	}
	s.texts = append(s.texts, "")
	return content.Into(&s.texts[len(s.texts)-1])
}

// speakers has the role whose turns may hold a block, where only one's may.
var speakers = map[string]string{"thinking": "assistant", "redacted_thinking": "assistant", "tool_use": "assistant", "tool_result": "user"}

func (s *speech) readBlock(v api.Value) error {
	kind, err := v.Type()
	switch {
	case err != nil:
		return err
	case speakers[kind] != "" && speakers[kind] != s.role:
		return v.Refuse("a %s block belongs in a message of the %s", kind, speakers[kind])
	case kind == "thinking":
		return s.readThinking(v)
	case kind == "tool_use":
		return s.readCall(v)
	case kind == "tool_result":
		return s.readResult(v)
	case kind == "redacted_thinking":
		v.Notes.Add(v.Path, "only Anthropic can read redacted thinking")
		return nil
	case kind == "server_tool_use" || kind == "mcp_tool_use" || strings.HasSuffix(kind, "_tool_result"):
		v.Notes.Add(v.Path, "the work of Anthropic's own tools is left out")
		return nil
	}
	text, err := v.TextPart("text")
	s.texts = append(s.texts, text)
	return err
}

func (s *speech) readThinking(v api.Value) error {
	var thought, signature string
	err := v.Object(api.Fields{"type": new(string), "thinking": &thought, "signature": &signature, "cache_control": api.CacheControl})
	omitted, ours := readSignature(signature)
	if !ours && signature != "" {
		v.Notes.Add(v.Path+".signature", "signatures are not checked")
	}
	if thought += omitted; thought != "" {
		s.thoughts = append(s.thoughts, thought)
	}
	return err
}

func (s *speech) readCall(v api.Value) error {
	var call turn.ToolCall
	var input json.RawMessage
	err := v.Object(api.Fields{
		"type": new(string), "id": &call.ID, "name": &call.Name, "input": api.RawObject(&input),
		"cache_control": api.CacheControl, "caller": api.NotInPrompt,
	})
	switch {
	case err != nil:
		return err
	case call.Name == "":
		return v.Missing("name", "")
	case input == nil:
		return v.Missing("input", "give an object")
	}
	call.Arguments = string(input)
	s.calls = append(s.calls, call)
	return nil
}

func (s *speech) readResult(v api.Value) error {
	result := turn.Message{Role: "tool"}
	var failed bool
	var status string
	err := v.Object(api.Fields{
		"type": new(string), "tool_use_id": &result.ToolCallID, "cache_control": api.CacheControl,
		"is_error": &failed, "status": api.OneOf(&status, "completed", "failed"),
		"content": func(v api.Value) (err error) {
			result.Content, err = readOutput(v)
			return err
		},
	})
	if err == nil && result.ToolCallID == "" {
		return v.Missing("tool_use_id", "")
	}
	if failed || status == "failed" { // templates have no other place for it
		result.Content = "Error: " + result.Content
	}
	s.results = append(s.results, result)
	return err
}

// readOutput reads a result's content. A tool that a search has found is in the prompt already, so its name will do.
func readOutput(v api.Value) (string, error) {
	if !v.IsArray() {
		return v.Text("text")
	}
	var parts []string
	err := v.Each(func(v api.Value) (err error) {
		var part string
		if kind, _ := v.Type(); kind == "tool_reference" {
			err = v.Object(api.Fields{"type": new(string), "tool_name": &part, "cache_control": api.CacheControl})
		} else {
			part, err = v.TextPart("text")
		}
		parts = append(parts, part)
		return err
	})
	return strings.Join(parts, "\n"), err
}
