package api

import (
	"bytes"
	"context"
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
	maxItems       = 1 << 14 // of a list of messages, or of their parts
	maxTools       = 128
	MaxTopLogprobs = 20
	maxStops       = 32
	maxStopBytes   = 1024
)

// A body's values may take many times its size in memory. So one beyond largeBody takes its place
// in the queue before the rest of it is read, and only Benches of them are taken apart at once.
const (
	largeBody = 64 << 10
	Benches   = 2
)

// Decode reads the body, which is an object with these fields.
func (x *Exchange) Decode(known Fields) error {
	data, err := readBody(x)
	if err != nil {
		return err
	}
	return x.atBench(func() error {
		text, err := textfile.Decode("the body", data)
		if err != nil {
			return Invalid("", "%v", err)
		}
		if nesting(text) > maxNesting {
			return Invalid("", "the body is nested deeper than the limit of %d levels", maxNesting)
		}
		return Value{Raw: []byte(text), Notes: &x.Notes}.Object(known)
	})
}

// atBench does work whose memory follows the size of the body.
func (x *Exchange) atBench(work func() error) error {
	if x.leave != nil {
		select {
		case x.Benches <- struct{}{}:
			defer func() { <-x.Benches }()
		case <-x.Request.Context().Done():
			return context.Cause(x.Request.Context())
		}
	}
	return work()
}

// readBody returns a request's body, if it is within the limits.
func readBody(x *Exchange) ([]byte, error) {
	errTooLarge := Refuse(http.StatusRequestEntityTooLarge, "body_too_large",
		fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20))
	if x.Request.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, Refuse(http.StatusUnsupportedMediaType, "unsupported_encoding", "send the body without compression")
	}
	var data bytes.Buffer
	body := http.MaxBytesReader(x.ResponseWriter, x.Request.Body, maxBodyBytes)
	_, err := data.ReadFrom(io.LimitReader(body, largeBody))
	if err == nil && data.Len() == largeBody {
		if x.leave, err = x.Admit(); err != nil {
			_, _ = io.Copy(io.Discard, body) // many clients read no refusal until they have sent it all
			return nil, err
		}
		data.Grow(max(int(x.Request.ContentLength)-largeBody, 0) + bytes.MinRead)
		_, err = data.ReadFrom(body)
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Refuse(http.StatusRequestTimeout, "timeout", fmt.Sprintf("the body did not arrive within %v", x.Timeout))
	case err != nil:
		return nil, Invalid("", "the body was cut short")
	}
	return data.Bytes(), nil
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
