package receipt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

type object = map[string]json.RawMessage

// members returns a value's, as JSON.
func members(value any) (o object) {
	_ = json.Unmarshal(marshal(value), &o)
	return o
}

// Read returns the receipts in some JSON: a receipt, a response that carries one or has one in each of its choices,
// or a list of those.
func Read(data json.RawMessage) (receipts []*Receipt, err error) {
	var list []json.RawMessage
	if json.Unmarshal(data, &list) != nil {
		list = []json.RawMessage{data}
	}
	for _, item := range list {
		for _, data := range unwrap(item) {
			r, err := parse(data)
			if err != nil {
				return nil, err
			}
			receipts = append(receipts, r)
		}
	}
	if receipts == nil {
		return nil, errNone
	}
	return receipts, nil
}

var errNone = errors.New(`it holds no receipt; make one with --receipt FILE, or with "receipt": true in a request`)

func unwrap(data json.RawMessage) (receipts []json.RawMessage) {
	var response struct {
		Receipt json.RawMessage
		Choices []struct{ Receipt json.RawMessage }
	}
	if json.Unmarshal(data, &response) != nil || response.Receipt == nil {
		return []json.RawMessage{data}
	}
	for _, choice := range response.Choices {
		if choice.Receipt != nil {
			receipts = append(receipts, choice.Receipt)
		}
	}
	if receipts == nil {
		return []json.RawMessage{response.Receipt}
	}
	return receipts
}

func parse(data json.RawMessage) (*Receipt, error) {
	var given object
	if json.Unmarshal(data, &given) != nil || given["version"] == nil && given["model_hash"] == nil {
		return nil, errNone
	}
	r := new(Receipt)
	if json.Unmarshal(given["version"], &r.Version) == nil && r.Version > Version {
		return nil, fmt.Errorf("the receipt has version %d, and this release reads up to version %d; verify it with a later Lockstep", r.Version, Version)
	}
	err := cmp.Or(hasMembersOf(r, data, ""), hasMembersOf(r.Model, given["model"], "model."), hasMembersOf(r.Settings, given["settings"], "settings."))
	if err == nil {
		err = json.Unmarshal(data, r)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be %.40s", mismatch.Field, mismatch.Value)
	}
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the receipt is damaged: %w; get another copy", err)
	}
	return r, nil
}

// hasMembersOf wants the very names, so that no other reader of the receipt can take it to say something else.
func hasMembersOf(value any, data json.RawMessage, path string) error {
	var given object
	_ = json.Unmarshal(data, &given) // what is no object lacks every member
	wanted := members(value)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if given[name] == nil || string(given[name]) == "null" {
			return fmt.Errorf("it lacks %s%s", path, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if wanted[name] == nil {
			return fmt.Errorf("version %d has no %s%.40q", Version, path, name)
		}
	}
	return nil
}

var digest = regexp.MustCompile(`^[0-9a-f]{64}$`)

func (r *Receipt) validate() error {
	s := &r.Settings
	for _, c := range []struct {
		name  string
		valid bool
	}{
		{"version", r.Version == Version},
		{"model_hash", digest.MatchString(r.ModelHash)},
		{"model.weights", digest.MatchString(r.Model.Weights)},
		{"model.tokenizer", digest.MatchString(r.Model.Tokenizer)},
		{"model.template", digest.MatchString(r.Model.Template) || r.Model.Template == "" && s.Kind == Text},
		{"prompt_tokens", len(r.PromptTokens) > 0},
		{"finish_reason", r.FinishReason == "stop" || r.FinishReason == "length"},
		{"logits_sha256", digest.MatchString(r.LogitsSHA256)},
		{"settings.choice", s.Choice >= 0},
		{"settings.max_tokens", s.MaxTokens >= 0 && s.MaxTokens <= math.MaxInt32},
		{"settings.kind", slices.Contains([]string{Text, Chat, Continued}, s.Kind)},
		{"settings.reasoning", slices.Contains([]string{Unasked, Asked, Open, Begun}, s.Reasoning)},
		{"settings.tool_choice", s.ToolChoice == "" || s.Kind != Text && (s.ToolChoice == "auto" || s.ToolChoice == "required")},
	} {
		if !c.valid {
			return fmt.Errorf("%s has a value that it cannot have", c.name)
		}
	}
	if setting, ok := errors.AsType[*sample.SettingError](r.Sampling().Validate()); ok {
		return fmt.Errorf("settings.%s has a value that it cannot have", setting.Field)
	}
	return nil
}
