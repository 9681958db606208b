// Package openai answers OpenAI's chat and plain completions, and lists the model.
//
// It is one of Lockstep's insides, with no compatibility promise.
package openai

import (
	"net/http"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

// Routes lists the dialect's routes for a model of this name. They answer with and without /v1.
func Routes(model string) (routes []api.Route) {
	for _, prefix := range []string{"/v1", ""} {
		routes = append(routes,
			api.Route{Method: http.MethodPost, Path: prefix + "/chat/completions", Handle: chat, Names: map[string]string{"prompt": "messages"}},
			api.Route{Method: http.MethodPost, Path: prefix + "/completions", Handle: complete},
			api.Route{Method: http.MethodPost, Path: prefix + "/embeddings", Handle: refuseEmbeddings},
			api.Route{Method: http.MethodGet, Path: prefix + "/models", Handle: listModels},
			api.Route{Method: http.MethodGet, Path: prefix + "/models/" + model, Handle: describeModel},
		)
	}
	return routes
}

func modelObject(x *api.Exchange) map[string]any {
	return map[string]any{
		"id": x.Name, "object": "model", "created": x.Started.Unix(), "owned_by": "lockstep", "max_model_len": x.Model.Context(),
	}
}

func describeModel(x *api.Exchange) error { return x.SendJSON(modelObject(x)) }

func listModels(x *api.Exchange) error {
	return x.SendJSON(map[string]any{"object": "list", "data": []any{modelObject(x)}})
}

func refuseEmbeddings(*api.Exchange) error {
	return api.Invalid("input", "this server has no embeddings; it only generates text")
}
