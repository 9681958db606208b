package cli

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/server/openai"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

func (a *app) toolFlags() []flag {
	return []flag{
		{"--tools", "LIST", "functions that the model may call: JSON in OpenAI's form, in place or as a file", a.setTools},
		{"--tool-choice", "CHOICE", "auto (default), none, required, or the function to call", a.setToolChoice},
		{"--one-call", "", "end a reply before its second call", toggle(&a.request.OneCall)},
	}
}

func (a *app) setTools(value string) error {
	return a.readList("tools", value, func(list api.Value) error {
		var r api.Request
		err := openai.ReadTools(list, &r)
		a.request.Tools = r.Tools
		return err
	})
}

func (a *app) setMessages(value string) error {
	return a.readList("messages", value, func(list api.Value) (err error) {
		if a.request.Messages, err = openai.ReadMessages(list); err == nil && a.request.Messages == nil {
			return errors.New("the list is empty; give at least one message")
		}
		return err
	})
}

func (a *app) setToolChoice(value string) error {
	word, err := parseWord(value)
	a.request.ChooseTools(word)
	return err
}

// readList takes a JSON list in place, or else the name of its file, and reads it as the server does.
func (a *app) readList(name, value string, read func(api.Value) error) (err error) {
	var raw json.RawMessage
	if text := strings.TrimSpace(value); strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		err = textfile.ParseJSON("the list", text, &raw)
	} else {
		err = textfile.ReadJSON(value, &raw)
	}
	if err != nil {
		return err
	}
	var notes api.Notes
	err = read(api.Value{Path: name, Raw: raw, Notes: &notes})
	for _, line := range notes.Lines {
		a.note("no effect: " + line)
	}
	return err
}
