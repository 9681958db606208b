package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Error is a failure in OpenAI's shape.
type Error struct {
	Status  int     `json:"-"`
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *Error) Error() string { return e.Message }

// statusClientGone is nginx's code for a client that left before its reply. It appears only in logs and metrics.
const statusClientGone = 499

var (
	// ErrDraining ends the replies that outlast the server's drain.
	ErrDraining   = Refuse(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down; send the request again")
	errClientGone = Refuse(statusClientGone, "client_gone", "the client has gone, or has stopped reading")
)

// Refuse returns an error whose type follows from its status.
func Refuse(status int, code, message string) *Error {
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
	return &Error{Status: status, Message: message, Type: kind, Code: code}
}

// Invalid refuses a request for one of its fields, or for its whole body if param is empty.
func Invalid(param, format string, args ...any) *Error {
	e := Refuse(http.StatusBadRequest, "invalid_request", fmt.Sprintf(format, args...))
	if param != "" {
		e.Param, e.Message = &param, param+": "+e.Message
	}
	return e
}

// Unavailable says why the model can answer no more.
func Unavailable(cause error) *Error {
	return Refuse(http.StatusServiceUnavailable, "model_unavailable", cause.Error())
}

// classify gives any error a status.
func (x *Exchange) classify(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if e, ok := errors.AsType[*turn.SettingError](err); ok {
		return Invalid(x.ownName(e.Field), "%s", e.Problem)
	}
	if e, ok := errors.AsType[*turn.RequestError](err); ok {
		refusal := Invalid(x.ownName(e.Field), "%s", e.Problem)
		if errors.Is(err, turn.ErrContext) {
			refusal.Code, refusal.Message = "context_length_exceeded", e.Problem // clients know this code
		}
		return refusal
	}
	switch {
	case errors.Is(err, turn.ErrNoToken):
		return Invalid("", "%v", err)
	case errors.Is(err, turn.ErrNoMemory):
		return Refuse(http.StatusInsufficientStorage, "out_of_memory", err.Error())
	case errors.Is(err, context.Canceled):
		return errClientGone
	case errors.Is(err, turn.ErrClosed):
		return ErrDraining
	}
	return Refuse(http.StatusInternalServerError, "internal_error", err.Error())
}
