// Package specbench measures speculation against plain decoding on real prompts.
//
// It is one of Lockstep's insides, with no compatibility promise.
package specbench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Options says what to measure.
type Options struct {
	File      string // of prompts; empty is BuiltIn
	Sampling  sample.Settings
	MaxTokens int      // of a reply; by default 256
	PerTask   int      // the most prompts of a task; zero is all
	Sweep     []int    // depths of fixed drafts to measure as well
	Only      []string // the names of the settings to keep beside plain; nil is all
	Warm      bool     // each setting keeps what the earlier prompts have taught it
	JSON      bool
}

const defaultMaxTokens = 256

// setting is one way to decode. A nil speculation is the runner's own.
type setting struct {
	name        string
	speculation *draft.Settings
}

// settings lists plain decoding, each drafter alone, their combinations, and the sweep.
func (o Options) settings(network draft.Kind) ([]setting, error) {
	with := func(kinds ...draft.Kind) *draft.Settings { return &draft.Settings{Kinds: kinds} }
	all := []setting{{"plain", with(draft.None)}, {"ngram", with(draft.Ngram)}, {"recycle", with(draft.Recycle)}}
	if o.Warm {
		all = append(all, setting{"suffix", with(draft.Suffix)})
	}
	if network != "" {
		all = append(all, setting{"ngram+recycle", with(draft.Ngram, draft.Recycle)}, setting{string(network), with(network)})
	}
	all = append(all, setting{"auto", nil})

	kept := all
	if o.Only != nil {
		kept = all[:1:1]
	}
	for _, name := range o.Only {
		i := slices.IndexFunc(all, func(s setting) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no setting %q to measure; choose among %s", name, names(all))
		}
		if i > 0 {
			kept = append(kept, all[i])
		}
	}
	for _, depth := range o.Sweep {
		if depth <= 0 {
			return nil, fmt.Errorf("a sweep has the depth %d; give positive depths", depth)
		}
		kept = append(kept, setting{fmt.Sprintf("fixed %d", depth), &draft.Settings{Depth: depth, Fixed: true}})
	}
	return kept, nil
}

func names(settings []setting) (list []string) {
	for _, s := range settings {
		list = append(list, s.name)
	}
	return list
}

// Command loads the model, measures every setting on every prompt, and prints
// the report. It fails if any setting changes a reply.
func Command(ctx context.Context, config runner.Config, o Options, out, progress io.Writer) error {
	if o.PerTask < 0 {
		return fmt.Errorf("%d prompts a task: give a positive number, or 0 for all", o.PerTask)
	}
	o.File = cmp.Or(o.File, BuiltIn)
	if o.MaxTokens <= 0 {
		o.MaxTokens = defaultMaxTokens
	}
	prompts, err := readPrompts(o.File, o.PerTask)
	if err != nil {
		return err
	}
	r, err := runner.Open(ctx, config)
	if err != nil {
		return err
	}
	defer r.Close()
	settings, err := o.settings(r.DraftKind())
	if err != nil {
		return err
	}

	var runs []run
	for i, p := range prompts {
		fmt.Fprintf(progress, "prompt %d of %d (%s)\n", i+1, len(prompts), p.task)
		stats, err := measure(ctx, r, o, p, settings, i)
		switch {
		case errors.Is(err, engine.ErrContext):
			fmt.Fprintf(progress, "skipping line %d: %v\n", p.line, err)
		case err != nil:
			return fmt.Errorf("%s, line %d: %w", o.File, p.line, err)
		case stats[0].Tokens < 2:
			fmt.Fprintf(progress, "skipping line %d: a reply of one token has no speed\n", p.line)
		default:
			runs = append(runs, run{p.task, stats})
		}
	}
	if len(runs) == 0 {
		return fmt.Errorf("%s: no prompt gave a reply that could be timed", o.File)
	}
	report := newReport(r, o, settings, runs)
	if o.JSON {
		return report.writeJSON(out)
	}
	return report.writeTable(out)
}

// measure runs one prompt under each setting, with fresh drafters unless the run
// is warm. The first to run goes round by turns, so that drift in the machine favours
// none. Only decoding is timed, so the target may read the prompt once for them all.
func measure(ctx context.Context, r *runner.Runner, o Options, p prompt, settings []setting, turn int) ([]engine.Stats, error) {
	request := engine.Request{MaxTokens: o.MaxTokens, Sampling: o.Sampling, Digest: true}
	var err error
	if request.Prompt, err = encode(r, p.text); err != nil {
		return nil, err
	}
	r.ForgetPrompts()
	results := make([]engine.Result, len(settings))
	for n := range settings {
		i := (n + turn) % len(settings)
		if o.Warm {
			request.Scope = kv.NewScope("", strconv.Itoa(i)) // or it would copy this very reply from another setting
		} else {
			r.ForgetDrafts()
		}
		request.Speculation = settings[i].speculation
		stream, err := r.Submit(ctx, request)
		if err != nil {
			return nil, err
		}
		if results[i], err = stream.Result(); err != nil {
			return nil, err
		}
	}

	var stats []engine.Stats
	for i, result := range results {
		if result.Digest != results[0].Digest || !slices.Equal(result.Tokens, results[0].Tokens) {
			return nil, fmt.Errorf("the reply with %s differs from plain decoding's; please report this as a bug", settings[i].name)
		}
		stats = append(stats, result.Stats)
	}
	return stats, nil
}

func encode(r *runner.Runner, text string) ([]int32, error) {
	if r.Template == nil {
		return r.Tokenizer.Encode(text, tokenizer.Options{BOS: true}), nil
	}
	prompt, err := r.Template.Encode(r.Tokenizer, chat.Request{Messages: []chat.Message{{Role: "user", Content: text}}})
	return prompt.Tokens, err
}
