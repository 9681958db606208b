package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// The test binary stands in for llama-bench when this variable is set.
const peerMode = "LOCKSTEP_TEST_PEER"

func TestMain(m *testing.M) {
	if mode := os.Getenv(peerMode); mode != "" {
		os.Exit(actAsPeer(mode, os.Args[1:]))
	}
	os.Exit(m.Run())
}

// actAsPeer reads prompts faster with -rtr 1, and decodes faster without.
func actAsPeer(mode string, args []string) int {
	if args[0] == "--help" {
		fmt.Println("--n-prompt --run-time-repack")
		return 0
	}
	if mode == "broken" {
		fmt.Fprintln(os.Stderr, "loading\nfailed to load model")
		return 1
	}
	value := func(flag string) string { return args[slices.Index(args, flag)+1] }
	repack, _ := strconv.ParseFloat(value("-rtr"), 64)
	results := []result{{Generated: 32, Rate: 20 - 10*repack}}
	for prompt := range strings.SplitSeq(value("-p"), ",") {
		if n, _ := strconv.Atoi(prompt); n > 0 {
			results = append(results, result{Prompt: n, Rate: 100 + 100*repack})
		}
	}
	_ = json.NewEncoder(os.Stdout).Encode(results)
	return 0
}

func tinyOptions(t *testing.T) Options {
	files, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "tiny.gguf"), synth.New(synth.Tiny("llama"), synth.Options{}), 1)
	require.NoError(t, err)
	backend, err := cpu.New("", 2)
	require.NoError(t, err)
	return Options{Path: files[0], Backend: backend, Threads: 2, Rounds: 2, Rows: []int{8, 4}, Depths: []int{400}}
}

func TestThePeerCountsAtItsBestSetting(t *testing.T) {
	t.Setenv(peerMode, "working")
	o := tinyOptions(t)
	o.Peer = os.Args[0]
	report, err := Run(t.Context(), o)
	require.NoError(t, err)

	require.Equal(t, Speed{
		Prefill: 200, Decode: 20, Depths: []Depth{{400, 20}},
		Passes: []Pass{{Rows: 1, Milliseconds: 5, Cost: 1}, {Rows: 4, Milliseconds: 20, Cost: 4}, {Rows: 8, Milliseconds: 40, Cost: 8}},
	}, report.Peer.Speed)
	require.Len(t, report.Passes, 3)
	require.Equal(t, 1.0, report.Passes[0].Cost)
	require.Equal(t, 400, report.Depths[0].Depth)
	require.Regexp(t, `prefill of 256 +[0-9.]+ +200.00`, report.Table())
}

// The oracle refuses a walk that reads what no pass has written.
func TestAHybridsPassesIncludeTheirCommit(t *testing.T) {
	c := synth.Tiny("qwen35")
	c.Width, c.FeedForward = 32, 32
	s, err := load(t.Context(), ref.Scalar{}, synth.New(c, synth.Options{}), 8, 300)
	require.NoError(t, err)
	defer s.machine.Close()
	for _, rows := range []int{1, 8, 1, 4, 8, 8} {
		s.pass(0, rows, true)
	}
	s.fill(300)
	s.decode(300, 2)
	require.NoError(t, s.err)
	replays := slices.DeleteFunc(s.batch(0, 8, true).Walks[0], func(step ref.Step) bool { return step.Kind != ref.Replay })
	require.Len(t, replays, 5+1, "the accepted chain, and the ancestor of the second branch")
}

func TestRefusals(t *testing.T) {
	t.Setenv(peerMode, "broken")
	for message, change := range map[string]func(*Options){
		"either -m or --shape":        func(o *Options) { o.Shape = "qwen3-0.6b" },
		"--rows":                      func(o *Options) { o.Rows = []int{0} },
		"--depths":                    func(o *Options) { o.Depths = []int{-1} },
		"--rounds":                    func(o *Options) { o.Rounds = -1 },
		"does not run as llama-bench": func(o *Options) { o.Peer = filepath.Join(t.TempDir(), "absent") },
		"): failed to load model":     func(o *Options) { o.Peer = os.Args[0] },
		"with no suffix":              func(o *Options) { o.Peer, o.Suffix = os.Args[0], "Q8_0" },
	} {
		o := tinyOptions(t)
		change(&o)
		_, err := Run(t.Context(), o)
		require.ErrorContains(t, err, message)
	}

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(cancelled, tinyOptions(t))
	require.ErrorIs(t, err, context.Canceled)
}

func TestAnMTPLayersStepIsMeasured(t *testing.T) {
	o, m := tinyOptions(t), synth.New(synth.Tiny("qwen35"), synth.Options{})
	require.NoError(t, synth.WriteWithMTP(o.Path, m, synth.NewMTP(m.Config, synth.Options{})))
	report, err := Run(t.Context(), o)
	require.NoError(t, err)
	require.NotNil(t, report.MTPStep, report.Notes)
	require.Positive(t, report.MTPStep.Cost)
	require.Contains(t, report.Table(), "a step of the MTP layer")

	o.Shape, o.SavePath = "qwen3.5-4b", o.Path
	require.ErrorContains(t, o.Save(), "the file exists")
}
