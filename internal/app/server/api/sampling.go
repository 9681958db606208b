package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/app/turn"
)

func (r *Request) samplingFields() Fields {
	s, penalized := &r.Sampling, false
	repeatPenalty := func(v Value) error {
		if penalized {
			v.Notes.Add("repetition_penalty", "repeat_penalty overrides it")
			return v.Into(new(float64))
		}
		penalized = true
		return v.Into(&s.RepeatPenalty)
	}
	return Fields{
		"seed": r.SetSeed, "temperature": &s.Temperature,
		"top_k": &s.TopK, "top_p": &s.TopP, "min_p": &s.MinP, "typical_p": &s.TypicalP, "top_n_sigma": &s.TopNSigma,
		"xtc_probability": &s.XTCProbability, "xtc_threshold": &s.XTCThreshold,
		"mirostat": &s.Mirostat, "mirostat_tau": &s.MirostatTau, "mirostat_eta": &s.MirostatEta,
		"repeat_penalty": repeatPenalty, "repetition_penalty": repeatPenalty, "repeat_last_n": &s.RepeatLastN,
		"presence_penalty": &s.PresencePenalty, "frequency_penalty": &s.FrequencyPenalty,
		"dry_multiplier": &s.DRYMultiplier, "dry_base": &s.DRYBase,
		"dry_allowed_length": &s.DRYAllowedLength, "dry_penalty_last_n": &s.DRYLastN,
		"dry_sequence_breakers": func(v Value) (err error) {
			s.DRYBreakers, err = v.Strings() // a new list, since the default one is shared
			return err
		},
		"samplers": r.SetSamplers, "logit_bias": r.setBias, "ignore_eos": &s.IgnoreEOS,
	}
}

// SetSeed takes -1 for a random one.
func (r *Request) SetSeed(v Value) error {
	var signed int64
	switch {
	case v.Into(&signed) != nil:
		return v.Into(&r.Sampling.Seed)
	case signed == -1:
		r.Sampling.Seed = turn.RandomSeed()
	default:
		r.Sampling.Seed = uint64(signed)
	}
	return nil
}

// SetSamplers takes a list of names, or a string of letters as llama.cpp does.
func (r *Request) SetSamplers(v Value) error {
	names, err := v.Strings()
	if err != nil {
		return err
	}
	if r.Sampling.Order, err = turn.ParseSamplers(strings.Join(names, ";")); err != nil && v.IsString() {
		r.Sampling.Order, err = turn.ParseSequence(names[0])
	}
	if len(r.Sampling.Order) == 0 {
		v.Notes.Add("samplers", "an empty list means the default order")
	}
	return err
}

// setBias takes OpenAI's {"ID": BIAS} or llama.cpp's [[ID, BIAS]]. A bias of false bans the token.
func (r *Request) setBias(v Value) error {
	const notAnID = "%.40s is not a token id; the tokenize command prints a text's ids"
	var pairs [][]json.RawMessage
	if v.IsArray() {
		if err := v.Into(&pairs); err != nil {
			return err
		}
	} else {
		var byToken map[string]json.RawMessage
		if err := v.Into(&byToken); err != nil {
			return err
		}
		for _, token := range slices.Sorted(maps.Keys(byToken)) {
			id, err := strconv.Atoi(token)
			if err != nil {
				return v.Refuse(notAnID, token)
			}
			pairs = append(pairs, []json.RawMessage{fmt.Append(nil, id), byToken[token]})
		}
	}
	r.Sampling.LogitBias = nil
	for _, pair := range pairs {
		if len(pair) != 2 {
			return v.Refuse("each entry is a token id and a bias")
		}
		var token int32
		err := Value{Raw: pair[0]}.Into(&token)
		if err != nil || string(pair[0]) == "null" {
			return v.Refuse(notAnID, pair[0])
		}
		bias := turn.Bias{Token: token, Value: math.Inf(-1)}
		if string(pair[1]) != "false" {
			if bias.Value, err = strconv.ParseFloat(string(pair[1]), 64); err != nil {
				return v.Refuse("the bias of token %d is neither a number nor false", token)
			}
		}
		r.Sampling.LogitBias = append(r.Sampling.LogitBias, bias)
	}
	return nil
}
