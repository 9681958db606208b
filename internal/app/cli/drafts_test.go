package cli_test

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// emptyCache gives a test a cache of its own, and returns what reads the files of its drafts.
func emptyCache(t *testing.T) (files func() map[string]string) {
	root := t.TempDir()
	t.Setenv("LOCKSTEP_CACHE", root)
	return func() map[string]string {
		paths, err := filepath.Glob(filepath.Join(root, "drafts", "*"))
		require.NoError(t, err)
		files := map[string]string{}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			files[path] = string(data)
		}
		return files
	}
}

func TestTheDraftCache(t *testing.T) {
	model, files := tinyModel(t), emptyCache(t)
	// accepted runs with a fixed draft, so that only the table decides how much that is.
	accepted := func(args ...string) int {
		var r struct{ Stats struct{ Accepted int } }
		o := succeed(t, "hi", append([]string{"-m", model, "-t", "1", "-n", "24", "-s", "1", "--ignore-eos", "--json",
			"--spec-type", "recycle", "--draft-fixed"}, args...)...)
		require.NoError(t, json.Unmarshal([]byte(o.stdout), &r))
		return r.Stats.Accepted
	}
	cold, want := accepted(), generate(t, model, "hi", "-n", "24", "--ignore-eos", "--no-draft-cache")
	generate(t, model, "hi", "--spec-type", "none")
	succeed(t, "", "bench", model, "-t", "1", "-n", "3", "--only", "auto", "--warm", "--prompts", writeFile(t, "prompts", `{"turns": ["hi"]}`))
	require.Empty(t, files())

	teach := func() { require.Equal(t, want, generate(t, model, "hi", "-n", "24", "--ignore-eos")) }
	teach()
	kept := files()
	require.Len(t, kept, 2)
	assert.Greater(t, accepted(), cold)
	assert.Equal(t, cold, accepted("--no-draft-cache"))
	generate(t, model, "other", "--no-draft-cache")
	assert.Equal(t, kept, files())

	for path, content := range kept {
		for _, name := range []string{path, filepath.Dir(path)} {
			info, err := os.Stat(name)
			require.NoError(t, err)
			assert.True(t, info.Mode().Perm()&0o077 == 0 || runtime.GOOS == "windows", name)
		}
		require.NoError(t, os.WriteFile(path, []byte(content[:len(content)-1]+"?"), 0o600))
	}
	assert.Equal(t, cold, accepted())
	teach()
	assert.Greater(t, accepted(), cold)
	generate(t, model, "hi", "-t", "2", "--ignore-eos")
	assert.Len(t, files(), 3, "other threads have other timings, and the same table")

	t.Setenv("LOCKSTEP_CACHE", writeFile(t, "no folder", ""))
	teach()
}

func TestPrediction(t *testing.T) {
	model := tinyModel(t)
	// The bias leaves the model nothing but line feeds.
	lines := []string{"-m", model, "-p", "hi", "-t", "1", "-n", "17", "-l", "10+1000", "--no-draft-cache"}
	file := writeFile(t, "expected.txt", "\uFEFF"+strings.Repeat("\r\n", 30))
	assert.Contains(t, succeed(t, "", append(lines, "--prediction", file)...).stderr, "16.00 a pass; accepted prediction 15/15")

	for note, args := range map[string][]string{
		"--prediction has no effect: the settings for speculation": {"--prediction", file, "--spec-type", "none"},
		"--prediction has no effect: it is empty":                  {"--prediction", writeFile(t, "empty", "\n")},
		"--spec-type prediction has no effect without":             {"--spec-type", "prediction"},
	} {
		assert.Contains(t, succeed(t, "", append(lines, args...)...).stderr, note)
	}
	for problem, path := range map[string]string{
		"no such file": "missing.txt", "is a folder": t.TempDir(), "not UTF-8": writeFile(t, "latin", "caf\xe9"),
		"limit of 1 MiB": writeFile(t, "large", strings.Repeat("a", 1<<20+1)),
	} {
		assert.Regexp(t, "--prediction .*"+problem, fail(t, "", append(lines, "--prediction", path)...))
	}
}

func TestServeTakesKeysFromAFileAndKeepsNothingOnDisk(t *testing.T) {
	model, files := tinyModel(t), emptyCache(t)
	assert.Contains(t, fail(t, "", "serve", model, "--api-key-file", writeFile(t, "none", "# nobody\n\n")), "no key")

	p := launch(t, "serve", model, "--port", "0", "-t", "1", "--api-key-file", writeFile(t, "keys", "\uFEFFone\r\n# old\r\n\r\n two,2 \r\n"))
	line, err := bufio.NewReader(p.stderr).ReadString('\n')
	require.NoError(t, err)
	go discard(p.stderr)
	for key, status := range map[string]int{"one": 200, "two,2": 200, "two": 401, "# old": 401, "": 401} {
		request, err := http.NewRequest(http.MethodPost, regexp.MustCompile(`http://\S+`).FindString(line)+"/v1/completions",
			strings.NewReader(`{"prompt": "hi", "max_tokens": 8, "ignore_eos": true}`))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, status, response.StatusCode, key)
	}
	p.signals <- syscall.SIGTERM
	assert.Zero(t, <-p.status)
	assert.Empty(t, files())
}
