package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/model"
)

// advisable lists the settings that a model's files may recommend: the flag, the key
// under GGUF's general.sampling, and the keys of generation_config.json, of which the first holds.
var advisable = []struct {
	flag, gguf, folder string
	field              func(*sample.Settings) any
}{
	{"--temp", "temp", "temperature", func(s *sample.Settings) any { return &s.Temperature }},
	{"--top-k", "top_k", "top_k", func(s *sample.Settings) any { return &s.TopK }},
	{"--top-p", "top_p", "top_p", func(s *sample.Settings) any { return &s.TopP }},
	{"--min-p", "min_p", "min_p", func(s *sample.Settings) any { return &s.MinP }},
	{"--typical", "", "typical_p", func(s *sample.Settings) any { return &s.TypicalP }},
	{"--xtc-probability", "xtc_probability", "xtc_probability", func(s *sample.Settings) any { return &s.XTCProbability }},
	{"--xtc-threshold", "xtc_threshold", "xtc_threshold", func(s *sample.Settings) any { return &s.XTCThreshold }},
	{"--mirostat", "mirostat", "mirostat", func(s *sample.Settings) any { return &s.Mirostat }},
	{"--mirostat-ent", "mirostat_tau", "mirostat_tau", func(s *sample.Settings) any { return &s.MirostatTau }},
	{"--mirostat-lr", "mirostat_eta", "mirostat_eta", func(s *sample.Settings) any { return &s.MirostatEta }},
	{"--repeat-penalty", "penalty_repeat", "penalty_repeat repetition_penalty", func(s *sample.Settings) any { return &s.RepeatPenalty }},
	{"--repeat-last-n", "penalty_last_n", "penalty_last_n", func(s *sample.Settings) any { return &s.RepeatLastN }},
	{"--presence-penalty", "", "presence_penalty", func(s *sample.Settings) any { return &s.PresencePenalty }},
	{"--frequency-penalty", "", "frequency_penalty", func(s *sample.Settings) any { return &s.FrequencyPenalty }},
	{"--samplers", "sequence", "sequence", func(s *sample.Settings) any { return &s.Order }},
}

// Advice is the sampling that a model's files recommend.
type Advice struct {
	values  map[string]string // by flag, as JSON
	unknown []string          // what else they ask for, or why they cannot be read
}

// unfollowed are the other keys of generation_config.json that change a draw, each with the value that does not.
var unfollowed = [][2]string{{"num_beams", "1"}, {"no_repeat_ngram_size", "0"}, {"epsilon_cutoff", "0"}, {"eta_cutoff", "0"}, {"penalty_alpha", "0"}}

func adviceOf(c *model.Checkpoint) Advice {
	a := Advice{values: map[string]string{}}
	var config map[string]any
	if c.GGUF == nil {
		if err := textfile.ReadJSON(filepath.Join(c.Folder, "generation_config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
			a.unknown = append(a.unknown, err.Error())
		}
	}
	for _, row := range advisable {
		var value any
		for _, key := range slices.Backward(strings.Fields(row.folder)) {
			if config[key] != nil {
				value = config[key]
			}
		}
		if c.GGUF != nil && row.gguf != "" {
			value = c.GGUF.Metadata["general.sampling."+row.gguf]
		}
		if value != nil {
			text, _ := json.Marshal(value) // which spells a float32 as its author did; NaN gives nothing, which is refused later
			a.values[row.flag] = string(text)
		}
	}
	if config["do_sample"] == false {
		a.values["--temp"] = "0"
	}
	for _, key := range unfollowed {
		if value := config[key[0]]; value != nil && fmt.Sprint(value) != key[1] {
			a.unknown = append(a.unknown, fmt.Sprintf("there is no sampler for %s", key[0]))
		}
	}
	return a
}

// Follow changes s as the model recommends, except where isGiven says that the user has
// set a flag. It returns the changes as flags, and the reasons for what it leaves out.
func (a Advice) Follow(s sample.Settings, isGiven func(flag string) bool) (_ sample.Settings, changes, left []string) {
	left = slices.Clone(a.unknown)
	for _, row := range advisable {
		value, recommended := a.values[row.flag]
		if !recommended || isGiven(row.flag) {
			continue
		}
		changed := s
		if err := decodeSetting(value, row.field(&changed)); err != nil || changed.Validate() != nil {
			left = append(left, fmt.Sprintf("%s cannot be %.60s", row.flag, value))
		} else if !reflect.DeepEqual(changed, s) {
			s, changes = changed, append(changes, row.flag+" "+value)
		}
	}
	return s, changes, left
}

func decodeSetting(text string, field any) (err error) {
	order, isOrder := field.(*[]sample.Stage)
	if !isOrder {
		return json.Unmarshal([]byte(text), field)
	}
	var names string
	if err = json.Unmarshal([]byte(text), &names); err == nil {
		*order, err = sample.ParseSamplers(names)
	}
	return err
}

// Sampling returns s, changed as the model recommends if follow is set. A line says what that changes, or would.
func (r *Runner) Sampling(s sample.Settings, follow bool, isGiven func(flag string) bool) sample.Settings {
	followed, changes, left := r.Advice.Follow(s, isGiven)
	flags := strings.Join(changes, " ")
	switch {
	case !follow && changes != nil:
		r.Notice(fmt.Sprintf("the model recommends other sampling (%s), which --model-defaults takes", flags))
		return s
	case !follow:
		return s
	case changes != nil:
		r.Notice("sampling as the model recommends: " + flags)
	case len(r.Advice.values)+len(left) == 0:
		r.Notice("--model-defaults has no effect: the model's files recommend no sampling")
	case left == nil:
		r.Notice("--model-defaults has no effect: the model recommends nothing but what is set already, or what flags override")
	}
	for _, reason := range left {
		r.Notice("--model-defaults leaves out a part of the model's advice: " + reason)
	}
	return followed
}
