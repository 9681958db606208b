package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

func TestTextGoesToStdoutAndOneLineToStderr(t *testing.T) {
	model := tinyModel(t)
	o := succeed(t, "", "-m", model, "-p", "hello", "-n", "12", "-s", "1")
	assert.Equal(t, strings.TrimSuffix(generate(t, model, "", "-p", "hello").Text, "\n")+"\n", o.stdout)
	assert.Regexp(t, `^cpu:.*/s.* a pass; .*; seed 1\n$`, o.stderr)
}

func TestJSON(t *testing.T) {
	model := tinyModel(t)
	o := succeed(t, "", "-m", model, "-md", model, "--draft", "3", "--draft-fixed",
		"--prompt-ids", "1,2,3", "-n", "9", "--ignore-eos", "--json", "--logprobs", "--digest")
	var got struct {
		report
		Stats map[string]any
	}
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &got))
	assert.Equal(t, []int32{1, 2, 3}, got.PromptTokens)
	assert.Len(t, got.Tokens, 9)
	assert.Equal(t, "length", got.FinishReason)
	require.Len(t, got.Logprobs, 9)
	assert.Negative(t, got.Logprobs[8])
	assert.Regexp(t, `^[0-9a-f]{64}$`, got.Digest)
	assert.Subset(t, got.Stats, map[string]any{"target_passes": 2.0, "drafted": 6.0, "accepted": 6.0})
	for _, name := range []string{"device", "prompt_tokens_per_second", "tokens_per_second"} {
		assert.NotEmpty(t, got.Stats[name], name)
	}

	again := generate(t, model, "", "--prompt-ids", "[1, 2, 3]", "-n", "9", "--ignore-eos", "--logprobs",
		"--spec-type", "none", "-s", fmt.Sprint(got.Seed))
	assert.Equal(t, got.report, again, "the reported seed repeats the reply")

	bare := succeed(t, "", "-m", model, "-p", "a", "-n", "0", "--json").stdout
	assert.Contains(t, bare, `"tokens":[]`)
	assert.NotContains(t, bare, "logprobs")
	assert.NotContains(t, bare, "logits_sha256")
}

func TestColorMarksDraftedTokens(t *testing.T) {
	model := tinyModel(t)
	args := []string{"-m", model, "-md", model, "--draft-fixed", "-p", "hello", "-n", "12", "-s", "1"}
	coloured := succeed(t, "", append(args, "--color")...).stdout
	assert.Contains(t, coloured, "\x1b[36m")
	assert.Equal(t, succeed(t, "", args...).stdout, regexp.MustCompile(`\x1b\[\d+m`).ReplaceAllString(coloured, ""))
}

func inUTF16(text string) string {
	data := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestPromptFiles(t *testing.T) {
	model := tinyModel(t)
	const clean = "Café 😀\nsecond line"
	want := generate(t, model, "", "-p", clean)
	for name, content := range map[string]string{
		"clean": clean, "final newline": clean + "\n", "BOM": "\uFEFF" + clean, "UTF-16": inUTF16(clean),
		"CRLF": strings.ReplaceAll(clean+"\n", "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, want, generate(t, model, "", "-f", writeFile(t, "prompt.txt", content)))
			assert.Equal(t, want, generate(t, model, content))
		})
	}
	for name, c := range map[string]struct{ content, cause string }{
		"empty":                   {"", "empty"},
		"only a BOM":              {"\uFEFF", "empty"},
		"not UTF-8":               {"caf\xe9 au lait", "not UTF-8"},
		"longer than the context": {strings.Repeat("1", 100), "context of 64"},
		"far longer":              {strings.Repeat("1", 1<<20), "prompt is too long"},
		"beyond the limit":        {strings.Repeat("1", 16<<20+1), "16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, "prompt.txt", c.content)
			message := fail(t, "", "-m", model, "-c", "64", "-f", path)
			assert.Contains(t, message, path)
			assert.Contains(t, message, c.cause)
			assert.Regexp(t, "stdin.*"+c.cause, fail(t, c.content, "-m", model, "-c", "64"))
		})
	}
}

