package llamacpp

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// request is what /completion and /infill have in common.
type request struct {
	api.Request
	lines                 lineLimits
	returnTokens, noPings bool
	only                  []string // the fields of the result that are wanted, if not all
}

func (r *request) parse(x *api.Exchange, own api.Fields) error {
	choices := api.Between(&r.N, 1, turn.MaxChoices)
	noShifts := api.Ignored("nothing is ever cut from a prompt, and a reply ends when the context is full")
	err := x.Parse(&r.Request, own, api.Fields{
		"n_predict": r.SetMaxTokens, "max_tokens": r.SetMaxTokens, "stop": r.SetStop, "n_cmpl": choices, "n": choices,
		"seed": r.setSeed, "samplers": r.setSamplers, "json_schema": r.SetSchema, "response_format": r.SetResponseFormat,
		"n_probs": api.Between(&r.TopLogprobs, 0, api.MaxTopLogprobs), "return_tokens": &r.returnTokens, "response_fields": &r.only,
		"n_indent": &r.lines.indent, "t_max_predict_ms": api.Between(&r.lines.milliseconds, -1, math.MaxInt32),
		"sse_ping_interval": r.setPings,

		"post_sampling_probs": api.Unsupported("n_probs gives the log-probabilities before any sampler", "false"),
		"n_keep":              noShifts, "n_discard": noShifts,
		"id_slot":           api.Ignored("requests share one cache, so there are no slots"),
		"n_cache_reuse":     api.Ignored("only a common prefix is reused, since a shifted cache would change the reply"),
		"t_max_prompt_ms":   api.Ignored("a prompt is always read whole"),
		"timings_per_token": api.Ignored("timings come once, at the end"),
		"return_progress":   api.Ignored("the prompt's progress is not reported"),
	})
	r.Logprobs = r.TopLogprobs > 0
	if r.lines.indent > 0 || r.lines.milliseconds > 0 {
		r.NewCut = r.lines.newCut
	}
	return err
}

func (r *request) setSeed(v api.Value) error {
	if seed := 0.0; v.Into(&seed) == nil && seed == randomSeed {
		v.Raw = []byte("-1")
	}
	return r.SetSeed(v)
}

// setSamplers lets through the sampler that llama.vim always names.
func (r *request) setSamplers(v api.Value) error {
	names, err := v.Strings()
	if err == nil && slices.Contains(names, "infill") {
		v.Notes.Add(v.Path, "there is no infill sampler; the others run")
		v.Raw, err = json.Marshal(slices.DeleteFunc(names, func(name string) bool { return name == "infill" }))
	}
	if err != nil {
		return err
	}
	return r.SetSamplers(v)
}

func (r *request) setPings(v api.Value) error {
	var seconds int
	err := v.Into(&seconds)
	if r.noPings = seconds < 0; !r.noPings {
		v.Notes.Add(v.Path, "pings have a fixed interval; -1 turns them off")
	}
	return err
}
