package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/app/bench"
	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server"
	"github.com/lockstep/lockstep/internal/app/specbench"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// settings is what the flags say.
type settings struct {
	given []argument

	config       runner.Config
	hubFile      string
	microBatch   int
	noDrafts     bool // --draft 0
	noDraftCache bool
	prediction   *string
	dryRun       bool
	reportFile   string
	receiptFile  string

	request  turn.Request // the parts that have no field of their own here
	receipts []string     // that have been written
	noted    []turn.Note

	prompt           promptSource
	system           *string
	systemTyped      bool // it came from -sys, and not from a file
	kwargs           json.RawMessage
	raw, escape      bool
	noBOS, noControl bool

	sampling      sample.Settings
	seeded        bool
	modelDefaults bool
	breakers      []string // nil unless a flag replaces DRY's defaults
	maxTokens     int
	stop          []string
	schema        schemaSource

	json, logprobs, digest, color bool

	host         string
	port         int
	server       server.Config
	modeParallel int            // the default that --mode gives -np
	reasoning    map[string]any // variables for the template, from the reasoning flags
	rawReasoning bool
	logLevel     slog.Level
	logFile      string
	variables    []variable // those of llama.cpp's that took effect

	kernelBench bench.Options
	promptBench specbench.Options
}

// schemaSource is a JSON schema, and a name for it in messages.
type schemaSource struct{ name, text string }

