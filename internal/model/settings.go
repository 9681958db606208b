package model

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
)

// Settings gives a family its own keys, from GGUF's metadata or from
// config.json, and keeps the first failure.
type Settings struct {
	gguf      *keys                      // or nil, for a folder
	loader    *Loader                    // with gguf, for what only its tensors say
	json      map[string]json.RawMessage // with the keys of the RoPE's settings among the others
	modelType string                     // or empty, for GGUF
	used      map[string]bool
	err       error
}

// setting returns the value of a key, or fallback if it is absent. A format that
// has no such key leaves its half of the name empty.
func setting[T any](s *Settings, key Name, fallback T) T {
	text, err := s.json[key.Folder], error(nil)
	if s.gguf != nil {
		text, err = json.Marshal(s.gguf.plain(s.gguf.prefix+key.GGUF, fallback))
	} else {
		s.used[key.Folder] = true
	}
	if err != nil || text != nil && json.Unmarshal(text, &fallback) != nil {
		s.fail(impossible("%s cannot be %.40s", s.spell(key), cmp.Or(string(text), "infinite or NaN")))
	}
	return fallback
}

// plain returns a key's value in the form of like: one number for a list of equal ones, and a list of any width as ints.
func (k *keys) plain(key string, like any) any {
	list, _ := k.Floats(key)
	switch like.(type) {
	case int, float32, float64:
		if len(list) > 0 && slices.Min(list) == slices.Max(list) {
			return reflect.ValueOf(k.Metadata[key]).Index(0).Interface()
		}
	}
	if ints, err := k.Ints(key); err == nil { // JSON would spell bytes in base64
		return ints
	}
	return k.Metadata[key]
}

// unlessNull is like setting, for a key whose null in config.json turns it off.
func unlessNull[T any](s *Settings, key Name, fallback T) (value T) {
	if string(s.json[key.Folder]) == "null" {
		return value
	}
	return setting(s, key, fallback)
}

// spell is a key as the file has it.
func (s *Settings) spell(key Name) string {
	if s.gguf != nil {
		return s.gguf.prefix + key.GGUF
	}
	return key.Folder
}

func (s *Settings) fail(err error) { s.err = cmp.Or(s.err, err) }

// read lets c's family change it.
func (s *Settings) read(c *Config) error {
	if own := Families[c.Architecture].Settings; own != nil {
		own(s, c)
	}
	s.refuseExperts(c)
	return s.err
}

// flag is a boolean that may be written as 0 or 1.
type flag bool

func (f *flag) UnmarshalJSON(text []byte) error {
	if *f = string(text) == "1"; *f || string(text) == "0" {
		return nil
	}
	return json.Unmarshal(text, (*bool)(f))
}