func TestTokenize(t *testing.T) {
	model := tinyModel(t)
	assert.Equal(t, "[49,13,10,50,10]\n", succeed(t, "1\r\n2\n", "tokenize", model).stdout, "the text is taken exactly")
	assert.Equal(t, "[]\n", succeed(t, "", "tokenize", "-m", model, "--no-bos", "-p", "").stdout)
	assert.Equal(t, "[258]\n", succeed(t, "", "-m", model, "tokenize", "-p", "<|im_end|>").stdout)
	assert.NotContains(t, succeed(t, "", "tokenize", model, "-p", "<|im_end|>", "--no-parse-special").stdout, "258")

	ids := succeed(t, "", "tokenize", model, "-p", "some text").stdout
	assert.Equal(t, generate(t, model, "", "--raw", "-p", "some text"), generate(t, model, "", "--prompt-ids", ids))
}

func TestTemplatesAndSystemMessages(t *testing.T) {
	model := tinyModel(t)
	template := writeFile(t, "chat.jinja", "\uFEFF{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}{{ mood }}")
	want := generate(t, model, "", "-no-cnv", "-p", "system=a\tb;user=hi;glad").PromptTokens
	common := []string{"-p", "hi", "--chat-template-file", template, "--chat-template-kwargs", `{"mood": "glad"}`}
	assert.Equal(t, want, generate(t, model, "", append(common, "-sys", `a\tb`, "-e")...).PromptTokens)
	assert.Equal(t, want, generate(t, model, "", append(common, "-sysf", writeFile(t, "system", "a\tb\r\n"))...).PromptTokens)
}

func TestJSONSchema(t *testing.T) {
	model := tinyModel(t)
	const schema = `{"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": false}`
	for _, args := range [][]string{
		{"--json-schema", schema},
		{"--json-schema", writeFile(t, "schema.json", inUTF16(schema))},
		{"-jf", writeFile(t, "schema.json", "\uFEFF"+schema+"\r\n")},
	} {
		assert.JSONEq(t, `{"a": 1}`, generate(t, model, "", append(args, "-p", "hi", "-n", "100")...).Text)
	}
	assert.Contains(t, fail(t, "", "-m", model, "-p", "hi", "-j", `{"$dynamicRef": "#a"}`), "$dynamicRef")
}

func TestCtrlCStopsCleanly(t *testing.T) {
	p := launch(t, "-m", tinyModel(t), "-p", "hi", "--ignore-eos")
	awaitByte(t, p.stdout)
	p.signals <- os.Interrupt
	go discard(p.stdout)
	assert.Regexp(t, `seed \d+.*\nref: interrupted\n$`, readAll(t, p.stderr))
	assert.Equal(t, 130, <-p.status)
}

func TestCtrlCWhileWaitingForStdin(t *testing.T) {
	p := launch(t, "-m", tinyModel(t))
	defer p.stdin.Close()
	p.signals <- os.Interrupt
	assert.Equal(t, "ref: interrupted\n", readAll(t, p.stderr))
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestAClosedPipeEndsQuietlyButAFullDiskDoesNot(t *testing.T) {
	args := []string{"-m", tinyModel(t), "-p", "hi", "--ignore-eos"}
	var stderr strings.Builder
	assert.Equal(t, 141, program.Run(t.Context(), args, cli.Console{Stdout: failingWriter{syscall.EPIPE}, Stderr: &stderr}))
	assert.Empty(t, stderr.String())
	assert.Equal(t, 1, program.Run(t.Context(), args, cli.Console{Stdout: failingWriter{syscall.ENOSPC}, Stderr: &stderr}))
	assert.Contains(t, stderr.String(), "cannot write the output")
}

func TestAPanicIsOneLine(t *testing.T) {
	faulty := cli.Program{Name: "ref", Open: func(device.Settings) (ref.Backend, error) { panic("planted") }}
	var stderr strings.Builder
	assert.Equal(t, 1, faulty.Run(t.Context(), []string{"-m", tinyModel(t), "-p", "hi"}, cli.Console{Stdout: io.Discard, Stderr: &stderr}))
	assert.Regexp(t, `^ref: internal error: planted;.*\n$`, stderr.String())
}

func TestABrokenTemplateInTheModelSparesARawPrompt(t *testing.T) {
	m := synth.New(synth.Tiny("llama"), synth.Options{})
	metadata := synth.Metadata(m)
	metadata["tokenizer.chat_template"] = "{{ messages"
	model := filepath.Join(t.TempDir(), "broken.gguf")
	_, err := gguf.WriteFile(model, metadata, synth.Tensors(m), 1)
	require.NoError(t, err)

	assert.Contains(t, fail(t, "", "-m", model, "-p", "hi"), "use --raw")
	assert.NotEmpty(t, generate(t, model, "", "-p", "hi", "--raw").Tokens)
	assert.NotEmpty(t, generate(t, model, "", "--prompt-ids", "1,2").Tokens)
}
