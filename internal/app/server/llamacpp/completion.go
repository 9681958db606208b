package llamacpp

import (
	"encoding/json"
	"slices"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

func complete(x *api.Exchange) error {
	r := new(request)
	var prompts []mixed
	err := r.parse(x, api.Fields{"prompt": func(v api.Value) (err error) {
		prompts, err = readPrompts(v)
		return err
	}})
	switch {
	case err != nil:
		return err
	case len(prompts) == 0:
		return api.Invalid("prompt", "give a string, an array of strings and token ids, or an array of such prompts")
	}
	err = inQueue(x, func() error {
		for _, prompt := range prompts {
			if len(prompt) != 1 {
				prompt = mixed{{IDs: prompt.encode(x.Model.Tokenizer(), turn.EncodeOptions{BOS: true, Control: true})}}
			}
			r.Prompts = append(r.Prompts, prompt[0])
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.generate(x)
}

// readPrompts takes an array for several prompts unless it holds an id.
func readPrompts(v api.Value) (prompts []mixed, err error) {
	add := func(v api.Value) error {
		if len(prompts) == turn.MaxChoices {
			return api.Invalid("prompt", "the limit is %d prompts", turn.MaxChoices)
		}
		prompts = append(prompts, nil)
		prompt := &prompts[len(prompts)-1]
		if v.IsObject() {
			return v.Object(api.Fields{"prompt_string": prompt.read, "multimodal_data": api.Unsupported("this server reads only text", `[]`)})
		}
		return prompt.read(v)
	}
	isID := func(item json.RawMessage) bool { return item[0] == '-' || '0' <= item[0] && item[0] <= '9' }
	if items := []json.RawMessage(nil); v.IsArray() && v.Into(&items) == nil && !slices.ContainsFunc(items, isID) {
		err = v.Each(add)
	} else {
		err = add(v)
	}
	return prompts, err
}

func infill(x *api.Exchange) error {
	r := new(request)
	var gap turn.Gap
	var prefix, suffix *string
	var line string
	addFile := func(v api.Value) error {
		var text *string
		name := "tmp"
		if err := v.Object(api.Fields{"filename": &name, "text": &text, "time": api.NotInPrompt}); err != nil {
			return err
		}
		if text == nil {
			return v.Missing("text", "")
		}
		gap.Files = append(gap.Files, turn.File{Name: name, Text: *text})
		return nil
	}
	err := r.parse(x, api.Fields{
		"input_prefix": &prefix, "input_suffix": &suffix, "prompt": &line,
		"input_extra": func(v api.Value) error { return v.Each(addFile) },
	})
	switch {
	case err != nil:
		return err
	case !x.Model.CanFill():
		return notSupported("this model has no fill-in tokens; serve one that was trained to fill in the middle, such as Qwen2.5-Coder")
	case prefix == nil:
		return api.Invalid("input_prefix", "is missing; give the text before the gap, which may be empty")
	case suffix == nil:
		return api.Invalid("input_suffix", "is missing; give the text after the gap, which may be empty")
	}
	gap.Prefix, gap.Suffix = *prefix+line, *suffix
	err = inQueue(x, func() error {
		if x.Model.Fill(&r.Request.Request, gap) < len(gap.Files) {
			x.Notes.Add("input_extra", "its first entries are left out, since the context has no room for them")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.generate(x)
}
