package sample

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Stage is one sampler of a chain. Its value is its letter in --sampling-seq.
type Stage byte

// The stages that a chain may list.
const (
	Penalties   Stage = 'e'
	DRY         Stage = 'd'
	TopNSigma   Stage = 's'
	TopK        Stage = 'k'
	Typical     Stage = 'y'
	TopP        Stage = 'p'
	MinP        Stage = 'm'
	XTC         Stage = 'x'
	Temperature Stage = 't'

	mirostat1 Stage = '1'
	mirostat2 Stage = '2'
)

// DefaultOrder is llama.cpp's order, as letters.
const DefaultOrder = "edskypmxt"

// stageNames gives each stage's usual name, then the others that llama.cpp takes.
var stageNames = map[Stage][]string{
	Penalties:   {"penalties"},
	DRY:         {"dry"},
	TopNSigma:   {"top_n_sigma", "top_nsigma"},
	TopK:        {"top_k"},
	Typical:     {"typ_p", "typical_p", "typical", "typ"},
	TopP:        {"top_p", "nucleus"},
	MinP:        {"min_p"},
	XTC:         {"xtc"},
	Temperature: {"temperature", "temp"},
}

// ParseSamplers reads an order given by names, which semicolons, commas or spaces separate.
func ParseSamplers(list string) ([]Stage, error) {
	var order []Stage
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' || r == ',' || unicode.IsSpace(r) }) {
		spelling := strings.ReplaceAll(strings.ToLower(name), "-", "_")
		i := strings.IndexFunc(DefaultOrder, func(r rune) bool { return slices.Contains(stageNames[Stage(r)], spelling) })
		if i < 0 {
			return nil, orderError("has the unknown name %.40q; use %s", name, strings.Join(Settings{}.OrderNames(), ", "))
		}
		order = append(order, Stage(DefaultOrder[i]))
	}
	return order, nil
}

// ParseSequence reads an order given by letters.
func ParseSequence(letters string) ([]Stage, error) {
	for _, letter := range letters {
		if !strings.ContainsRune(DefaultOrder, letter) {
			return nil, &SettingError{"samplers", "--sampling-seq",
				fmt.Sprintf("has the unknown letter %q; use letters from %q", letter, DefaultOrder)}
		}
	}
	return []Stage(letters), nil
}

func orderError(format string, args ...any) error {
	return &SettingError{"samplers", "--samplers", fmt.Sprintf(format, args...)}
}

// OrderNames returns the order as ParseSamplers reads it.
func (s Settings) OrderNames() (names []string) {
	for _, stage := range []Stage(cmp.Or(string(s.Order), DefaultOrder)) {
		names = append(names, stageNames[stage][0])
	}
	return names
}

// enabled reports whether a stage's own settings switch it on.
func (s Settings) enabled(stage Stage) bool {
	switch stage {
	case Penalties:
		return s.RepeatLastN != 0 && (s.RepeatPenalty != 1 || s.PresencePenalty != 0 || s.FrequencyPenalty != 0)
	case DRY:
		return s.DRYLastN != 0 && s.DRYMultiplier != 0
	case TopNSigma:
		return s.TopNSigma > 0
	case TopK:
		return s.TopK > 0
	case Typical:
		return s.TypicalP < 1
	case TopP:
		return s.TopP < 1
	case MinP:
		return s.MinP > 0
	case XTC:
		return s.XTCProbability > 0 && s.XTCThreshold <= 0.5
	case Temperature:
		return s.Temperature != 1
	}
	return true
}

// order lists the stages that are asked for, switched on or not.
func (s Settings) order() []Stage {
	order := slices.Clone(s.Order)
	if len(order) == 0 {
		order = []Stage(DefaultOrder)
	}
	if s.Mirostat == 0 {
		return order
	}
	order = slices.DeleteFunc(order, func(stage Stage) bool { return stage != Penalties && stage != DRY })
	return append(order, Temperature, mirostat1+Stage(s.Mirostat-1))
}

// chain lists the stages that can change the result, and says whether the best logit then wins outright.
func (s Settings) chain() (stages []Stage, greedy bool) {
	stages = slices.DeleteFunc(s.order(), func(stage Stage) bool { return !s.enabled(stage) })
	end := slices.Index(stages, Temperature)
	if end < 0 || s.Temperature >= minDivisor {
		return stages, false
	}
	keepsBest := []Stage{TopNSigma, TopK, TopP, MinP}
	for end > 0 && slices.Contains(keepsBest, stages[end-1]) {
		end--
	}
	return stages[:end], true
}

// Notes returns a line for each sampler that was given a setting of its own and yet does not run.
func (s Settings) Notes() []string {
	defaults, order := Defaults(), s.order()
	usual := map[Stage]bool{
		TopK: s.TopK == defaults.TopK, TopP: s.TopP == defaults.TopP,
		MinP: s.MinP == defaults.MinP, Temperature: s.Temperature == defaults.Temperature,
	}
	var notes []string
	for _, stage := range []Stage(DefaultOrder) {
		if !s.enabled(stage) || usual[stage] || slices.Contains(order, stage) {
			continue
		}
		reason := "it is not in the order of samplers"
		if s.Mirostat != 0 && stage != Penalties && stage != DRY {
			reason = "mirostat takes its place"
		}
		notes = append(notes, fmt.Sprintf("the %s sampler has no effect: %s", stageNames[stage][0], reason))
	}
	return notes
}
