package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// apiError is a failure in OpenAI's shape.
type apiError struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

// statusClientGone is nginx's code for a client that left before its reply. It appears only in logs and metrics.
const statusClientGone = 499

var (
	errDraining   = refuse(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down; send the request again")
	errClientGone = refuse(statusClientGone, "client_gone", "the client has gone, or has stopped reading")
)

func refuse(status int, code, message string) *apiError {
	kind := "invalid_request_error"
	switch {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusForbidden:
		kind = "permission_error"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return &apiError{status: status, Message: message, Type: kind, Code: code}
}

// invalid refuses a request for one of its fields, or for its whole body if param is empty.
func invalid(param, format string, args ...any) *apiError {
	e := refuse(http.StatusBadRequest, "invalid_request", fmt.Sprintf(format, args...))
	if param != "" {
		e.Param, e.Message = &param, param+": "+e.Message
	}
	return e
}

func unavailable(cause error) *apiError {
	return refuse(http.StatusServiceUnavailable, "model_unavailable", cause.Error())
}

// classify gives any error a status.
func classify(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	if e, ok := errors.AsType[*sample.SettingError](err); ok {
		return invalid(e.Field, "%s", e.Problem)
	}
	if errors.Is(err, engine.ErrContext) {
		return refuse(http.StatusBadRequest, "context_length_exceeded", err.Error()) // clients know this code
	}
	if e, ok := errors.AsType[*engine.RequestError](err); ok {
		return invalid(e.Field, "%s", e.Problem)
	}
	switch {
	case errors.Is(err, sample.ErrNoToken):
		return invalid("", "%v", err)
	case errors.Is(err, context.Canceled):
		return errClientGone
	case errors.Is(err, engine.ErrClosed):
		return errDraining
	}
	return refuse(http.StatusInternalServerError, "internal_error", err.Error())
}
