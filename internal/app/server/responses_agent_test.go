package server_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// codexSettings are those of docs/server.md.
const codexSettings = `model = "lockstep"
model_provider = "lockstep"
model_context_window = 65536
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.apps = false
features.plugins = false
features.view_image = false

[model_providers.lockstep]
name = "Lockstep"
base_url = "%s/v1"
wire_api = "responses"
stream_idle_timeout_ms = 3600000
`

func TestCodexRunsATool(t *testing.T) {
	program := os.Getenv("LOCKSTEP_TEST_CODEX")
	if program == "" {
		t.Skip("set LOCKSTEP_TEST_CODEX to the path of OpenAI's Codex CLI")
	}
	t.Run("shell", func(t *testing.T) {
		runCodex(t, program, `{"name": "exec_command", "arguments": {"cmd": "expr 1234 + 4321 | tee sum.txt"}}`, "5555")
	})
	t.Run("custom", func(t *testing.T) { // Codex offers this tool only to the models that it knows
		const patch = `*** Begin Patch\n*** Add File: sum.txt\n+5555\n*** End Patch\n`
		runCodex(t, program, `{"name": "apply_patch", "arguments": {"input": "`+patch+`"}}`, "A sum.txt", "--model", "gpt-5.5")
	})
}

func runCodex(t *testing.T, program, call, result string, flags ...string) {
	model := new(wiretap)
	r := newRig(t, alone, func(s *setup) { s.context, model.inner, s.runner.Open = 65536, s.runner.Open, model.open })
	model.spell = r.runner.Tokenizer.Piece
	replies := []string{"<think>\nA tool will do.\n</think>\n\n<tool_call>\n" + call + "\n</tool_call>", "The sum is in the file."}
	var requests atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == responsesPath {
			r.say(replies[min(int(requests.Add(1)), len(replies))-1])
		}
		r.server.ServeHTTP(w, request)
	}))
	defer front.Close()

	home, work := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "config.toml"), fmt.Appendf(nil, codexSettings, front.URL), 0o600))
	codex := exec.CommandContext(t.Context(), program,
		"exec", "--strict-config", "--skip-git-repo-check", "--sandbox", "workspace-write", "Write the sum to a file.")
	codex.Args = append(codex.Args, flags...)
	var progress strings.Builder
	codex.Dir, codex.Env, codex.Stderr = work, []string{"HOME=" + home, "CODEX_HOME=" + home, "PATH=" + os.Getenv("PATH")}, &progress
	answer, err := codex.Output()
	t.Log(progress.String(), r.log.String())
	require.NoError(t, err)

	assert.Equal(t, replies[1]+"\n", string(answer))
	assert.EqualValues(t, 2, requests.Load())
	sum, err := os.ReadFile(filepath.Join(work, "sum.txt"))
	require.NoError(t, err)
	assert.Equal(t, "5555\n", string(sum))
	read := model.read.String()
	assert.Regexp(t, `(?s)<\|im_start\|>tool\n.*`+result+`\s*<\|im_end\|>`, read[max(len(read)-2000, 0):])
}

// wiretap records the text that a model is given.
type wiretap struct {
	ref.Backend
	ref.Machine

	inner func(device.Settings) (ref.Backend, error)
	spell func(int32) []byte
	read  lockedBuffer
}

func (w *wiretap) open(settings device.Settings) (_ ref.Backend, err error) {
	w.Backend, err = w.inner(settings)
	return struct{ ref.Backend }{w}, err // the wrapper hides the machine's Close
}

func (w *wiretap) Load(ctx context.Context, workload ref.Workload) (_ ref.Machine, err error) {
	w.Machine, err = w.Backend.Load(ctx, workload)
	return w, err
}

func (w *wiretap) Run(program *ref.Program, batch *ref.Batch) ([]ref.Values, error) {
	for _, row := range batch.Rows {
		if w.spell != nil {
			_, _ = w.read.Write(w.spell(row.Token))
		}
	}
	return w.Machine.Run(program, batch)
}
