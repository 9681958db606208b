package cli_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// commandLine splits a line in which MODEL stands for a path.
func commandLine(line, model string) (args []string) {
	for word := range strings.FieldsSeq(line) {
		args = append(args, strings.ReplaceAll(word, "MODEL", model))
	}
	return args
}

func TestLlamaServersFlagsWorkOrGetANote(t *testing.T) {
	model := tinyModel(t)
	plan := func(flags string) outcome {
		return succeed(t, "", commandLine("serve "+flags+" MODEL --dry-run", model)...)
	}
	for _, flags := range []string{
		"--slots", "--no-slots", "--cache-reuse 256", "--threads-http 4", "--keep -1", "--kv-unified", "-no-kvu", "--cache-ram 0",
		"--swa-full", "--no-mmproj", "-fa 1", "--log-colors", "--log-colors off", "--spec-replace a b", "--rope-scale 1.0",
		"--dynatemp-range 0", "--no-agent",
	} {
		assert.Regexp(t, "^ref: "+strings.Fields(flags)[0]+" has no effect: .*\n$", plan(flags).stderr)
	}
	assert.Empty(t, plan("--no-webui --reasoning-format deepseek --timeout 600 --log-disable -v --reasoning-budget -1").stderr)
	assert.Equal(t, plan("-c 64"), plan("-np 2 -np -1 --ctx_size 64"))
	assert.Equal(t, succeed(t, "", "devices"), succeed(t, "", "serve", "--list-devices"))
}

func TestAFlagThatCannotBeHonouredIsRefused(t *testing.T) {
	model := tinyModel(t)
	for flags, cure := range map[string]string{
		"--lora a.gguf": "merge", "--lora-scaled a.gguf 0.5": "merge", "--lora-scaled a.gguf:0.5": "merge",
		"--control-vector-layer-range 1 2": "leave it out", "--grammar-file a.gbnf": "--json-schema", "--rope-scale 2": "config.json",
		"--ssl-key-file key.pem": "proxy", "--api-prefix /llm": "proxy", "--embeddings": "llama-server",
		"--chat-template chatml": "--chat-template-file", "--reasoning-budget 100": "-1", "--reasoning-format deepseek-legacy": "none",
	} {
		message := fail(t, "", commandLine("serve "+flags+" -m MODEL --dry-run", model)...)
		assert.Regexp(t, "^ref: "+strings.Fields(flags)[0]+" is refused: .*; .*"+cure, message)
	}
}

func TestHubFileNamesTheFileOfARepository(t *testing.T) {
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	assert.Equal(t, fail(t, "", "serve", "--dry-run", "--offline", "-m", "org/repo:a.gguf"),
		fail(t, "", "serve", "--dry-run", "--offline", "-hff", "a.gguf", "-hfr", "org/repo:Q8_0"))
	assert.Contains(t, fail(t, "", "serve", "--dry-run", "--offline", "-hff", "a.gguf"), "-hf ORG/REPO")
}

func TestTheLogsFlags(t *testing.T) {
	model, file := tinyModel(t), writeFile(t, "log", "earlier\n")
	logOf := func(flags ...string) string {
		s := serve(t, append(flags, model)...)
		require.Equal(t, http.StatusOK, s.status(chatRoute, greeting))
		require.Equal(t, http.StatusOK, s.status("/v1/models", ""))
		return s.stop()
	}
	log := logOf("--log-file", file)
	assert.Contains(t, log, `"INFO"`)
	assert.NotContains(t, log, `"DEBUG"`)
	kept, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "earlier\n"+log, string(kept))
	assert.Contains(t, logOf("-v"), `"DEBUG"`)
	assert.Empty(t, logOf("--log-disable"))
	assert.Empty(t, logOf("-lv", "1"))
}

func TestThePageAndOriginFlags(t *testing.T) {
	model := tinyModel(t)
	s := serve(t, model, "--no-webui", "--cors-origins", "http://a.test,http://b.test")
	assert.Equal(t, http.StatusNotFound, s.status("/", ""))
	assert.Equal(t, http.StatusOK, s.status(chatRoute, greeting, "Origin", "http://b.test"))
	assert.Equal(t, http.StatusForbidden, s.status(chatRoute, greeting, "Origin", "http://c.test"))
	s.stop()
	s = serve(t, model, "--no-webui", "--webui")
	assert.Equal(t, http.StatusOK, s.status("/", ""))
	s.stop()
}

func TestReasoningFormatNoneLeavesTheReasoningInTheContent(t *testing.T) {
	model := tinyModel(t)
	template := writeFile(t, "template", "{% for m in messages %}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"+
		"{{ m.content }}\n{% endfor %}{% if add_generation_prompt %}<think>{% endif %}")
	for format, want := range map[string]string{"deepseek": `"reasoning_content":"aaaa"`, "none": `"content":"[^"]*think[^"]*aaaa"`} {
		s := serve(t, model, "--chat-template-file", template, "--reasoning-format", format, "-l", "97+99")
		_, body := s.ask(chatRoute, greeting)
		assert.Regexp(t, want, body)
		s.stop()
	}
}

func TestReasoningFlagsReachTheTemplate(t *testing.T) {
	model := tinyModel(t)
	template := writeFile(t, "template", "{% set text %}{{ messages[0].content }} {{ enable_thinking }},{{ reasoning_effort }},{{ own }}.{% endset %}"+
		"{{ raise_exception(text) if messages[0].content == 'hi' else text }}") // the refusal shows the prompt
	for flags, want := range map[string]string{
		"--reasoning on": "hi True,,", "-rea off --reasoning-budget -1": "hi False,,", "-rea off -rea auto": "hi ,,",
		`--reasoning-budget 0 --reasoning-effort high --chat-template-kwargs {"own":1}`: "hi False,high,1",
		`--chat-template-kwargs {"enable_thinking":true} -rea off`:                      "hi False,,",
		`-rea off --chat-template-kwargs {"enable_thinking":true}`:                      "hi True,,",
	} {
		s := serve(t, append(strings.Fields(flags), model, "--chat-template-file", template)...)
		_, body := s.ask(chatRoute, greeting)
		assert.Contains(t, body, want+".", flags)
		assert.NotContains(t, s.notes, "no effect")
		s.stop()
	}

	s := serve(t, model, "-rea", "off", "--reasoning-effort", "low")
	assert.Regexp(t, "--reasoning has no effect.*\n.*--reasoning-effort has no effect", s.notes)
	s.stop()
	strict := writeFile(t, "strict", "{% if own %}{{ raise_exception('no own') }}{% endif %}{{ messages[0].content }}")
	assert.Regexp(t, "--chat-template-kwargs.*no own",
		fail(t, "", "serve", model, "--port", "0", "--chat-template-file", strict, "--chat-template-kwargs", `{"own":1}`))
}
