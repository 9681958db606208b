package server

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// completionRequest is the body of POST /v1/completions.
type completionRequest struct {
	request
	prompts []prompt
	echo    bool
}

// prompt is text, or else ids.
type prompt struct {
	text string
	ids  []int32
}

func (s *Server) completions(x *exchange) error {
	r, err := s.parseCompletion(x)
	if err != nil {
		return err
	}
	leave, err := s.admit(x)
	if err != nil {
		return err
	}
	defer leave()

	if r.format != nil {
		if r.Grammar, err = s.runner.Constrain(*r.format); err != nil {
			return invalid("response_format", "%v", err)
		}
	}
	r.PromptLogprobs = r.echo && r.Logprobs
	j := job{request: &r.request, idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion"}
	for _, p := range r.prompts {
		if r.Prompt = p.ids; p.ids == nil {
			if err := s.runner.CheckLength(len(p.text)); err != nil {
				return err
			}
			r.Prompt = s.runner.Tokenizer.Encode(p.text, tokenizer.Options{BOS: true, Control: true})
		}
		j.addChoices(func(generation engine.Request) composer {
			return &textComposer{generation: generation, vocabulary: s.runner.Tokenizer, prompt: p, echo: r.echo}
		})
	}
	return s.generate(x, &j)
}

func (s *Server) parseCompletion(x *exchange) (*completionRequest, error) {
	r := new(completionRequest)
	bestOf := 0
	err := s.parse(x, &r.request, fields{
		"prompt": r.setPrompts, "echo": &r.echo, "best_of": &bestOf,
		"logprobs": func(v value) error {
			if v.into(&r.Logprobs) == nil {
				return nil
			}
			r.Logprobs = true
			return between(&r.TopLogprobs, 0, maxTopLogprobs)(v)
		},
		"suffix": only("", "filling in the middle is not supported; write the model's own markers in the prompt"),
	})
	switch {
	case err != nil:
		return nil, err
	case len(r.prompts) == 0:
		return nil, invalid("prompt", "give a string, an array of token ids, or an array of either")
	case len(r.prompts)*r.n > maxChoices:
		return nil, invalid("prompt", "%d prompts times n = %d is beyond the limit of %d choices", len(r.prompts), r.n, maxChoices)
	case bestOf > 1 && bestOf != r.n:
		return nil, invalid("best_of", "is not supported; ask for n choices with logprobs, and pick one")
	}
	return r, nil
}

func (r *completionRequest) setPrompts(v value) error {
	add := func(v value) error {
		if len(r.prompts) == maxChoices {
			return invalid("prompt", "the limit is %d prompts", maxChoices)
		}
		r.prompts = append(r.prompts, prompt{})
		p := &r.prompts[len(r.prompts)-1]
		switch {
		case v.isString():
			return v.into(&p.text)
		case !v.isArray() || bytes.Contains(v.raw, []byte("null")):
			return v.refuse("expected a string, or an array of token ids")
		}
		return v.into(&p.ids)
	}
	if v.isArray() && bytes.ContainsAny(v.raw[1:], `"[`) {
		return v.each(add)
	}
	return add(v)
}

// textComposer puts a reply in the form of a plain completion.
type textComposer struct {
	generation engine.Request
	vocabulary *tokenizer.Tokenizer
	prompt     prompt
	echo       bool

	text     strings.Builder
	logprobs textLogprobs
	// The next token's place in the text, in characters. A token's own Text cannot give it, since that lags while a
	// stop string may be under way.
	offset  int
	decoder *tokenizer.Decoder
}

// begin echoes the prompt. Its first token follows nothing, and so has no log-probability.
func (c *textComposer) begin(stream *engine.Stream) choice {
	c.decoder = c.vocabulary.NewDecoder(tokenizer.DecodeOptions{})
	if !c.echo {
		return c.chunk(0, 0)
	}
	var scored []engine.Token
	if c.generation.Logprobs {
		scored = stream.PromptLogprobs()
	}
	decoder := c.vocabulary.NewDecoder(tokenizer.DecodeOptions{Start: true, Control: true})
	for i, id := range c.generation.Prompt {
		token := engine.Token{ID: id}
		hasScore := i > 0 && i <= len(scored)
		if hasScore {
			token = scored[i-1]
		}
		token.Text = decoder.Push(id)
		addedBOS := i == 0 && c.prompt.ids == nil && id == c.vocabulary.BOS() && !strings.HasPrefix(c.prompt.text, token.Text)
		if addedBOS {
			token.Text = ""
		}
		c.record(token, hasScore)
		c.offset += utf8.RuneCountInString(token.Text)
	}
	rest := decoder.Flush()
	c.text.WriteString(rest)
	c.offset += utf8.RuneCountInString(rest)
	return c.chunk(0, 0)
}

func (c *textComposer) add(token engine.Token) (chunk choice, more bool) {
	length, count := c.text.Len(), len(c.logprobs.Tokens)
	c.record(token, true)
	c.offset += utf8.RuneCountInString(c.decoder.Push(token.ID))
	return c.chunk(length, count), true
}

func (c *textComposer) end(finish engine.Finish) (chunk, whole choice) {
	chunk, whole = choice{Text: new("")}, c.chunk(0, 0)
	chunk.FinishReason, whole.FinishReason = new(string(finish)), new(string(finish))
	return chunk, whole
}

func (c *textComposer) record(token engine.Token, hasScore bool) {
	if c.generation.Logprobs {
		c.logprobs.add(c.vocabulary, token, hasScore, c.offset)
	}
	c.text.WriteString(token.Text)
}

// chunk returns the text and the log-probabilities beyond those already sent.
func (c *textComposer) chunk(sentBytes, sentTokens int) choice {
	chunk := choice{Text: new(c.text.String()[sentBytes:])}
	if sentTokens < len(c.logprobs.Tokens) {
		chunk.Logprobs = c.logprobs.from(sentTokens)
	}
	return chunk
}
