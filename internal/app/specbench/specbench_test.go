package specbench

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
)

func TestCommand(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tiny.gguf")
	_, err := synth.WriteGGUF(path, synth.New(synth.Tiny("llama"), synth.Options{}), 1)
	require.NoError(t, err)
	config := runner.Config{Model: path, Draft: path, Context: 300}
	config.Device.Threads = 1

	options := Options{Sampling: sample.Defaults(), MaxTokens: 8, PerTask: 1, Sweep: []int{3}, JSON: true}
	options.Sampling.IgnoreEOS = true
	var out, progress bytes.Buffer
	require.NoError(t, Command(t.Context(), config, options, &out, &progress))
	require.Contains(t, progress.String(), "skipping line 1: the prompt is too long")
	var got report
	require.NoError(t, json.Unmarshal(out.Bytes(), &got))
	require.Len(t, got.Tasks, got.All.Prompts)
	require.Len(t, got.All.Settings, 7)
	require.InDelta(t, 1, got.All.Settings[0].TokensPerPass, 1e-9)
	require.InDelta(t, 3.5, got.All.Settings[6].TokensPerPass, 1e-9)

	out.Reset()
	options.JSON, options.Only, options.Sweep = false, []string{"auto"}, nil
	require.NoError(t, Command(t.Context(), config, options, &out, io.Discard))
	require.Regexp(t, `task +prompts +plain +auto\n`, out.String())

	options.Only = []string{"magic"}
	require.ErrorContains(t, Command(t.Context(), config, options, &out, io.Discard), `no setting "magic"`)
}

func TestSpeedupsAreGeometricMeans(t *testing.T) {
	took := func(seconds time.Duration) engine.Stats {
		return engine.Stats{Tokens: 9, DecodeTime: seconds * time.Second}
	}
	s := summarize("qa", make([]setting, 2), []run{{"qa", []engine.Stats{took(8), took(1)}}, {"qa", []engine.Stats{took(2), took(4)}}})
	require.InDelta(t, 2, s.Settings[1].Speedup, 1e-9)
}

func TestABadLineIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "prompts.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(`{"turns": ["a"]}`+"\r\n\r\n"+`{"turns": []}`), 0o600))
	_, err := readPrompts(path, 0)
	require.ErrorContains(t, err, "prompts.jsonl, line 3")
}

func TestOnlyAWarmRunRemembersEarlierPrompts(t *testing.T) {
	folder := t.TempDir()
	config := runner.Config{Model: filepath.Join(folder, "tiny.gguf")}
	config.Device.Threads = 1
	_, err := synth.WriteGGUF(config.Model, synth.New(synth.Tiny("llama"), synth.Options{}), 1)
	require.NoError(t, err)
	options := Options{File: filepath.Join(folder, "prompts"), Sampling: sample.Defaults(), MaxTokens: 20, Only: []string{"auto", "auto"}, JSON: true}
	options.Sampling.IgnoreEOS = true
	require.NoError(t, os.WriteFile(options.File, []byte(`{"category": "new", "turns": ["a"]}`+"\n"+`{"category": "again", "turns": ["a"]}`), 0o600))

	for _, options.Warm = range []bool{false, true} {
		var out bytes.Buffer
		var got report
		require.NoError(t, Command(t.Context(), config, options, &out, io.Discard))
		require.NoError(t, json.Unmarshal(out.Bytes(), &got))
		require.Equal(t, options.Warm, got.Warm)
		for _, task := range got.Tasks {
			for _, f := range task.Settings[1:] {
				require.Equal(t, options.Warm && task.Task == "again", f.TokensPerPass > 8, task.Task)
			}
		}
	}
}
