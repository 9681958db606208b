package api

import (
	"slices"
	"strings"
)

// NotInPrompt takes what clients send back with their copy of a reply.
var NotInPrompt = Ignored("it is no part of the prompt")

// CacheControl takes Anthropic's marks of what to cache.
var CacheControl = Ignored("the cache is always on")

// Text reads a message's content: a string, or parts of these types, which line feeds join, as in llama.cpp and vLLM.
func (v Value) Text(types ...string) (string, error) {
	parts, err := v.parts(types...)
	return strings.Join(parts, "\n"), err
}

func (v Value) parts(types ...string) (parts []string, err error) {
	if !v.IsArray() {
		parts = make([]string, 1)
		return parts, v.Into(&parts[0])
	}
	err = v.Each(func(v Value) error {
		part, err := v.TextPart(types...)
		parts = append(parts, part)
		return err
	})
	return parts, err
}

// TextPart reads one part, and refuses an image or any other type by name.
func (v Value) TextPart(types ...string) (string, error) {
	kind, err := v.Type()
	if err != nil {
		return "", err
	}
	if !slices.Contains(types, kind) {
		return "", v.Refuse(`the type %.40q is not supported; this server reads only parts of the type %q`, kind, types[0])
	}
	var text *string
	err = v.Object(Fields{
		"type": new(string), "text": &text, "cache_control": CacheControl,
		"annotations": NotInPrompt, "logprobs": NotInPrompt, "citations": NotInPrompt,
	})
	if err != nil {
		return "", err
	}
	if text == nil {
		return "", v.Missing("text", "")
	}
	return *text, nil
}

// setPrediction reads OpenAI's predicted output. Its parts are pieces of one text.
func (r *Request) setPrediction(v Value) error {
	var kind string
	err := v.Object(Fields{
		"type": OneOf(&kind, "content"),
		"content": func(v Value) error {
			parts, err := v.parts("text")
			r.Prediction = new(strings.Join(parts, ""))
			return err
		},
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return v.Missing("type", `use "content"`)
	case r.Prediction == nil:
		return v.Missing("content", "give a string, or a list of text parts")
	}
	return nil
}
