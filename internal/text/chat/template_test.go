package chat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

const plainSource, toolsSource = "plain{{ messages | length }}", "tools{{ tools | length }}"

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func checkBothTemplates(t *testing.T, template *Template) {
	for tools, want := range map[string]string{"": "plain1", "[]": "plain1", "[1, 2]": "tools2"} {
		request := ask("Hi")
		request.Tools = []byte(tools)
		text, err := template.render(request, "", "")
		require.NoError(t, err)
		assert.Equal(t, want, text.String())
	}
}

func TestPlacesOfATemplate(t *testing.T) {
	for _, files := range []map[string]string{
		{"tokenizer_config.json": `{"chat_template": [{"name": "tool_use", "template": "` + toolsSource +
			`"}, {"name": "default", "template": "` + plainSource + `"}]}`},
		{"chat_template.json": `{"chat_template": {"default": "` + plainSource + `", "tool_use": "` + toolsSource + `"}}`},
		{
			"tokenizer_config.json":                    `{"chat_template": "old {{ messages }}"}`,
			"chat_template.jinja":                      "\uFEFF" + plainSource + "\r\n",
			"additional_chat_templates/tool_use.jinja": toolsSource,
		},
	} {
		template, err := FromFolder(folder(t, files))
		require.NoError(t, err)
		checkBothTemplates(t, template)
	}
	template, err := FromGGUF(&gguf.File{Metadata: gguf.Metadata{
		"tokenizer.chat_template": plainSource, "tokenizer.chat_template.tool_use": toolsSource,
	}})
	require.NoError(t, err)
	checkBothTemplates(t, template)
}

func TestAModelMayHaveNoTemplate(t *testing.T) {
	for _, files := range []map[string]string{nil, {"tokenizer_config.json": `{"chat_template": null}`}} {
		template, err := FromFolder(folder(t, files))
		require.NoError(t, err)
		assert.Nil(t, template)
	}
	template, err := FromGGUF(&gguf.File{})
	require.NoError(t, err)
	assert.Nil(t, template)
}

func TestBlankLinesAfterAUsersTemplate(t *testing.T) {
	dir := folder(t, map[string]string{"t.jinja": "{% for m in messages %}{{ m.content }}{% endfor %} \r\n\r\n\r\n"})
	template, err := ReadFile(filepath.Join(dir, "t.jinja"))
	require.NoError(t, err)
	text, err := template.render(ask("Hi"), "", "")
	require.NoError(t, err)
	assert.Equal(t, "Hi", text.String())
}

func TestBadTemplateFilesAreNamed(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"t.jinja", "", "is empty"},
		{"t.jinja", "<!doctype html>", "is an HTML page"},
		{"t.jinja", "\n{% for m in messages %}", "line 2: {% endfor %} is missing"},
		{"t.jinja", "Hello", `never reads "messages"`},
		{"t.json", `{}`, `has no "chat_template"`},
		{"t.json", `{"chat_template": 5}`, "must be a string"},
		{"t.json", `{"chat_template": {"rag": "x"}}`, `is named "default"`},
	} {
		_, err := ReadFile(filepath.Join(folder(t, map[string]string{c.name: c.content}), c.name))
		assert.ErrorContains(t, err, c.name)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestFormats(t *testing.T) {
	for path, want := range map[string]Format{
		"chatml.jinja":            {Reasoning: ThinkTags, Calls: QwenCalls},
		"testdata/instruct.jinja": {Reasoning: ThinkTags, Calls: Llama3Calls},
	} {
		template, err := ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want, template.Format())
	}
	for source, want := range map[string]Format{
		"[THINK]...[/THINK]":                       {Reasoning: MistralThink, Calls: QwenCalls},
		"<|think|><|channel>thought<channel|>":     {Reasoning: GemmaThought, Calls: QwenCalls},
		"</think><|tool_list_start|>":              {Reasoning: ThinkTags, Calls: lfm2Calls},
		"respond with <|tool_call|> and then JSON": {Calls: graniteCalls},
	} {
		assert.Equal(t, want, mentionedFormat(source))
	}
}
