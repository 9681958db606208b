// Package anthropic answers Anthropic's Messages API.
//
// It is one of Lockstep's insides, with no compatibility promise.
package anthropic

import (
	"cmp"
	"net/http"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

// Routes lists the dialect's routes.
func Routes() []api.Route {
	return []api.Route{
		{Method: http.MethodPost, Path: "/v1/messages", Handle: create, Failure: failure, Names: names},
		{Method: http.MethodPost, Path: "/v1/messages/count_tokens", Handle: countTokens, Failure: failure, Names: names},
	}
}

var names = map[string]string{
	"prompt": "messages", "continue_final_message": "messages", "stop": "stop_sequences",
	"response_format": "output_config.format", "format": "output_config.format", "reasoning_effort": "thinking",
}

type object = map[string]any

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusRequestTimeout:        "timeout_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

func failure(e *api.Error) any {
	kind := cmp.Or(errorTypes[e.Status], "invalid_request_error")
	return object{"type": "error", "error": object{"type": kind, "message": e.Message}}
}

func countTokens(x *api.Exchange) error {
	r, err := parse(x)
	if err != nil {
		return err
	}
	prompt, err := x.Render(r.Conversation)
	if err != nil {
		return err
	}
	return x.SendJSON(object{"input_tokens": len(prompt.Tokens)})
}
