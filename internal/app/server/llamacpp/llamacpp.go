// Package llamacpp answers the routes that are llama-server's own.
//
// It is one of Lockstep's insides, with no compatibility promise.
package llamacpp

import (
	"cmp"
	"net/http"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/server/openai"
)

// Routes lists the dialect's routes.
func Routes() []api.Route {
	const get, post = http.MethodGet, http.MethodPost
	noRanking := refuse("this server ranks no documents; it only generates text")
	routes := []api.Route{
		{Method: post, Path: "/completion", Handle: complete, Names: names},
		{Method: post, Path: "/infill", Handle: infill, Names: names},
		{Method: post, Path: "/tokenize", Handle: tokenize},
		{Method: post, Path: "/detokenize", Handle: detokenize},
		{Method: post, Path: "/apply-template", Handle: applyTemplate},
		{Method: get, Path: "/props", Handle: props},

		{Method: post, Path: "/embedding", Handle: refuse("this server has no embeddings; it only generates text")},
		{Method: post, Path: "/rerank", Handle: noRanking},
		{Method: post, Path: "/v1/rerank", Handle: noRanking},
		{Method: get, Path: "/slots", Handle: refuse("requests share one cache, so there are no slots; /metrics has the load")},
		{Method: get, Path: "/lora-adapters", Handle: refuse("adapters are not supported; merge one into the model")},
	}
	for i := range routes {
		routes[i].Failure = failure
	}
	return routes
}

var names = map[string]string{"response_format": "json_schema", "format": "json_schema", "n": "n_cmpl"}

type object = map[string]any

func notSupported(reason string) error {
	return api.Refuse(http.StatusBadRequest, "not_supported", reason)
}

func refuse(reason string) func(*api.Exchange) error {
	return func(*api.Exchange) error { return notSupported(reason) }
}

// errorTypes has llama-server's type for a code, where it is not OpenAI's.
var errorTypes = map[string]string{
	"context_length_exceeded": "exceed_context_size_error", "not_supported": "not_supported_error",
	"queue_full": "unavailable_error", "shutting_down": "unavailable_error", "model_unavailable": "unavailable_error",
}

func failure(e *api.Error) any {
	return object{"error": object{"code": e.Status, "message": e.Message, "type": cmp.Or(errorTypes[e.Code], e.Type)}}
}

// inQueue does costly work in one of the queue's places.
func inQueue(x *api.Exchange, work func() error) error {
	leave, err := x.Admit()
	if err != nil {
		return err
	}
	defer leave()
	return work()
}

func applyTemplate(x *api.Exchange) error {
	conversation, err := openai.ParseConversation(x)
	if err != nil {
		return err
	}
	prompt, err := x.Render(conversation)
	if err != nil {
		return err
	}
	return x.SendJSON(object{"prompt": prompt.Text})
}
