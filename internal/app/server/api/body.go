package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// The limits of one request. docs/server.md states them.
const (
	maxBodyBytes   = 4 << 20
	maxNesting     = 64
	maxTools       = 128
	MaxTopLogprobs = 20
	maxStops       = 32
	maxStopBytes   = 1024
)

// Decode reads the body, which is an object with these fields.
func (x *Exchange) Decode(known Fields) error {
	body, err := readBody(x)
	if err != nil {
		return err
	}
	return Value{Raw: body, Notes: &x.Notes}.Object(known)
}

// readBody returns a request's body as UTF-8, if it is within the limits.
func readBody(x *Exchange) ([]byte, error) {
	errTooLarge := Refuse(http.StatusRequestEntityTooLarge, "body_too_large",
		fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20))
	if x.Request.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, Refuse(http.StatusUnsupportedMediaType, "unsupported_encoding", "send the body without compression")
	}
	data, err := io.ReadAll(http.MaxBytesReader(x.ResponseWriter, x.Request.Body, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Refuse(http.StatusRequestTimeout, "timeout", fmt.Sprintf("the body did not arrive within %v", x.Timeout))
	case err != nil:
		return nil, Invalid("", "the body was cut short")
	}
	text, err := textfile.Decode("the body", data)
	if err != nil {
		return nil, Invalid("", "%v", err)
	}
	if nesting(text) > maxNesting {
		return nil, Invalid("", "the body is nested deeper than the limit of %d levels", maxNesting)
	}
	return []byte(text), nil
}

// nesting returns the greatest depth of JSON text, without parsing it.
func nesting(text string) (deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		}
	}
	return deepest
}
