package specbench

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// BuiltIn names our own small set of prompts, in place of a file.
const BuiltIn = "builtin"

//go:embed prompts.jsonl
var builtIn string

// prompt is the first turn of one question.
type prompt struct {
	line       int
	task, text string
}

// mtBench lists the categories that Spec-Bench counts as one task.
var mtBench = []string{"writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"}

// readPrompts reads a file in Spec-Bench's format: on each line an object with
// a "category" and a list of "turns". It keeps up to perTask of each task,
// or all if that is zero.
func readPrompts(path string, perTask int) (prompts []prompt, err error) {
	text := builtIn
	if path != "" && path != BuiltIn {
		if text, err = textfile.Read(path); err != nil {
			return nil, err
		}
	}
	counts := map[string]int{}
	for i, line := range strings.Split(text, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var question struct {
			Category string
			Turns    []string
		}
		if err := json.Unmarshal([]byte(line), &question); err != nil || len(question.Turns) == 0 || question.Turns[0] == "" {
			return nil, fmt.Errorf(`%s, line %d: expected an object such as {"category": "qa", "turns": ["Why?"]}`, path, i+1)
		}
		task := cmp.Or(question.Category, "other")
		if slices.Contains(mtBench, task) {
			task = "mt_bench"
		}
		if counts[task]++; perTask == 0 || counts[task] <= perTask {
			prompts = append(prompts, prompt{i + 1, task, question.Turns[0]})
		}
	}
	if len(prompts) == 0 {
		return nil, fmt.Errorf("%s has no prompts; give one JSON object a line", path)
	}
	return prompts, nil
}
