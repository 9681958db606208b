package jinja

import (
	"bytes"
	"encoding/json"
	"strings"
)

// FromJSON turns a user's JSON into a template's value. Objects keep the order of their keys, which prompts show.
func FromJSON(data []byte) (any, error) {
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil { // this also bounds the nesting
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decodeValid(decoder), nil
}

// decodeValid reads the next value of JSON that has been checked, so that no token can fail.
func decodeValid(decoder *json.Decoder) any {
	token, _ := decoder.Token()
	switch token := token.(type) {
	case string:
		return Foreign(token)
	case json.Number:
		if n, err := token.Int64(); err == nil {
			return n
		}
		if !strings.ContainsAny(string(token), ".eE") {
			return hugeInt(token)
		}
		x, _ := token.Float64() // out of range is infinite, as in Python
		return x
	case json.Delim:
		items := []any{}
		for decoder.More() {
			items = append(items, decodeValid(decoder))
		}
		if closing, _ := decoder.Token(); closing == json.Delim(']') {
			return items
		}
		object := &Dict{}
		for i := 0; i < len(items); i += 2 {
			object.set(items[i], items[i+1])
		}
		return object
	}
	return token // a boolean or nil
}
