package turn

import (
	"encoding/json"
	"regexp"
	"slices"
)

// tool is what a grammar needs to know of a function.
type tool struct {
	Name       string
	Parameters json.RawMessage
	Strict     bool
}

// toolName admits only names that need no escaping in JSON or a prompt.
var toolName = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

// ToolNameRule says which names IsToolName accepts.
const ToolNameRule = "give a name of up to 128 letters, digits, dots, dashes and underscores"

// IsToolName reports whether a call of a function with this name can be forced.
func IsToolName(name string) bool { return toolName.MatchString(name) }

// readTools is lenient while the tools are only for the template to show, since some templates take other forms.
func (p *plan) readTools() error {
	var list []json.RawMessage
	if len(p.Tools) > 0 && json.Unmarshal(p.Tools, &list) != nil {
		return refuse("tools", "tools must be a JSON list")
	}
	for i, item := range list {
		var entry struct{ Function tool }
		usable := json.Unmarshal(item, &entry) == nil && IsToolName(entry.Function.Name)
		if !usable && (p.ToolChoice == Required || p.ToolChoice == Auto) {
			return refuse("tools", "tool %d is not a function in OpenAI's form; %s", i, ToolNameRule)
		}
		if string(entry.Function.Parameters) == "null" {
			entry.Function.Parameters = nil
		}
		p.tools = append(p.tools, entry.Function)
	}
	switch {
	case p.ToolChoice == Required && len(p.tools) == 0:
		return refuse("tool_choice", "a call is required, but there are no tools")
	case p.ToolName != "" && !slices.ContainsFunc(p.tools, func(t tool) bool { return t.Name == p.ToolName }):
		return refuse("tool_choice", "no tool is named %.128q", p.ToolName)
	}
	return nil
}

// offered reports whether the model is told of the tools, and may call them.
func (p *plan) offered() bool { return len(p.tools) > 0 && p.ToolChoice != None }

func (p *plan) anyStrict() bool {
	return p.offered() && slices.ContainsFunc(p.tools, isStrict)
}

// ChooseTools sets the choice from one word: auto, none, required, or the name of the function to call.
func (c *Conversation) ChooseTools(word string) {
	if c.ToolChoice, c.ToolName = ToolChoice(word), ""; !slices.Contains([]ToolChoice{"", Auto, None, Required}, c.ToolChoice) {
		c.ToolChoice, c.ToolName = Required, word
	}
}
