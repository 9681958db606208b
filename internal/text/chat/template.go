// Package chat turns a conversation into a prompt through the model's own template, and a reply back into
// content, reasoning and tool calls.
//
// It is one of Lockstep's insides, with no compatibility promise.
package chat

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/text/chat/jinja"
)

// ChatML is a template for synthetic models. It has tools and reasoning in Qwen's manner, and adds little text.
//
//go:embed chatml.jinja
var ChatML string

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	name             string // of its file, for errors
	sources          sources
	plain, withTools *jinja.Template
	mentioned        Format // going by its source alone
	learnt           func() *learning
}

// Parse reads a template's source. Errors call it name.
func Parse(name, source string) (*Template, error) { return parse(name, sources{plain: source}) }

// sources holds a model's template, and the one that it uses instead for requests with tools, if any.
type sources struct{ plain, withTools string }

func parse(name string, s sources) (*Template, error) {
	plain, err := jinja.Parse(s.plain)
	withTools := plain
	if err == nil && s.withTools != "" {
		withTools, err = jinja.Parse(s.withTools)
	}
	if err == nil && !plain.Mentions("messages") {
		err = errors.New(`it never reads "messages"`)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: the chat template is unusable: %w; give another with --chat-template-file, or, for one prompt, use --raw",
			name, err)
	}
	t := &Template{name: name, sources: s, plain: plain, withTools: withTools, mentioned: mentionedFormat(s.plain + s.withTools)}
	t.learnt = sync.OnceValue(t.learn)
	return t, nil
}

// parseIfAny returns nil for a model without a template.
func parseIfAny(name string, s sources) (*Template, error) {
	if s.plain == "" {
		return nil, nil
	}
	return parse(name, s)
}

// Source returns the template as it was written; of two, the one for requests without tools.
func (t *Template) Source() string { return t.plain.Source() }

// FromGGUF returns the template in a GGUF file's metadata, or nil if there is none.
func FromGGUF(file *gguf.File) (*Template, error) {
	plain, plainErr := gguf.Or(file.String, "tokenizer.chat_template", "")
	withTools, toolsErr := gguf.Or(file.String, "tokenizer.chat_template.tool_use", "")
	if err := cmp.Or(plainErr, toolsErr); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return parseIfAny(file.Path, sources{plain, withTools})
}

// FromFolder returns the template of a Hugging Face folder, or nil if there is none. It looks in the places where
// transformers has kept it, the newest first.
func FromFolder(dir string) (*Template, error) {
	for _, name := range []string{"chat_template.jinja", "chat_template.json", "tokenizer_config.json"} {
		path := filepath.Join(dir, name)
		s, err := readSources(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		extra, err := readSources(filepath.Join(dir, "additional_chat_templates", "tool_use.jinja"))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		return parseIfAny(path, sources{s.plain, cmp.Or(extra.plain, s.withTools)})
	}
	return nil, nil
}

// ReadFile reads a user's template: Jinja, or a .json file with a "chat_template" such as tokenizer_config.json.
func ReadFile(path string) (*Template, error) {
	s, err := readSources(path)
	if err != nil {
		return nil, err
	}
	if s.plain == "" {
		return nil, fmt.Errorf(`%s has no "chat_template"; name a file that has, or a Jinja template`, path)
	}
	// Blank lines that an editor left after the last block would otherwise end every prompt.
	if trimmed := strings.TrimRight(s.plain, " \t\r\n"); strings.HasSuffix(trimmed, "%}") {
		s.plain = trimmed
	}
	return parse(path, s)
}

func readSources(path string) (sources, error) {
	if strings.EqualFold(filepath.Ext(path), ".json") {
		var config struct {
			Template sources `json:"chat_template"`
		}
		err := textfile.ReadJSON(path, &config)
		return config.Template, err
	}
	source, err := textfile.Read(path)
	if err != nil {
		return sources{}, err
	}
	return sources{plain: source}, textfile.Placeholder(path, source)
}

// UnmarshalJSON reads one template, or several by name in a list or an object.
func (s *sources) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.plain) == nil {
		return nil
	}
	byName := map[string]string{}
	var list []struct{ Name, Template string }
	if json.Unmarshal(data, &list) != nil && json.Unmarshal(data, &byName) != nil {
		return errors.New(`"chat_template" must be a string, or a list of objects with "name" and "template"`)
	}
	for _, entry := range list {
		byName[entry.Name] = entry.Template
	}
	if s.plain, s.withTools = byName["default"], byName["tool_use"]; s.plain == "" && len(byName) > 0 {
		return errors.New(`none of the chat templates is named "default"; give one with --chat-template-file`)
	}
	return nil
}
