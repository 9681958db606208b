package server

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
	maxHeaderBytes = 64 << 10
	maxBodyBytes   = 4 << 20
	maxNesting     = 64
	maxChoices     = 64 // prompts times n
	maxTools       = 128
	maxTopLogprobs = 20
	maxStops       = 32
	maxStopBytes   = 1024
)

// readBody returns a request's body as UTF-8, if it is within the limits.
func readBody(x *exchange) ([]byte, error) {
	errTooLarge := refuse(http.StatusRequestEntityTooLarge, "body_too_large",
		fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20))
	if x.request.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := x.request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, refuse(http.StatusUnsupportedMediaType, "unsupported_encoding", "send the body without compression")
	}
	data, err := io.ReadAll(http.MaxBytesReader(x.ResponseWriter, x.request.Body, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "timeout", fmt.Sprintf("the body did not arrive within %v", x.timeout))
	case err != nil:
		return nil, invalid("", "the body was cut short")
	}
	text, err := textfile.Decode("the body", data)
	if err != nil {
		return nil, invalid("", "%v", err)
	}
	if nesting(text) > maxNesting {
		return nil, invalid("", "the body is nested deeper than the limit of %d levels", maxNesting)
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

// admit takes a place in the queue, and returns the function that gives it up.
func (s *Server) admit(x *exchange) (leave func(), err error) {
	select {
	case s.places <- struct{}{}:
		return func() { <-s.places }, nil
	default:
		x.Header().Set("Retry-After", "1")
		return nil, refuse(http.StatusTooManyRequests, "queue_full",
			fmt.Sprintf("the server has its limit of %d requests (--max-requests); try again shortly", cap(s.places)))
	}
}
