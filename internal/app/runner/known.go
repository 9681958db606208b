package runner

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/draft"
)

// knownDraft is the drafter that -md auto fetches for a target. Both are repositories.
type knownDraft struct {
	target, draft string
	kind          draft.Kind
}

// knownDrafts has one for each target. docs/speculation.md repeats it.
var knownDrafts = []knownDraft{
	// Measured in docs/speculation.md.
	{"HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", draft.Model},
	{"HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", draft.Model},

	// From the README of github.com/z-lab/dflash.
	{"Qwen/Qwen3-4B", "z-lab/Qwen3-4B-DFlash-b16", draft.DFlash},
	{"Qwen/Qwen3-8B", "z-lab/Qwen3-8B-DFlash-b16", draft.DFlash},
	{"Qwen/Qwen3-Coder-30B-A3B-Instruct", "z-lab/Qwen3-Coder-30B-A3B-DFlash", draft.DFlash},
	{"Qwen/Qwen3.5-4B", "z-lab/Qwen3.5-4B-DFlash", draft.DFlash},
	{"Qwen/Qwen3.5-9B", "z-lab/Qwen3.5-9B-DFlash", draft.DFlash},
	{"Qwen/Qwen3.5-27B", "z-lab/Qwen3.5-27B-DFlash", draft.DFlash},
	{"Qwen/Qwen3.5-35B-A3B", "z-lab/Qwen3.5-35B-A3B-DFlash", draft.DFlash},
	{"meta-llama/Llama-3.1-8B-Instruct", "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat", draft.DFlash},
	{"openai/gpt-oss-20b", "z-lab/gpt-oss-20b-DFlash", draft.DFlash},
	{"openai/gpt-oss-120b", "z-lab/gpt-oss-120b-DFlash", draft.DFlash},

	// From llama.cpp's docs/speculative.md.
	{"Qwen/Qwen3-1.7B", "AngelSlim/Qwen3-1.7B_eagle3", draft.Eagle3},
	{"Qwen/Qwen3-14B", "AngelSlim/Qwen3-14B_eagle3", draft.Eagle3},
	{"Qwen/Qwen3-32B", "AngelSlim/Qwen3-32B_eagle3", draft.Eagle3},
	{"Qwen/Qwen3-30B-A3B", "AngelSlim/Qwen3-a3B_eagle3", draft.Eagle3},
	{"meta-llama/Llama-3.3-70B-Instruct", "yuhuili/EAGLE3-LLaMA3.3-Instruct-70B", draft.Eagle3},

	// From the examples in llama.cpp's converter.
	{"google/gemma-4-E2B-it", "google/gemma-4-E2B-it-assistant", draft.MTP},
	{"google/gemma-4-26B-A4B-it", "google/gemma-4-26B-A4B-it-assistant", draft.MTP},
	{"google/gemma-4-31B-it", "google/gemma-4-31B-it-assistant", draft.MTP},
}

// findKnown returns the row for the first of a model's names that has one.
func findKnown(names []string) (knownDraft, bool) {
	for _, name := range names {
		if i := slices.IndexFunc(knownDrafts, func(k knownDraft) bool { return k.isCalled(name) }); i >= 0 {
			return knownDrafts[i], true
		}
	}
	return knownDraft{}, false
}

var (
	nameWord = regexp.MustCompile(`[a-z0-9]+`)
	// storageWords tell how weights are stored, as in Q4_K_M, UD-IQ4_XS and i1-GGUF.
	storageWords = regexp.MustCompile(`^(gguf|hf|ud|i1|imatrix|imat|moe|[it]?q\d|(b?f|fp|mxfp)\d+|[01k]|x*[sml]|nl)$`)
)

// isCalled reports whether a repository, a file or a title names the target. Converters
// put its makers before the name, and the format after. Any other word may mean another fine-tune.
func (k knownDraft) isCalled(name string) bool {
	words := func(text string) []string { return nameWord.FindAllString(strings.ToLower(text), -1) }
	makers, own := path.Split(k.target)
	given, want := words(path.Base(name)), words(own)
	for len(given) >= len(want) {
		if slices.Equal(given[:len(want)], want) {
			return !slices.ContainsFunc(given[len(want):], func(word string) bool { return !storageWords.MatchString(word) })
		}
		if !slices.Contains(words(makers), given[0]) {
			break
		}
		given = given[1:]
	}
	return false
}
