package cli_test

import (
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// converted writes a tiny model with some keys changed, or with nil left out.
func converted(t *testing.T, changes gguf.Metadata, edits ...func([]tensor.Tensor)) string {
	m := synth.New(synth.Tiny("llama"), synth.Options{Seed: 1})
	metadata, tensors := synth.Metadata(m), synth.Tensors(m)
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	for _, edit := range edits {
		edit(tensors)
	}
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "m.gguf"), metadata, tensors, 1)
	require.NoError(t, err)
	return paths[0]
}

func contentOf(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestModelDefaultsAreTakenOnlyWhenAskedFor(t *testing.T) {
	plain := converted(t, nil)
	advising := converted(t, gguf.Metadata{"general.sampling.temp": float32(1.6), "general.sampling.top_k": int32(3), "general.sampling.top_p": float32(7)})
	reply := func(model string, args ...string) []int32 { return generate(t, model, "Hi", args...).Tokens }
	require.Equal(t, reply(plain), reply(advising))
	require.Equal(t, reply(plain, "--temp", "1.6", "--top-k", "3"), reply(advising, "--model-defaults"))
	require.Equal(t, reply(plain, "--temp", "1.6"), reply(advising, "--top-k", "40", "--model-defaults"))
	require.NotEqual(t, reply(plain), reply(advising, "--model-defaults"))

	said := func(args ...string) string { return succeed(t, "Hi", append(args, "-n", "1", "-t", "1")...).stderr }
	require.Contains(t, said("-m", advising), "recommends other sampling (--temp 1.6 --top-k 3), which --model-defaults takes")
	require.Contains(t, said("-m", advising, "--model-defaults"), "--top-p cannot be 7")
	require.NotContains(t, said("-m", advising, "--temp", "0", "--top-k", "3"), "recommend")
	require.NotContains(t, said("-m", plain), "recommend")
	require.Contains(t, said("-m", plain, "--model-defaults"), "--model-defaults has no effect")
}

func TestARequestWinsOverTheModelsDefaults(t *testing.T) {
	s := serve(t, "-m", converted(t, gguf.Metadata{"general.sampling.top_k": int32(1)}), "--model-defaults", "--temp", "9", "-n", "12")
	defer s.stop()
	text := func(fields string) string {
		var reply struct{ Choices []struct{ Text string } }
		_, body := s.ask("/v1/completions", `{"prompt": "hi", `+fields+`}`)
		require.NoError(t, json.Unmarshal([]byte(body), &reply))
		return reply.Choices[0].Text
	}
	require.Equal(t, text(`"seed": 1`), text(`"seed": 2`))
	require.NotEqual(t, text(`"seed": 1`), text(`"seed": 1, "top_k": 40`))
}

func TestWhatIsAssumedOfAFileIsSaid(t *testing.T) {
	model := converted(t, gguf.Metadata{"tokenizer.chat_template": nil, "tokenizer.ggml.pre": nil})
	said := succeed(t, "Hi", "-m", model, "-n", "1", "-t", "1").stderr
	require.Contains(t, said, "no chat template, so the prompt is continued as raw text")
	require.Contains(t, said, `"gpt-2" is assumed`)
	require.NotContains(t, succeed(t, "Hi", "-m", model, "-n", "1", "-t", "1", "--raw").stderr, "template")
}

func TestAFileInPartsIsToBeJoined(t *testing.T) {
	whole := contentOf(t, converted(t, nil))
	first := writeFile(t, "m.gguf.part1of2", whole[:len(whole)/2])
	path := strings.TrimSuffix(first, ".part1of2")
	require.NoError(t, os.WriteFile(path+".part2of2", []byte(whole[len(whole)/2:]), 0o600))
	for _, name := range []string{first, path + ".part2of2", path, filepath.Dir(path)} {
		require.Regexp(t, `join the parts.*part1of2.*part2of2`, fail(t, "Hi", "-m", name))
	}
}

func TestAPromptAndAFileAreJoined(t *testing.T) {
	model := tinyModel(t)
	want := generate(t, model, "", "-p", "Sum up:\n\nsome text").PromptTokens
	require.Equal(t, want, generate(t, model, "some text\n", "-p", "Sum up:", "-f", "-").PromptTokens)
	require.Equal(t, want, generate(t, model, "", "-f", writeFile(t, "text", "some text"), "-p", "Sum up:").PromptTokens)

	stdin, writer, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	_, err = io.WriteString(writer, "some text")
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	var stderr strings.Builder
	require.Zero(t, program.Run(t.Context(), []string{"-m", model, "-n", "1", "-p", "Sum up:"}, cli.Console{Stdin: stdin, Stdout: io.Discard, Stderr: &stderr}))
	require.Contains(t, stderr.String(), "stdin is not read; to add its text to the prompt, give -f -")
	require.Equal(t, "some text", readAll(t, stdin))
}

func TestWhatWillNotLoadIsNotDownloaded(t *testing.T) {
	target, padding := tinyModel(t), strings.Repeat("x", 1<<20)
	unreadable := func(tensors []tensor.Tensor) { tensors[0].Type = "IQ1_S" }
	for want, path := range map[string]string{
		`architecture "mamba"`: converted(t, gguf.Metadata{"general.architecture": "mamba"}),
		`scaling "dynamic"`:    converted(t, gguf.Metadata{"llama.rope.scaling.type": "dynamic"}),
		`"moonspeak"`:          converted(t, gguf.Metadata{"tokenizer.ggml.pre": "moonspeak"}),
		"IQ1_S":                converted(t, nil, unreadable),
	} {
		m := hubtest.New(t, "org/repo", map[string]string{"m.gguf": contentOf(t, path) + padding})
		for _, args := range [][]string{{"-m", "org/repo"}, {"pull", "org/repo"}, {"-m", target, "-md", "org/repo"}} {
			require.Contains(t, fail(t, "Hi", args...), want)
			require.Equal(t, []string{"m.gguf bytes=0-131071"}, m.Downloads())
			require.NoDirExists(t, m.Cache)
		}
	}
	m := hubtest.New(t, "org/repo", map[string]string{"config.json": `{"model_type": "mamba"}`, "tokenizer.json": "{}", "pytorch_model.bin": padding})
	for _, command := range []string{"run", "pull"} {
		require.Contains(t, fail(t, "Hi", command, "org/repo"), `org/repo: config.json: architecture "mamba"`)
		require.Equal(t, []string{"config.json", "tokenizer.json"}, m.Downloads())
		require.NoDirExists(t, m.Cache)
	}
}

func TestTheCacheIsManaged(t *testing.T) {
	m := hubtest.New(t, "org/repo", map[string]string{"m-F32.gguf": contentOf(t, converted(t, nil))})
	require.Equal(t, "[]\n", succeed(t, "", "models", "--json").stdout)
	for _, command := range []string{"pull", "rm"} {
		require.Contains(t, fail(t, "", command), "needs a model's name")
	}
	path := strings.TrimSpace(succeed(t, "", "pull", "org/repo").stdout)
	require.Equal(t, m.Files["m-F32.gguf"], contentOf(t, path))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "m-BAD.gguf"), []byte("GGUF"), 0o600))

	require.Regexp(t, `org/repo:m-BAD.gguf .* no: the header ends early.*\norg/repo:F32 +\w{7} .*iB +yes\n$`, succeed(t, "", "models").stdout)
	var rows []struct {
		Revision string
		Size     int
		Loads    bool
	}
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "", "models", "--json").stdout), &rows))
	require.Equal(t, []any{false, true, len(m.Files["m-F32.gguf"]), hubtest.Commit(m.Files)}, []any{rows[0].Loads, rows[1].Loads, rows[1].Size, rows[1].Revision})

	require.Regexp(t, `^removed org/repo:F32; freed [\d.]+ .iB\n$`, succeed(t, "", "rm", "org/repo:F32").stdout)
	require.NoFileExists(t, path)
	require.Contains(t, fail(t, "", "rm", "org/repo:F32"), "not in the cache")
}
