package chat

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat/jinja"
)

// fit writes as text what a template has no place for: tools, past calls and their results.
func (l *learning) fit(r Request) (Request, error) {
	hasCalls := slices.ContainsFunc(r.Messages, func(m Message) bool { return len(m.ToolCalls) > 0 })
	if l.oneCallEach {
		r.Messages = oneCallEach(r.Messages)
	}
	resultsAsText := l.dropsResults || l.noTools && l.dropsCalls && hasCalls
	var fitted []Message
	afterResult := false
	for _, m := range r.Messages {
		isResult := m.Role == "tool" && resultsAsText
		switch {
		case isResult:
			m.Role, m.ToolCallID, m.Name = "user", "", ""
			m.setText(jinja.Own("<tool_response>\n"), m.text(), jinja.Own("\n</tool_response>"))
		case len(m.ToolCalls) > 0 && (l.dropsCalls || l.dropsMixedCalls && m.Content != ""):
			m.setText(paragraphs("\n", m.text(), l.format.Calls.write(m.ToolCalls)))
			m.ToolCalls = nil
		}
		if last := len(fitted) - 1; (isResult || afterResult) && m.Role == "user" && last >= 0 && fitted[last].Role == "user" {
			fitted[last].setText(paragraphs("\n", fitted[last].text(), m.text())) // many templates insist that roles alternate
		} else {
			fitted = append(fitted, m)
		}
		afterResult = isResult
	}
	if r.Messages = fitted; len(fitted) == 0 {
		return r, nil
	}
	if l.noTools {
		var tools []json.RawMessage
		if len(r.Tools) > 0 && json.Unmarshal(r.Tools, &tools) != nil {
			return r, errors.New(badTools)
		}
		if r.Tools = nil; len(tools) > 0 {
			r.Messages = l.instruct(fitted, l.format.Calls.describe(tools))
		}
	}
	if role := fitted[len(fitted)-1].Role; l.systemInLast && (role == "tool" || role == "assistant" && r.Continue) {
		r.Messages = systemToLastUser(r.Messages)
	}
	return r, nil
}

// systemToLastUser keeps the system message where the template had it while the user's was the last message.
func systemToLastUser(messages []Message) []Message {
	if role := messages[0].Role; role == "system" || role == "developer" {
		for i, m := range slices.Backward(messages) {
			if m.Role == "user" {
				messages[i].setText(paragraphs("\n\n", messages[0].text(), m.text()))
				return messages[1:]
			}
		}
	}
	return messages
}

// instruct adds to the system message, or puts both before the first of the user if the template takes none.
func (l *learning) instruct(messages []Message, instruction jinja.Text) []Message {
	system := Message{Role: "system"}
	if role := messages[0].Role; role == "system" || role == "developer" {
		system, messages = messages[0], messages[1:]
	}
	system.setText(paragraphs("\n\n", system.text(), instruction))
	if l.noSystem {
		if system.Role = "user"; len(messages) > 0 && messages[0].Role == "user" {
			messages[0].setText(paragraphs("\n\n", system.text(), messages[0].text()))
			return messages
		}
	}
	return slices.Insert(messages, 0, system)
}

func paragraphs(gap string, first, second jinja.Text) jinja.Text {
	if first.String() == "" {
		return second
	}
	return jinja.Concat(first, jinja.Own(gap), second)
}

// describe tells a model of its tools, and how to call them.
func (c CallFormat) describe(tools []json.RawMessage) jinja.Text {
	var list strings.Builder
	for _, tool := range tools {
		var wrapper struct{ Function json.RawMessage }
		if json.Unmarshal(tool, &wrapper) == nil && wrapper.Function != nil {
			tool = wrapper.Function
		}
		line, _ := literalToJSON(string(tool), "") // on one line, however the client laid it out
		list.WriteString(line + "\n")
	}
	return jinja.Concat(
		jinja.Own("You can call these functions. Each is given with the JSON schema of its arguments.\n"),
		jinja.Foreign(list.String()),
		jinja.Own("\nTo call a function, reply in this form, and then wait for its result:\n"),
		c.write([]ToolCall{{Name: "function_name", Arguments: `{"argument_name": "value"}`}}),
		jinja.Own("\nIf you need no function, answer as usual."))
}

// write spells calls as a model would. Only the syntax counts as the template's own text.
func (c CallFormat) write(calls []ToolCall) jinja.Text {
	var texts []jinja.Text
	fillers := map[string]string{}
	add := func(pattern string) {
		for i := strings.IndexAny(pattern, holes); i >= 0; i = strings.IndexAny(pattern, holes) {
			texts = append(texts, jinja.Own(pattern[:i]), jinja.Foreign(fillers[pattern[i:i+1]]))
			pattern = pattern[i+1:]
		}
		texts = append(texts, jinja.Own(pattern))
	}
	for i, call := range calls {
		fillers[NameHole], fillers[IDHole], fillers[IndexHole] = call.Name, call.ID, strconv.Itoa(i)
		add([]string{c.Open, c.Separator}[min(i, 1)] + c.Head)
		members, isObject := splitMembers(call.Arguments)
		if !c.Members.Known() || !isObject {
			texts, members = append(texts, jinja.Foreign(cmp.Or(call.Arguments, "{}"))), nil
		}
		for j, m := range members {
			var value string
			value, fillers[TypeHole] = c.Members.spell(m.value)
			fillers[KeyHole] = m.key
			add([]string{"", c.Members.Between}[min(j, 1)] + c.Members.Before)
			texts = append(texts, jinja.Foreign(value))
			add(c.Members.After)
		}
		add(c.Tail)
	}
	add(c.Close)
	return jinja.Concat(texts...)
}

