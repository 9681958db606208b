package server

import (
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// request is what chat and plain completions have in common.
type request struct {
	engine.Request // all but the prompt, the grammar and the choice's index

	n                            int
	stream, streamUsage, sources bool
	format                       *grammar.Form // of the reply; nil if it is free
	salt                         string
	predicted                    *string
	noEffect                     []string
}

// parse reads the body: the common fields, over the server's defaults, and those of one route.
func (s *Server) parse(x *exchange, r *request, own fields) error {
	defaults := s.config.Defaults
	r.n, r.Sampling, r.MaxTokens, r.Stop = 1, defaults.Sampling, defaults.MaxTokens, defaults.Stop
	if !defaults.Seeded {
		r.Sampling.Seed = randomSeed()
	}
	known := r.fields(s.name)
	maps.Copy(known, r.samplingFields())
	maps.Copy(known, own)
	body, err := readBody(x)
	if err != nil {
		return err
	}
	if err := (value{raw: body}).object(known); err != nil {
		return err
	}
	r.Scope = kv.NewScope(presentedKey(x.request), r.salt)
	if !r.stream && r.sources {
		r.ignore("token_sources", "the reply is not streamed")
	}
	if !r.stream && r.streamUsage {
		r.ignore("stream_options", "the reply is not streamed")
	}
	r.noEffect = append(r.noEffect, r.Sampling.Notes()...)
	return r.Sampling.Validate()
}

// randomSeed stays small enough for JavaScript's numbers, so that any client can send it back.
func randomSeed() uint64 { return uint64(rand.Uint32()) }

func (r *request) fields(model string) fields {
	limited := false
	maxTokens := func(v value) error { // it has three names, and every limit that is given holds
		var limit int
		err := between(&limit, -1, math.MaxInt32)(v)
		if !limited || limit >= 0 && limit < r.MaxTokens {
			r.MaxTokens, limited = limit, limit >= 0
		}
		return err
	}
	maxDraft := func(v value) error {
		r.MaxDraft = new(int)
		return between(r.MaxDraft, 0, math.MaxInt32)(v)
	}
	const byTheClock, noAccounts = "the draft's size is chosen by the clock", "the server keeps no records"
	return fields{
		"model": func(v value) error {
			var name string
			err := v.into(&name)
			if name != model {
				r.ignore("model", "this server has one model")
			}
			return err
		},
		"n":          between(&r.n, 1, maxChoices),
		"max_tokens": maxTokens, "max_completion_tokens": maxTokens, "n_predict": maxTokens,
		"stop":   r.setStop,
		"stream": &r.stream,
		"stream_options": nested(fields{
			"include_usage":          &r.streamUsage,
			"include_obfuscation":    r.ignored("events are never padded"),
			"continuous_usage_stats": r.ignored("usage comes once, at the end"),
		}),
		"prediction":      r.setPrediction,
		"cache_salt":      &r.salt,
		"token_sources":   &r.sources,
		"response_format": r.setResponseFormat,
		"json_schema":     r.setSchema,
		"speculative": nested(fields{
			"n_max": maxDraft, "n_min": r.ignored(byTheClock), "p_min": r.ignored(byTheClock),
		}),
		"speculative.n_max": maxDraft,
		"speculative.n_min": r.ignored(byTheClock),
		"speculative.p_min": r.ignored(byTheClock),

		"user": r.ignored(noAccounts), "metadata": r.ignored(noAccounts), "store": r.ignored(noAccounts),
		"safety_identifier":      r.ignored(noAccounts),
		"service_tier":           r.ignored("there is one tier"),
		"prompt_cache_key":       r.ignored("the cache finds common prefixes by itself; cache_salt keeps requests apart"),
		"prompt_cache_retention": r.ignored("the cache keeps a prompt until it needs the room"),
		"cache_prompt":           r.ignored("the cache is always on, and never changes a reply"),
	}
}

func (r *request) samplingFields() fields {
	s, penalized := &r.Sampling, false
	repeatPenalty := func(v value) error {
		if penalized {
			r.ignore("repetition_penalty", "repeat_penalty overrides it")
			return v.into(new(float64))
		}
		penalized = true
		return v.into(&s.RepeatPenalty)
	}
	return fields{
		"seed": r.setSeed, "temperature": &s.Temperature,
		"top_k": &s.TopK, "top_p": &s.TopP, "min_p": &s.MinP, "typical_p": &s.TypicalP, "top_n_sigma": &s.TopNSigma,
		"xtc_probability": &s.XTCProbability, "xtc_threshold": &s.XTCThreshold,
		"mirostat": &s.Mirostat, "mirostat_tau": &s.MirostatTau, "mirostat_eta": &s.MirostatEta,
		"repeat_penalty": repeatPenalty, "repetition_penalty": repeatPenalty, "repeat_last_n": &s.RepeatLastN,
		"presence_penalty": &s.PresencePenalty, "frequency_penalty": &s.FrequencyPenalty,
		"dry_multiplier": &s.DRYMultiplier, "dry_base": &s.DRYBase,
		"dry_allowed_length": &s.DRYAllowedLength, "dry_penalty_last_n": &s.DRYLastN,
		"dry_sequence_breakers": func(v value) (err error) {
			s.DRYBreakers, err = v.strings() // a new list, since the default one is shared
			return err
		},
		"samplers": r.setSamplers, "logit_bias": r.setBias, "ignore_eos": &s.IgnoreEOS,
	}
}

// ignore has the log say, once, why a field changes nothing.
func (r *request) ignore(field, reason string) {
	if note := field + ": " + reason; !slices.Contains(r.noEffect, note) {
		r.noEffect = append(r.noEffect, note)
	}
}

func (r *request) ignored(reason string) func(value) error {
	return func(v value) error {
		r.ignore(v.path[strings.LastIndexByte(v.path, '.')+1:], reason)
		return nil
	}
}

func (r *request) setSeed(v value) error {
	var signed int64
	switch {
	case v.into(&signed) != nil:
		return v.into(&r.Sampling.Seed)
	case signed == -1:
		r.Sampling.Seed = randomSeed()
	default:
		r.Sampling.Seed = uint64(signed)
	}
	return nil
}

func (r *request) setStop(v value) error {
	stops, err := v.strings()
	if err != nil {
		return err
	}
	if len(stops) > maxStops || slices.ContainsFunc(stops, func(stop string) bool { return len(stop) > maxStopBytes }) {
		return v.refuse("the limit is %d strings of %d bytes", maxStops, maxStopBytes)
	}
	if slices.Contains(stops, "") {
		r.ignore("stop", "an empty string stops nothing")
	}
	r.Stop = slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
	return nil
}

// setSamplers takes a list of names, or a string of letters as llama.cpp does.
func (r *request) setSamplers(v value) error {
	names, err := v.strings()
	if err != nil {
		return err
	}
	if r.Sampling.Order, err = sample.ParseSamplers(strings.Join(names, ";")); err != nil && v.isString() {
		r.Sampling.Order, err = sample.ParseSequence(names[0])
	}
	if len(r.Sampling.Order) == 0 {
		r.ignore("samplers", "an empty list means the default order")
	}
	return err
}

// setBias takes OpenAI's {"ID": BIAS} or llama.cpp's [[ID, BIAS]]. A bias of false bans the token.
func (r *request) setBias(v value) error {
	var pairs [][]json.RawMessage
	if v.isArray() {
		if err := v.into(&pairs); err != nil {
			return err
		}
	} else {
		var byToken map[string]json.RawMessage
		if err := v.into(&byToken); err != nil {
			return err
		}
		for _, token := range slices.Sorted(maps.Keys(byToken)) {
			pairs = append(pairs, []json.RawMessage{json.RawMessage(token), byToken[token]})
		}
	}
	r.Sampling.LogitBias = nil
	for _, pair := range pairs {
		if len(pair) != 2 {
			return v.refuse("each entry is a token id and a bias")
		}
		token, err := strconv.ParseInt(string(pair[0]), 10, 32)
		if err != nil {
			return v.refuse("%.40s is not a token id; the tokenize command prints a text's ids", pair[0])
		}
		bias := sample.Bias{Token: int32(token), Value: math.Inf(-1)}
		if string(pair[1]) != "false" {
			if bias.Value, err = strconv.ParseFloat(string(pair[1]), 64); err != nil {
				return v.refuse("the bias of token %d is neither a number nor false", token)
			}
		}
		r.Sampling.LogitBias = append(r.Sampling.LogitBias, bias)
	}
	return nil
}

func (r *request) setResponseFormat(v value) error {
	var kind string
	schemas := 0
	setSchema := func(v value) error {
		schemas++
		return r.setSchema(v)
	}
	err := v.object(fields{
		"type":   oneOf(&kind, "text", "json_object", "json_schema"),
		"schema": setSchema, // where llama.cpp has it
		"json_schema": nested(fields{
			"schema":      setSchema,
			"name":        new(string),
			"strict":      new(bool), // a schema always holds
			"description": r.ignored("the model does not see the schema; describe the reply in a message"),
		}),
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return invalid(v.path+".type", "is missing; use text, json_object or json_schema")
	case kind == "json_schema" && schemas == 0:
		return invalid(v.path+".json_schema.schema", "is missing; give a schema, or use the type json_object")
	case kind == "text" && schemas > 0:
		return invalid(v.path+".type", "is text, but there is a schema; use json_schema")
	case kind == "json_object" && r.format == nil:
		r.format = new(grammar.Object())
	}
	return nil
}

func (r *request) setSchema(v value) error {
	if r.format != nil {
		return v.refuse("this is the request's second schema; give one")
	}
	if len(v.raw) > grammar.MaxSchemaBytes {
		return v.refuse("the schema is larger than the limit of %d KiB", grammar.MaxSchemaBytes>>10)
	}
	r.format = new(grammar.Schema(v.raw))
	return nil
}
