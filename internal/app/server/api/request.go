package api

import (
	"maps"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Request is what every route that generates has in common.
type Request struct {
	turn.Request
	Stream bool

	limited   bool // it has a limit of its own on the reply's length
	toolNames []string
}

// Parse reads the body over the server's defaults. Every route takes the samplers, the seed and Lockstep's own
// fields; those that are a route's own come beside them, and win.
func (x *Exchange) Parse(r *Request, own ...Fields) error {
	d := x.Defaults
	r.N, r.Sampling, r.MaxTokens, r.Stop, r.RawReasoning = 1, d.Sampling, d.MaxTokens, d.Stop, d.RawReasoning
	r.Key, r.ToolChoice = x.Key, turn.Auto
	if !d.Seeded {
		r.Sampling.Seed = turn.RandomSeed()
	}
	known := r.commonFields(x.Name)
	for _, more := range slices.Concat([]Fields{r.samplingFields(), unsupported}, own) {
		maps.Copy(known, more)
	}
	if err := x.Decode(known); err != nil {
		return err
	}
	x.Notes.Lines = append(x.Notes.Lines, r.Sampling.Notes()...)
	return r.Sampling.Validate()
}

func (r *Request) commonFields(model string) Fields {
	maxDraft := func(v Value) error {
		r.MaxDraft = new(int)
		return Between(r.MaxDraft, 0, math.MaxInt32)(v)
	}
	byTheClock, noAccounts := Ignored("the draft's size is chosen by the clock"), Ignored("the server keeps no records")
	return Fields{
		"model": func(v Value) error {
			var name string
			err := v.Into(&name)
			if name != model {
				v.Notes.Add("model", "this server has one model")
			}
			return err
		},
		"stream": &r.Stream, "prediction": r.setPrediction, "cache_salt": &r.Salt, "receipt": &r.Receipt,
		"speculative":       Nested(Fields{"n_max": maxDraft, "n_min": byTheClock, "p_min": byTheClock}),
		"speculative.n_max": maxDraft, "speculative.n_min": byTheClock, "speculative.p_min": byTheClock,

		"user": noAccounts, "metadata": noAccounts, "store": noAccounts, "safety_identifier": noAccounts,
		"service_tier":           Ignored("there is one tier"),
		"prompt_cache_key":       Ignored("the cache finds common prefixes by itself; cache_salt keeps requests apart"),
		"prompt_cache_retention": Ignored("the cache keeps a prompt until it needs the room"),
		"cache_prompt":           Ignored("the cache is always on, and never changes a reply"),
	}
}

// SetMaxTokens reads a limit on the reply's length. It has several names, and every limit that is given holds.
func (r *Request) SetMaxTokens(v Value) error {
	var limit int
	err := Between(&limit, -1, math.MaxInt32)(v)
	if !r.limited || limit >= 0 && limit < r.MaxTokens {
		r.MaxTokens, r.limited = limit, limit >= 0
	}
	return err
}

// SetStop reads a stop string, or a list of them.
func (r *Request) SetStop(v Value) error {
	stops, err := v.Strings()
	if err != nil {
		return err
	}
	if len(stops) > maxStops || slices.ContainsFunc(stops, func(stop string) bool { return len(stop) > maxStopBytes }) {
		return v.Refuse("the limit is %d strings of %d bytes", maxStops, maxStopBytes)
	}
	if slices.Contains(stops, "") {
		v.Notes.Add(v.Path, "an empty string stops nothing")
	}
	r.Stop = slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
	return nil
}
