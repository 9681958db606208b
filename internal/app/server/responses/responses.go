// Package responses answers OpenAI's Responses API. It stores nothing, so each request holds its whole conversation.
//
// It is one of Lockstep's insides, with no compatibility promise.
package responses

import (
	"net/http"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

// Routes lists the dialect's routes. They answer with and without /v1.
func Routes() (routes []api.Route) {
	names := map[string]string{
		"messages": "input", "prompt": "input", "max_tokens": "max_output_tokens",
		"response_format": "text.format", "reasoning_effort": "reasoning.effort",
	}
	for _, prefix := range []string{"/v1", ""} {
		routes = append(routes,
			api.Route{Method: http.MethodPost, Path: prefix + "/responses", Handle: respond, Names: names},
			api.Route{Method: http.MethodPost, Path: prefix + "/responses/input_tokens", Handle: countTokens, Names: names},
		)
	}
	return routes
}

func respond(x *api.Exchange) error {
	r, err := parse(x)
	if err != nil {
		return err
	}
	w := newWriter(x, r)
	if err := x.Generate(&r.Request, w.add); err != nil || r.Stream {
		return err
	}
	return x.SendJSON(w.response)
}

func countTokens(x *api.Exchange) error {
	r, err := parse(x)
	if err != nil {
		return err
	}
	rendered, err := x.Render(r.Conversation)
	if err != nil {
		return err
	}
	return x.SendJSON(map[string]any{"object": "response.input_tokens", "input_tokens": len(rendered.Tokens)})
}
