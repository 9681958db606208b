package cli

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"

	"github.com/lockstep/lockstep/internal/app/bench"
	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/specbench"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// benchPrompts is bench's other job. Few flags suit both, so the table of flags takes it for a command of its own.
const benchPrompts = "bench --prompts"

func (a *app) benchFlags() []flag {
	o := &a.kernelBench
	return []flag{
		{"--shape", "NAME:FORMAT", "random weights in place of -m: " + strings.Join(synth.Shapes(), ", ") +
			"; NAME-8l has only 8 layers", word(&o.Shape)},
		{"--save", "FILE", "write the shape as a GGUF file, and measure nothing", word(&o.SavePath)},
		{"--peer", "PATH", "a llama-bench to run in turns on the same file", word(&o.Peer)},
		{"--rounds", "N", "each figure is the median of so many (default 5)", integer(&o.Rounds, 1)},
		{"--rows", "1,4,8", "the sizes of pass to time (default 1 to 32)", parsed(&o.Rows, parseCounts)},
		{"--depths", "N,N", "the depths at which to time decoding (default 4096,16384), or none", parsed(&o.Depths, parseCounts)},
	}
}

func (a *app) promptBenchFlags() []flag {
	o := &a.promptBench
	return []flag{
		{"--prompts", "FILE", "compare plain decoding with each drafter, on prompts in Spec-Bench's format or on " +
			specbench.BuiltIn + " ones; greedy, with 256 tokens a reply, unless --temp and -n are given", word(&o.File)},
		{"--per-task", "N", "the most prompts of each task", integer(&o.PerTask, 1)},
		{"--sweep", "2,4,6", "depths of fixed drafts to measure too", parsed(&o.Sweep, parseCounts)},
		{"--warm", "", "let each setting keep what earlier prompts taught it (default: each prompt starts from nothing)", toggle(&o.Warm)},
		{"--only", "NAMES", "the settings to measure beside plain, such as auto,ngram",
			parsed(&o.Only, func(list string) ([]string, error) { return strings.Split(list, ","), nil })},
	}
}

// parseCounts gives "none" an empty list, which is not the nil that asks for the defaults.
func parseCounts(list string) ([]int, error) {
	counts := []int{}
	if list == "none" || list == "0" {
		return counts, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		n, err := parseInteger(item, 1, math.MaxInt32)
		if err != nil {
			return nil, errors.New("give positive whole numbers with commas, as in 2,4,8")
		}
		counts = append(counts, n)
	}
	return counts, nil
}

func (a *app) bench(ctx context.Context) (err error) {
	if a.promptBench.File != "" {
		return a.benchOnPrompts(ctx)
	}
	o := a.kernelBench
	if o.Shape != "" && a.config.Model != "" {
		return usagef("--shape stands in for a model; give it or -m, not both")
	}
	if o.SavePath != "" {
		if o.Shape == "" || o.Peer != "" || o.Rounds != 0 || o.Rows != nil || o.Depths != nil {
			return usagef("--save writes a shape and measures nothing; give it with --shape alone")
		}
		return o.Save()
	}
	if err := o.Validate(ctx); err != nil {
		return usageError{err}
	}
	if o.Backend, err = a.Open(a.config.Device); err != nil {
		return err
	}
	if closer, ok := o.Backend.(io.Closer); ok {
		defer closer.Close()
	}
	if o.Shape == "" {
		location, err := runner.Locate(ctx, a.config)
		if err != nil {
			return err
		}
		o.Path, o.Suffix = location.Path, location.Suffix
	}
	o.Threads, o.Progress = a.config.Device.Threads, a.status
	report, err := bench.Run(ctx, o)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(report)
	}
	return a.print(report.Table())
}

func (a *app) benchOnPrompts(ctx context.Context) error {
	if a.maxTokens == 0 || a.maxTokens == 1 {
		return usagef("-n %d: so short a reply has no speed; give 2 or more", a.maxTokens)
	}
	o := a.promptBench
	o.Sampling, o.MaxTokens, o.JSON = a.sampling, max(a.maxTokens, 0), a.json
	return specbench.Command(ctx, a.config, o, a.Stdout, a.Stderr)
}
