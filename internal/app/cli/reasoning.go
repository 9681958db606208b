package cli

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/turn"
)

const thinkingKwarg, effortKwarg = "enable_thinking", "reasoning_effort"

func (a *app) reasoningFlags() []flag {
	return []flag{
		{"--reasoning -rea", "MODE", "whether the model reasons: on, off or auto (default: as its template has it)", a.setReasoning},
		{"--reasoning-format", "FORMAT", "none leaves the reasoning in the content (default: auto or deepseek, which part them)",
			a.setReasoningFormat},
		{"--reasoning-budget", "N", "", a.setReasoningBudget},
		{"--reasoning-effort", "LEVEL", "", a.setReasoningEffort},
	}
}

func (s *settings) setReasoning(value string) error {
	if value == "auto" || value == "-1" {
		delete(s.reasoning, thinkingKwarg)
		return nil
	}
	on, err := parseSwitch(value)
	if err != nil {
		return errors.New("give on, off or auto")
	}
	s.reasoning[thinkingKwarg] = on
	return nil
}

func (s *settings) setReasoningBudget(value string) error {
	budget, err := parseInteger(value, -1, math.MaxInt32)
	if budget > 0 {
		return refusal("reasoning is never cut short; give 0 for none or -1 for no limit, and bound the reply with -n")
	} else if budget == 0 {
		s.reasoning[thinkingKwarg] = false
	}
	return err
}

func (s *settings) setReasoningEffort(value string) error {
	level, err := parseWord(value)
	if s.reasoning[effortKwarg] = level; level == "default" {
		delete(s.reasoning, effortKwarg)
	}
	return err
}

func (s *settings) setReasoningFormat(value string) error {
	if strings.EqualFold(value, "deepseek-legacy") {
		return refusal("the reasoning is sent once; give none to have it in the content, or deepseek to have it apart")
	}
	return choice(&s.rawReasoning, map[string]bool{"none": true, "auto": false, "deepseek": false})(value)
}

// kwargsWith returns the template's variables, with some more in place of those of the same names.
func (s *settings) kwargsWith(more map[string]any) json.RawMessage {
	if len(more) == 0 {
		return s.kwargs
	}
	var given map[string]json.RawMessage
	_ = json.Unmarshal(s.kwargs, &given) // setKwargs has checked them
	all := maps.Clone(more)
	for name, value := range given {
		if _, ok := all[name]; !ok {
			all[name] = value
		}
	}
	kwargs, _ := json.Marshal(all)
	return kwargs
}

// tryKwargs fails at the start if the template's variables would fail every request, and notes a reasoning flag that
// the template ignores.
func (a *app) tryKwargs(r *runner.Runner) error {
	if a.kwargs == nil {
		return nil
	}
	if r.Template == nil {
		a.note("--chat-template-kwargs and --reasoning have no effect: the model has no chat template")
		return nil
	}
	model := turn.NewModel(r)
	encode := func(kwargs json.RawMessage) ([]int32, error) {
		prompt, _, err := model.Render(turn.Conversation{Messages: []turn.Message{{Role: "user", Content: "Hi"}}, Kwargs: kwargs})
		return prompt.Tokens, err
	}
	tokens, err := encode(a.kwargs)
	if _, plainErr := encode(nil); err != nil && plainErr == nil {
		return usagef("the template refuses what --chat-template-kwargs or --reasoning gave it: %w", err)
	}
	for _, c := range []struct {
		flag, name string
		others     []any
	}{{"--reasoning", thinkingKwarg, []any{true, false}}, {"--reasoning-effort", effortKwarg, []any{"low", "high"}}} {
		differs := func(value any) bool {
			other, _ := encode(a.kwargsWith(map[string]any{c.name: value}))
			return !slices.Equal(tokens, other)
		}
		if a.reasoning[c.name] != nil && !slices.ContainsFunc(c.others, differs) {
			a.notef("%s has no effect: the model's template does not act on %s", c.flag, c.name)
		}
	}
	return nil
}
