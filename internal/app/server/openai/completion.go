package openai

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

func complete(x *api.Exchange) error {
	r := new(request)
	echo, bestOf := false, 0
	err := r.parse(x, api.Fields{
		"prompt": r.setPrompts, "echo": &echo, "best_of": &bestOf,
		"logprobs": func(v api.Value) error {
			if v.Into(&r.Logprobs) == nil {
				return nil
			}
			r.Logprobs = true
			return api.Between(&r.TopLogprobs, 0, api.MaxTopLogprobs)(v)
		},
		"suffix": api.Unsupported("to fill in the middle, use /infill, or write the model's own markers in the prompt", `""`),
	})
	switch {
	case err != nil:
		return err
	case len(r.Prompts) == 0:
		return api.Invalid("prompt", "give a string, an array of token ids, or an array of either")
	case bestOf > 1 && bestOf != r.N:
		return api.Invalid("best_of", "is not supported; ask for n choices with logprobs, and pick one")
	}
	r.PromptLogprobs = echo && r.Logprobs
	return r.generate(x, kind{"cmpl-", "text_completion", "text_completion"}, func(index int) composer {
		vocabulary := x.Model.Tokenizer()
		return &textComposer{
			vocabulary: vocabulary, decoder: vocabulary.NewDecoder(turn.DecodeOptions{}),
			prompt: r.Prompts[index/r.N], echo: echo, scored: r.Logprobs, streamed: r.Stream,
		}
	})
}

func (r *request) setPrompts(v api.Value) error {
	add := func(v api.Value) error {
		if len(r.Prompts) == turn.MaxChoices {
			return api.Invalid("prompt", "the limit is %d prompts", turn.MaxChoices)
		}
		r.Prompts = append(r.Prompts, turn.Prompt{})
		p := &r.Prompts[len(r.Prompts)-1]
		switch {
		case v.IsString():
			return v.Into(&p.Text)
		case !v.IsArray() || bytes.Contains(v.Raw, []byte("null")):
			return v.Refuse("expected a string, or an array of token ids")
		}
		return v.Into(&p.IDs)
	}
	if v.IsArray() && bytes.ContainsAny(v.Raw[1:], `"[`) {
		return v.Each(add)
	}
	return add(v)
}

// textComposer puts a reply in the form of a plain completion. It keeps none of that form, which is
// large for an echo with log-probabilities, and the same for every choice.
type textComposer struct {
	vocabulary             *turn.Tokenizer
	prompt                 turn.Prompt
	echo, scored, streamed bool
	drawn                  []turn.Token // unless it is streamed

	text     strings.Builder // since the last chunk
	logprobs textLogprobs    // likewise
	// The next token's place in the text, in characters. A token's own Text cannot give it, since that lags while a
	// stop string may be under way.
	offset  int
	decoder *turn.Decoder
}

func (c *textComposer) add(e turn.Event) choice {
	switch {
	case e.Kind == turn.Begin && c.streamed && c.echo:
		c.echoPrompt(e.Reply)
	case e.Kind == turn.Drawn && c.streamed:
		c.addDrawn(e.Token)
	case e.Kind == turn.Drawn:
		c.drawn = append(c.drawn, e.Token)
	}
	return c.chunk()
}

func (c *textComposer) whole(reply *turn.Reply) choice {
	if c.echo {
		c.echoPrompt(reply)
	}
	for _, token := range c.drawn {
		c.addDrawn(token)
	}
	return c.chunk()
}

func (c *textComposer) addDrawn(token turn.Token) {
	c.record(token, true)
	c.offset += utf8.RuneCountInString(c.decoder.Push(token.ID))
}

// echoPrompt gives the first token no log-probability, since it follows nothing.
func (c *textComposer) echoPrompt(reply *turn.Reply) {
	scored := reply.PromptLogprobs
	decoder := c.vocabulary.NewDecoder(turn.DecodeOptions{Start: true, Control: true})
	for i, id := range reply.Prompt {
		token := turn.Token{ID: id}
		hasScore := i > 0 && i <= len(scored)
		if hasScore {
			token = scored[i-1]
		}
		token.Text = decoder.Push(id)
		addedBOS := i == 0 && c.prompt.IDs == nil && id == c.vocabulary.BOS() && !strings.HasPrefix(c.prompt.Text, token.Text)
		if addedBOS {
			token.Text = ""
		}
		c.record(token, hasScore)
		c.offset += utf8.RuneCountInString(token.Text)
	}
	rest := decoder.Flush()
	c.text.WriteString(rest)
	c.offset += utf8.RuneCountInString(rest)
}

func (c *textComposer) record(token turn.Token, hasScore bool) {
	if c.scored {
		c.logprobs.add(c.vocabulary, token, hasScore, c.offset)
	}
	c.text.WriteString(token.Text)
}

// chunk gives up the text and the log-probabilities that have been recorded.
func (c *textComposer) chunk() choice {
	chunk := choice{Text: new(c.text.String())}
	if c.logprobs.Tokens != nil {
		chunk.Logprobs = c.logprobs
	}
	c.text, c.logprobs = strings.Builder{}, textLogprobs{}
	return chunk
}
