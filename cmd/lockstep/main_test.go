package main

import (
	"encoding/csv"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/need"
)

// These tests run the command lines with which other engines failed their users, as typed, on small models.

// words splits a command line as a shell would, and drops the program's name.
func words(t *testing.T, line string) []string {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma = ' '
	fields, err := reader.Read()
	require.NoError(t, err)
	return fields[1:]
}

func run(t *testing.T, line string) (stdout, stderr string) {
	var out, log strings.Builder
	status := program.Run(t.Context(), words(t, line), cli.Console{Stdout: &out, Stderr: &log})
	require.Zero(t, status, log.String())
	return out.String(), log.String()
}

type report struct {
	Text   string
	Digest string `json:"logits_sha256"`
	Stats  struct {
		Device   string
		Accepted int
	}
}

func runShort(t *testing.T, line string) (r report) {
	stdout, _ := run(t, line+" -s 1 -n 24 --ignore-eos --json --digest")
	require.NoError(t, json.Unmarshal([]byte(stdout), &r))
	return r
}

func needDevice(t *testing.T, name string) {
	names, listing, err := accel.Devices(device.Settings{})
	require.NoError(t, err)
	if !slices.Contains(names, name) {
		need.Missing(t, name+" is missing:\n"+listing)
	}
}

// small returns a model whose rows are wide enough for the K formats.
func small(architecture string, formats synth.Formats) *model.Model {
	shape := synth.Tiny(architecture)
	shape.Width, shape.FeedForward, shape.HeadDim, shape.Context = 256, 256, 64, 8192
	return synth.New(shape, synth.Options{Seed: 1, Formats: formats})
}

// inFolderWith moves the test to a folder that holds some models.
func inFolderWith(t *testing.T, models map[string]*model.Model) {
	t.Chdir(t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	for name, m := range models {
		_, err := synth.WriteGGUF(name, m, 1)
		require.NoError(t, err)
	}
}

// requireAsTyped runs a line untouched, and then on stand-ins for its user's hardware, where it must give the bits of
// plain decoding on the CPU.
func requireAsTyped(t *testing.T, line, hardware string) {
	_, stderr := run(t, line)
	assert.Contains(t, stderr, "seed")

	needDevice(t, "vulkan:0")
	want := runShort(t, line+" --device cpu --spec-type none")
	for _, drafting := range []string{"", " --draft-fixed"} {
		got := runShort(t, line+" "+hardware+drafting)
		assert.Equal(t, want.Digest, got.Digest)
		assert.Equal(t, want.Text, got.Text)
		assert.Contains(t, got.Stats.Device, "vulkan")
		if drafting != "" {
			assert.Positive(t, got.Stats.Accepted)
		}
	}
}

func TestAsTypedQwen3WithADraftOnVulkan(t *testing.T) {
	target := small("qwen3", synth.Q4KM)
	inFolderWith(t, map[string]*model.Model{"TARGET-Q4_K_M.gguf": target, "DRAFT-Q4_K_M.gguf": target})
	requireAsTyped(t,
		`lockstep --model TARGET-Q4_K_M.gguf --model-draft DRAFT-Q4_K_M.gguf --prompt "Explain quantum computing"`,
		"--device vulkan")
}

func TestAsTypedLlamaSplitByRowOverThreeDevices(t *testing.T) {
	target := small("llama", synth.Q4KM)
	inFolderWith(t, map[string]*model.Model{"TARGET-Q4_K_M.gguf": target, "DRAFT-Q8_0.gguf": synth.Quantized(target, quant.Q8_0)})
	requireAsTyped(t,
		`lockstep -m TARGET-Q4_K_M.gguf -md DRAFT-Q8_0.gguf -p "// Quick-sort in C" -c 8000 -ngl 99 -ngld 30 --split-mode row --draft 16`,
		"--device vulkan,vulkan,vulkan --device-limit memory=256MiB")
}

func TestExpertsOnTheCPUKeepEveryBit(t *testing.T) {
	needDevice(t, "vulkan:0")
	inFolderWith(t, map[string]*model.Model{"moe.gguf": small("granitemoe", synth.Uniform(quant.Q8_0))})
	const line = "lockstep -m moe.gguf -p hi -c 128 "
	want := runShort(t, line+"--device cpu --spec-type none")
	for _, flags := range []string{"-cmoe --device vulkan", "-ncmoe 1 --device vulkan,vulkan -sm row -ts 2,1 -md moe.gguf -cmoed --draft 2 --draft-fixed"} {
		got := runShort(t, line+flags)
		assert.Equal(t, want.Digest, got.Digest, flags)
		assert.Regexp(t, `^cpu:\w+,vulkan`, got.Stats.Device, flags)
	}
}