// splitMembers lists the members of a JSON object in order.
func splitMembers(object string) (members []member, ok bool) {
	if !isJSONObject(cmp.Or(object, "{}")) {
		return nil, false
	}
	decoder := json.NewDecoder(strings.NewReader(object))
	for _, _ = decoder.Token(); decoder.More(); { // it is valid, so nothing can fail
		var value json.RawMessage
		key, _ := decoder.Token()
		_ = decoder.Decode(&value)
		members = append(members, member{key.(string), string(value)})
	}
	return members, true
}

// spell returns a JSON value as a member has it, and the word for its type.
func (m Members) spell(value string) (text, kind string) {
	if python, found := map[string]string{"true": "True", "false": "False", "null": "None"}[value]; found && m.Python() {
		return python, ""
	}
	if value[0] == '"' && m.Quote == "" && json.Unmarshal([]byte(value), &text) == nil {
		return text, m.Types.String
	}
	t := m.Types
	return value, cmp.Or(map[byte]string{'t': t.Boolean, 'f': t.Boolean, 'n': t.Null, '[': t.Array, '{': t.Object}[value[0]], t.Number)
}

// oneCallEach gives each call a message of its own, followed by its result.
func oneCallEach(messages []Message) (arranged []Message) {
	for rest := slices.Clone(messages); len(rest) > 0; {
		m := rest[0]
		if rest = rest[1:]; len(m.ToolCalls) == 0 {
			arranged = append(arranged, m)
		}
		for _, call := range m.ToolCalls {
			m.ToolCalls = []ToolCall{call}
			arranged, m = append(arranged, m), Message{Role: m.Role}
			if i := resultOf(call, rest); i >= 0 {
				arranged = append(arranged, rest[i])
				rest = slices.Delete(rest, i, i+1)
			}
		}
	}
	return arranged
}

// resultOf finds a call's result among those that some messages start with, or returns −1.
func resultOf(call ToolCall, messages []Message) int {
	for i := 0; i < len(messages) && messages[i].Role == "tool"; i++ {
		if id := messages[i].ToolCallID; id == call.ID || id == "" || call.ID == "" {
			return i
		}
	}
	return -1
}

// completeTools gives tools the optional parts that some templates fail without, and respells a type that they fail on.
func completeTools(tools []any) {
	fill := func(parent any, key string, value any) any {
		d, ok := parent.(*jinja.Dict)
		if !ok {
			return nil
		}
		if given := d.Variables()[key]; given != nil || value == nil {
			return given
		}
		d.Set(key, value)
		return value
	}
	isNull := func(name any) bool { return fmt.Sprint(name) == "null" }
	for _, tool := range tools {
		function := fill(tool, "function", nil)
		fill(function, "description", jinja.Own(""))
		parameters := fill(function, "parameters", new(jinja.Dict).Set("type", jinja.Own("object")))
		fill(parameters, "required", []any{})
		if properties, ok := fill(parameters, "properties", new(jinja.Dict)).(*jinja.Dict); ok {
			for _, property := range properties.Variables() {
				fill(property, "description", jinja.Own(""))
				if types, ok := fill(property, "type", nil).([]any); ok && slices.ContainsFunc(types, isNull) {
					property.(*jinja.Dict).Set("type", slices.DeleteFunc(types, isNull)).Set("nullable", true)
				} else if fmt.Sprint(fill(property, "type", nil)) == "object" {
					fill(property, "additionalProperties", true)
				}
			}
		}
	}
}

// CallID makes a call's id, in a form that the template takes back, from a hash of 32 bytes.
func (t *Template) CallID(hash []byte) string {
	if t.learnt().shortIDs {
		return shortID(hash)
	}
	return longID(hash)
}

const shortIDLength = 9

func longID(hash []byte) string { return fmt.Sprintf("call_%x", hash[:12]) }

func shortID(hash []byte) string {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	id := make([]byte, shortIDLength)
	for i := range id {
		id[i] = alphabet[int(hash[i])%len(alphabet)]
	}
	return string(id)
}

// id maps a client's id to one that the template accepts, the same for a call and for its result.
func (h habits) id(id string) string {
	if !h.shortIDs || id == "" || len(id) == shortIDLength {
		return id
	}
	hash := sha256.Sum256([]byte(id))
	return shortID(hash[:])
}
