package cli

import (
	"github.com/lockstep/lockstep/internal/app/server/openai"
	"github.com/lockstep/lockstep/internal/app/turn"
)

func (a *app) choiceFlags() []flag {
	return []flag{
		{"--choices", "N", "give several replies, each with its own noise from the one seed",
			parsed(&a.request.N, func(value string) (int, error) { return parseInteger(value, 1, turn.MaxChoices) })},
		{"--prompt-logprobs", "", "with --json, score the prompt's tokens; -n 0 does only that", toggle(&a.request.PromptLogprobs)},
	}
}

// report is what --json prints: the first choice, and all of them if there are several.
type report struct {
	PromptTokens   []int32   `json:"prompt_tokens"`
	PromptLogprobs []float64 `json:"prompt_logprobs,omitzero"`
	Seed           uint64    `json:"seed"`
	choiceReport
	Choices []choiceReport `json:"choices,omitzero"`
}

type choiceReport struct {
	Tokens       []int32         `json:"tokens"`
	Text         string          `json:"text"`
	Message      *openai.Message `json:"message,omitzero"`
	FinishReason string          `json:"finish_reason"`
	Logprobs     []float64       `json:"logprobs,omitzero"`
	LogitsSHA256 string          `json:"logits_sha256,omitzero"`
	Stats        turn.Stats      `json:"stats"`
}

func (a *app) printReport(t *turn.Turn, request turn.Request) error {
	defer t.Close()
	tokens := map[int][]turn.Token{}
	for event, err := range t.Events() {
		if err != nil {
			return err
		}
		if event.Kind == turn.Drawn {
			tokens[event.Choice] = append(tokens[event.Choice], event.Token)
		}
	}
	replies := t.Close()
	r := report{
		PromptTokens: replies[0].Prompt, PromptLogprobs: logprobsIf(request.PromptLogprobs, replies[0].PromptLogprobs),
		Seed: request.Sampling.Seed,
	}
	for i, reply := range replies {
		choice := choiceReport{
			Tokens: append([]int32{}, reply.Tokens...), Text: reply.Text, FinishReason: reply.FinishReason(),
			Logprobs: logprobsIf(request.Logprobs, tokens[i]), LogitsSHA256: reply.Digest, Stats: turn.NewStats(reply.Stats),
		}
		if request.Prompts == nil {
			choice.Message = openai.NewMessage(reply.Message)
		}
		r.Choices = append(r.Choices, choice)
	}
	if r.choiceReport = r.Choices[0]; len(replies) == 1 {
		r.Choices = nil
	}
	if err := a.printJSON(r); err != nil {
		return err
	}
	for _, reply := range replies {
		a.printStats(reply)
	}
	return nil
}

func logprobsIf(wanted bool, tokens []turn.Token) []float64 {
	if !wanted {
		return nil
	}
	values := make([]float64, len(tokens))
	for i, token := range tokens {
		values[i] = token.Logprob
	}
	return values
}
