package textfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
)

// ReadJSON reads a JSON file into value. If the file does not exist, the error matches [os.ErrNotExist].
func ReadJSON(path string, value any) error {
	text, err := Read(path)
	if err != nil {
		return err
	}
	return ParseJSON(path, text, value)
}

// ParseJSON is [json.Unmarshal] with errors that give the file's name, the place and the cause.
func ParseJSON(name, text string, value any) error {
	if err := Placeholder(name, text); err != nil {
		return err
	}
	err := json.Unmarshal([]byte(text), value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if endsEarly(text) {
			return fmt.Errorf("%s is cut short: the JSON stops at %s; download or save it again",
				name, position(text, len(text)))
		}
		return fmt.Errorf("%s is not valid JSON at %s: %w", name, position(text, int(syntax.Offset)-1), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		what := "the file"
		if wrong.Field != "" {
			what = fmt.Sprintf("%q", wrong.Field)
		}
		return fmt.Errorf("%s, %s: %s must be %s, not a JSON %s",
			name, position(text, int(wrong.Offset)-1), what, describe(wrong.Type), wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// endsEarly reports whether text is the valid start of a JSON value.
func endsEarly(text string) bool {
	return errors.Is(json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

// Placeholder returns an error if text is what a failed download leaves in place of a file: nothing, a Git LFS
// pointer or a web page.
func Placeholder(name, text string) error {
	text = strings.TrimSpace(text)
	head := strings.ToLower(text[:min(len(text), 64)])
	switch {
	case text == "":
		return fmt.Errorf("%s is empty; download or save it again", name)
	case strings.HasPrefix(head, "version https://git-lfs"):
		return fmt.Errorf("%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", name)
	case strings.HasPrefix(head, "<!doctype html"), strings.HasPrefix(head, "<html"):
		return fmt.Errorf("%s is an HTML page, not the file itself; download it again from its raw link", name)
	}
	return nil
}

// describe names a Go type in JSON's terms.
func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Float32, reflect.Float64:
		return "a number"
	case reflect.Slice, reflect.Array:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a whole number in range"
}
