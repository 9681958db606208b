package cli_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/environment"
)

var program = cli.Program{Name: "ref", Open: device.OpenCPU}

// TestMain keeps the tests out of the user's cache and variables.
func TestMain(m *testing.M) {
	environment.Clear()
	cache, err := os.MkdirTemp("", "lockstep")
	if err = errors.Join(err, os.Setenv("LOCKSTEP_CACHE", cache)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	m.Run()
}

// tinyModel writes a random model, and keeps the test away from the hub.
func tinyModel(t *testing.T) string {
	t.Setenv("HF_HUB_OFFLINE", "1")
	shape := synth.Tiny("llama")
	shape.Layers = 1
	m := synth.New(shape, synth.Options{Seed: 1, Formats: synth.Uniform(quant.Q8_0)})
	paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "tiny.gguf"), m, 1)
	require.NoError(t, err)
	return paths[0]
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

type outcome struct {
	status         int
	stdout, stderr string
}

func execute(t *testing.T, stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	status := program.Run(t.Context(), args, cli.Console{Stdin: strings.NewReader(stdin), Stdout: &stdout, Stderr: &stderr})
	return outcome{status, stdout.String(), stderr.String()}
}

func succeed(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	o := execute(t, stdin, args...)
	require.Zero(t, o.status, "%q: %s", args, o.stderr)
	return o
}

// fail returns the one line with which a command line fails.
func fail(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	o := execute(t, stdin, args...)
	require.NotZero(t, o.status, "%q", args)
	require.Empty(t, o.stdout)
	require.Equal(t, 1, strings.Count(o.stderr, "\n"), o.stderr)
	return o.stderr
}

// report is what --json prints, less the statistics, which vary.
type report struct {
	PromptTokens []int32 `json:"prompt_tokens"`
	Tokens       []int32
	Text         string
	FinishReason string `json:"finish_reason"`
	Seed         uint64
	Logprobs     []float64
	Digest       string `json:"logits_sha256"`
}

// generate runs a short reply with a fixed seed. The arguments may override both.
func generate(t *testing.T, model, stdin string, args ...string) (r report) {
	t.Helper()
	o := succeed(t, stdin, append([]string{"-m", model, "-t", "1", "-n", "12", "-s", "1", "--json", "--digest"}, args...)...)
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &r))
	return r
}

// process is a command that is still running. It waits at each write until the test reads it.
type process struct {
	stdin          io.WriteCloser
	stdout, stderr io.ReadCloser
	signals        chan os.Signal
	status         chan int
}

func launch(t *testing.T, args ...string) *process {
	p := &process{signals: make(chan os.Signal), status: make(chan int, 1)}
	var stdin io.Reader
	var stdout, stderr *io.PipeWriter
	stdin, p.stdin = io.Pipe()
	p.stdout, stdout = io.Pipe()
	p.stderr, stderr = io.Pipe()
	go func() {
		p.status <- program.Run(t.Context(), args, cli.Console{Stdin: stdin, Stdout: stdout, Stderr: stderr, Signals: p.signals})
		stdout.Close()
		stderr.Close()
	}()
	return p
}

func discard(source io.Reader) { _, _ = io.Copy(io.Discard, source) }

func awaitByte(t *testing.T, source io.Reader) {
	_, err := source.Read(make([]byte, 1))
	require.NoError(t, err)
}

func readAll(t *testing.T, source io.Reader) string {
	data, err := io.ReadAll(source)
	require.NoError(t, err)
	return string(data)
}
