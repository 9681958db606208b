package llamacpp

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// generate runs a request and sends its results: one object, a list of several, or a stream with a chunk for each token.
func (r *request) generate(x *api.Exchange) error {
	x.ID = "cmpl-" + rand.Text()
	drawn := make([][]turn.Token, len(r.Prompts)*r.N)
	err := x.Generate(&r.Request, func(e turn.Event) error {
		if e.Kind == turn.Drawn {
			drawn[e.Choice] = append(drawn[e.Choice], e.Token)
		}
		switch {
		case !r.Stream:
		case e.Kind == turn.Begin && e.Choice == 0:
			if x.StartEvents(); !r.noPings {
				x.KeepAlive(api.Comment)
			}
		case e.Kind == turn.Drawn:
			return x.SendEvent("", r.chunk(x, e, len(drawn[e.Choice])))
		case e.Kind == turn.End:
			return x.SendEvent("", r.result(x, e.Choice, e.Reply, nil))
		}
		return nil
	})
	if err != nil || r.Stream {
		return err
	}
	results := make([]object, len(x.Replies))
	for i, reply := range x.Replies {
		results[i] = r.result(x, i, reply, drawn[i])
	}
	if len(results) == 1 {
		return x.SendJSON(results[0])
	}
	return x.SendJSON(results)
}

func (r *request) chunk(x *api.Exchange, e turn.Event, count int) object {
	chunk := object{
		"index": e.Choice, "content": e.Text, "tokens": []int32{e.Token.ID}, "stop": false, "id_slot": -1,
		"tokens_predicted": count, "tokens_evaluated": len(e.Reply.Prompt),
	}
	if r.Logprobs {
		chunk["completion_probabilities"] = probabilities(x.Model.Tokenizer(), e.Token)
	}
	return chunk
}

// result leaves out what a stream has sent already.
func (r *request) result(x *api.Exchange, index int, reply *turn.Reply, drawn []turn.Token) object {
	vocabulary := x.Model.Tokenizer()
	result := object{
		"index": index, "content": "", "tokens": []int32{}, "stop": true, "id_slot": -1, "model": x.Name,
		"tokens_predicted": len(reply.Tokens), "tokens_evaluated": len(reply.Prompt), "tokens_cached": reply.Stats.CachedTokens,
		"prompt":    vocabulary.Decode(reply.Prompt, turn.DecodeOptions{Start: true, Control: true}),
		"stop_type": stopType(reply), "stopping_word": reply.StopString, "has_new_line": strings.Contains(reply.Text, "\n"),
		"truncated": reply.Finish == turn.Length && len(reply.Prompt)+len(reply.Tokens) == x.Model.Context(),
		"timings":   timings(reply), "generation_settings": r.settings(),
	}
	if !r.Stream {
		result["content"] = reply.Text
		if r.returnTokens {
			result["tokens"] = append([]int32{}, reply.Tokens...)
		}
		if r.Logprobs {
			result["completion_probabilities"] = probabilities(vocabulary, drawn...)
		}
	}
	if len(r.only) > 0 {
		result = pick(result, r.only, &x.Notes)
	}
	return api.WithReceipt(result, reply)
}

func stopType(reply *turn.Reply) string {
	switch {
	case reply.StopString != "":
		return "word"
	case reply.Finish == turn.Length:
		return "limit"
	}
	return "eos"
}

// pick returns the members at some paths, each under its whole path.
func pick(result object, paths []string, notes *api.Notes) object {
	picked := object{}
	for _, path := range paths {
		var value any = result
		for name := range strings.SplitSeq(path, "/") {
			parent, _ := value.(object)
			value = parent[name]
		}
		if value == nil {
			notes.Add("response_fields", "it names a field that the result lacks")
		} else {
			picked[path] = value
		}
	}
	return picked
}

func timings(reply *turn.Reply) object {
	s := reply.Stats
	t := object{"cache_n": s.CachedTokens}
	add := func(phase string, tokens int, took time.Duration, perSecond float64) {
		t[phase+"_n"], t[phase+"_ms"], t[phase+"_per_second"], t[phase+"_per_token_ms"] = tokens, took.Seconds()*1000, perSecond, 0.0
		if perSecond > 0 {
			t[phase+"_per_token_ms"] = 1000 / perSecond
		}
	}
	add("prompt", s.PromptTokens-s.CachedTokens, s.PromptTime, s.PromptTokensPerSecond())
	add("predicted", s.Tokens, s.DecodeTime, s.TokensPerSecond())
	if s.Drafted > 0 {
		t["draft_n"], t["draft_n_accepted"] = s.Drafted, s.Accepted
	}
	return t
}

type logprob struct {
	ID      int32     `json:"id"`
	Token   string    `json:"token"`
	Bytes   []int     `json:"bytes"`
	Logprob float64   `json:"logprob"`
	Top     []logprob `json:"top_logprobs,omitempty"`
}

// probabilities gives a drawn token the text that it added to the reply, and an alternative its own.
func probabilities(vocabulary *turn.Tokenizer, tokens ...turn.Token) []logprob {
	list := make([]logprob, len(tokens))
	for i, token := range tokens {
		list[i] = logprob{ID: token.ID, Token: token.Text, Bytes: api.ByteValues([]byte(token.Text)), Logprob: token.Logprob}
		for _, top := range token.Top {
			text := vocabulary.Piece(top.Token)
			list[i].Top = append(list[i].Top,
				logprob{ID: top.Token, Token: strings.ToValidUTF8(string(text), ""), Bytes: api.ByteValues(text), Logprob: top.Value})
		}
	}
	return list
}