// check finds what the grammar refuses, which is the same for every vocabulary.
func (s schemaSource) check() error {
	if s.text == "" {
		return nil
	}
	if err := turn.CheckSchema([]byte(s.text)); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

func defaultSettings() settings {
	return settings{
		sampling: sample.Defaults(), maxTokens: -1,
		host: "127.0.0.1", port: 8080, server: server.DefaultConfig(), reasoning: map[string]any{},
	}
}

// resolve settles what depends on several flags, whatever their order.
func (s *settings) resolve() {
	if !s.seeded {
		s.sampling.Seed = turn.RandomSeed()
	}
	if s.microBatch != 0 && (s.config.Batch == 0 || s.microBatch < s.config.Batch) {
		s.config.Batch = s.microBatch
	}
	if s.config.Parallel == 0 {
		s.config.Parallel = s.modeParallel
	}
	if s.hubFile != "" {
		repository, _, _ := strings.Cut(s.config.Model, ":")
		s.config.Model = repository + ":" + s.hubFile
	}
	s.kwargs = s.kwargsWith(s.reasoning)
	if s.noDrafts {
		s.config.Speculation.Kinds = []draft.Kind{draft.None}
	}
}

// readEscapes does what -e asks, to the texts that were typed in the command line.
func (a *app) readEscapes() {
	for i := range a.stop {
		a.stop[i] = unescape(a.stop[i])
	}
	if a.systemTyped {
		*a.system = unescape(*a.system)
	}
	if a.prompt.flag == "-p" {
		a.prompt.value = unescape(a.prompt.value)
	} else if a.prompt.joined {
		a.prompt.lead = unescape(a.prompt.lead)
	} else if a.stop == nil && !a.systemTyped {
		a.note("-e has no effect without -p, -sys or --stop")
	}
}

func unescape(text string) string {
	return strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\'`, `'`, `\\`, `\`).Replace(text)
}

func modelName(target *string) func(string) error {
	return parsed(target, func(value string) (string, error) { return parseWord(modelSpec(value)) })
}

// modelSpec drops the scheme that MLC-LLM puts before ORG/REPO.
func modelSpec(value string) string { return strings.TrimPrefix(value, "HF://") }

func layers(target **int) func(string) error {
	return parsed(target, func(value string) (*int, error) {
		switch value {
		case "auto", "-1":
			return nil, nil
		case "all":
			return new(device.AllLayers), nil
		}
		n, err := parseInteger(value, 0, math.MaxInt32)
		if err != nil {
			return nil, errors.New("give a number of layers, all or auto")
		}
		return &n, nil
	})
}

func (a *app) allExperts(target **int) func(string) error {
	return when(func() { a.keepExperts(target, device.AllLayers) })
}

func (a *app) someExperts(target **int) func(string) error {
	return func(value string) error {
		n, err := parseInteger(value, 0, math.MaxInt32)
		if err != nil {
			return errors.New("give a number of layers, from 0 up")
		}
		a.keepExperts(target, n)
		return nil
	}
}

// keepExperts adds to the layers whose experts stay on the CPU, as llama.cpp does: the most that were asked for hold.
func (a *app) keepExperts(target **int, layers int) {
	if before := *target; before != nil && *before != layers {
		fewer := min(*before, layers)
		a.notef("%s %d has no effect: another flag keeps more experts on the CPU", device.ExpertsFlag(fewer, target != &a.config.Device.CPUExperts), fewer)
		layers = max(*before, layers)
	}
	*target = &layers
}

func (s *settings) setThreads(value string) error {
	n, err := parseInteger(value, -1, 4096)
	s.config.Device.Threads = max(n, 0)
	return err
}

func (s *settings) setDepth(value string) error {
	err := integer(&s.config.Speculation.Depth, 0)(value)
	s.noDrafts = s.config.Speculation.Depth == 0
	return err
}

func (s *settings) setSeed(value string) (err error) {
	if s.seeded = value != "-1"; !s.seeded {
		return nil
	}
	if s.sampling.Seed, err = strconv.ParseUint(value, 10, 64); err != nil {
		return errors.New("give a whole number from 0 to 2^64-1, or -1 for a random seed")
	}
	return nil
}

func (s *settings) addBreaker(value string) error {
	if value == "none" {
		s.breakers = nil
	} else {
		s.breakers = append(s.breakers, unescape(value))
	}
	s.sampling.DRYBreakers = s.breakers
	return nil
}

var biasPattern = regexp.MustCompile(`^\s*(\d+)(?:[=:]|([+-]))(\S+)\s*$`)

func (s *settings) addBias(list string) error {
	errForm := errors.New("give a token id, a sign and a number, as in 15043+1 or 15043-inf")
	for item := range strings.SplitSeq(list, ",") {
		match := biasPattern.FindStringSubmatch(item)
		if match == nil {
			return errForm
		}
		token, tokenErr := strconv.ParseInt(match[1], 10, 32)
		value, valueErr := strconv.ParseFloat(match[2]+match[3], 64)
		if tokenErr != nil || valueErr != nil {
			return errForm
		}
		s.sampling.LogitBias = append(s.sampling.LogitBias, sample.Bias{Token: int32(token), Value: value})
	}
	return nil
}

func (a *app) setColor(value string) error {
	if value == "auto" {
		a.color = isTerminal(a.Stdout)
		return nil
	}
	return toggle(&a.color)(value)
}

func (s *settings) setSystem(text string) error {
	s.system, s.systemTyped = &text, true
	return nil
}

func (s *settings) readSystem(path string) error {
	text, err := textfile.Read(path)
	s.system, s.systemTyped = new(asTyped(text)), false
	return err
}

func (s *settings) setKwargs(value string) error {
	s.kwargs = json.RawMessage(value)
	var kwargs map[string]json.RawMessage
	err := textfile.ParseJSON("the value", value, &kwargs)
	maps.DeleteFunc(s.reasoning, func(name string, _ any) bool { return kwargs[name] != nil }) // the later flag holds
	return err
}

// setSchema takes a schema in place, or else the name of its file.
func (s *settings) setSchema(value string) error {
	if text := strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF")); strings.HasPrefix(text, "{") || json.Valid([]byte(text)) {
		s.schema = schemaSource{"--json-schema", text}
		return textfile.ParseJSON("the schema", text, new(json.RawMessage))
	}
	if err := s.readSchema(strings.TrimPrefix(value, "@")); err != nil {
		return fmt.Errorf("%w; give a JSON object, or a file that holds one", err)
	}
	return nil
}

func (s *settings) readSchema(path string) error {
	var schema json.RawMessage
	err := textfile.ReadJSON(path, &schema)
	s.schema = schemaSource{path, string(schema)}
	return err
}
