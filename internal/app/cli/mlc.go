package cli

import (
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/draft"
)

// mlcFlags lets a command line written for MLC-LLM run as it is.
func (a *app) mlcFlags() []flag {
	return []flag{
		{"--additional-models", "DRAFT[,LIB]", "as -md", a.setAdditionalModel},
		{"--speculative-mode", "MODE", "as --spec-type: disable, small_draft, eagle or medusa",
			choice(&a.config.Speculation.Kinds, map[string][]draft.Kind{
				"disable": {draft.None}, "small_draft": {draft.Model}, "medusa": {draft.Medusa},
				"eagle": {draft.Eagle, draft.Eagle3}, // the mode names the family
			})},
		{"--overrides", "KEY=N;...", "spec_draft_length, spec_tree_width, max_num_sequence, context_window_size, " +
			"prefill_chunk_size", a.setOverrides},
		{"--model-lib", "LIB", "not needed: the kernels are built in",
			func(string) error { return noEffect("a model library is not needed, since the kernels are built in") }},
	}
}

func (a *app) setAdditionalModel(value string) error {
	spec, library, _ := strings.Cut(value, ",")
	if library != "" {
		a.notef("--additional-models: the library %s is not needed, since the kernels are built in", library)
	}
	return modelName(&a.config.Draft)(spec)
}

func (a *app) setOverrides(list string) error {
	setters := map[string]func(string) error{
		"spec_draft_length":    integer(&a.config.Speculation.Depth, 0), // 0 is adaptive, there as here
		"spec_tree_width":      integer(&a.config.Speculation.Width, 1),
		"max_num_sequence":     integer(&a.config.Parallel, 1),
		"context_window_size":  integer(&a.config.Context, 0),
		"max_total_seq_length": integer(&a.config.Context, 0),
		"prefill_chunk_size":   integer(&a.config.Batch, 1),
	}
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' || r == ',' }) {
		key, value, ok := strings.Cut(item, "=")
		key = strings.TrimSpace(key)
		switch set := setters[key]; {
		case !ok:
			return fmt.Errorf("%q is not KEY=VALUE; write, say, spec_draft_length=4;spec_tree_width=2", item)
		case set == nil:
			a.notef("--overrides: %s has no effect: there is no such setting here, and --help lists those that work", key)
		default:
			if err := set(value); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
}
