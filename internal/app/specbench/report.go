package specbench

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
)

// run is one prompt's statistics by setting. The first is plain decoding's.
type run struct {
	task  string
	stats []engine.Stats
}

type report struct {
	Model       string    `json:"model"`
	Device      string    `json:"device"`
	Temperature float64   `json:"temperature"`
	Seed        uint64    `json:"seed"`
	MaxTokens   int       `json:"max_tokens"`
	Warm        bool      `json:"warm"`
	Tasks       []summary `json:"tasks"`
	All         summary   `json:"all"`
}

// summary has geometric means over some prompts.
type summary struct {
	Task     string   `json:"task"`
	Prompts  int      `json:"prompts"`
	Settings []figure `json:"settings"`
}

type figure struct {
	Name            string  `json:"name"`
	TokensPerSecond float64 `json:"tokens_per_second"`
	Speedup         float64 `json:"speedup"`
	TokensPerPass   float64 `json:"tokens_per_pass"`
	Drafted         int     `json:"drafted"`
	Accepted        int     `json:"accepted"`
}

func newReport(r *runner.Runner, o Options, settings []setting, runs []run) report {
	result := report{
		Model: r.Name, Device: r.Device(), Temperature: o.Sampling.Temperature, Seed: o.Sampling.Seed, MaxTokens: o.MaxTokens,
		Warm: o.Warm, All: summarize("all", settings, runs),
	}
	for rest := slices.Clone(runs); len(rest) > 0; {
		task := rest[0].task
		own := slices.DeleteFunc(slices.Clone(rest), func(r run) bool { return r.task != task })
		rest = slices.DeleteFunc(rest, func(r run) bool { return r.task == task })
		result.Tasks = append(result.Tasks, summarize(task, settings, own))
	}
	return result
}

func summarize(task string, settings []setting, runs []run) summary {
	s := summary{Task: task, Prompts: len(runs)}
	for i, setting := range settings {
		f := figure{Name: setting.name, TokensPerSecond: 1, TokensPerPass: 1, Speedup: 1}
		for _, r := range runs {
			stats, root := r.stats[i], 1/float64(len(runs))
			f.TokensPerSecond *= math.Pow(stats.TokensPerSecond(), root)
			f.TokensPerPass *= math.Pow(stats.TokensPerPass(), root)
			f.Drafted, f.Accepted = f.Drafted+stats.Drafted, f.Accepted+stats.Accepted
		}
		if i > 0 && s.Settings[0].TokensPerSecond > 0 {
			f.Speedup = f.TokensPerSecond / s.Settings[0].TokensPerSecond
		}
		s.Settings = append(s.Settings, f)
	}
	return s
}

func (r report) writeJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r report) writeTable(out io.Writer) error {
	fmt.Fprintf(out, "%s on %s, temperature %g, up to %d tokens a reply\n", r.Model, r.Device, r.Temperature, r.MaxTokens)
	if r.Warm {
		fmt.Fprintln(out, "Warm: each setting kept what the earlier prompts taught it")
	} else {
		fmt.Fprintln(out, "Cold: the drafters met each prompt knowing no text")
	}
	fmt.Fprint(out, "Geometric means: speed against plain decoding (tokens a pass)\n\n")
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "task\tprompts\tplain")
	for _, f := range r.All.Settings[1:] {
		fmt.Fprintf(table, "\t%s", f.Name)
	}
	for _, s := range append(r.Tasks, r.All) {
		// A task's name comes from a file, so it may hold a tab or a terminal's escape.
		fmt.Fprintf(table, "\n%s\t%d\t%.1f/s", strings.Trim(strconv.QuoteToGraphic(s.Task), `"`), s.Prompts, s.Settings[0].TokensPerSecond)
		for _, f := range s.Settings[1:] {
			fmt.Fprintf(table, "\t%.2f× (%.2f)", f.Speedup, f.TokensPerPass)
		}
	}
	fmt.Fprint(table, "\n\nEvery setting gave plain decoding's tokens and digest.\n")
	return table.Flush()
}
