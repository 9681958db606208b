package cli

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/lockstep/lockstep/internal/app/server"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// printReply streams a reply to stdout and ends its last line.
func (a *app) printReply(stream *engine.Stream, parser *chat.Parser) (engine.Result, error) {
	onTerminal, lineOpen := isTerminal(a.Stdout), false
	for token := range stream.Tokens() {
		text := parser.Show(token.Text, token.Last)
		if text == "" {
			continue
		}
		lineOpen = !strings.HasSuffix(text, "\n")
		if onTerminal {
			text = harmless(text)
		}
		if a.color {
			text = paint(text, token.Origin)
		}
		if err := a.print(text); err != nil {
			return engine.Result{}, err
		}
	}
	if lineOpen {
		if err := a.print("\n"); err != nil {
			return engine.Result{}, err
		}
	}
	return stream.Result()
}

// harmless replaces the control characters by which a model or a file's name could command a terminal.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' && r != '\r' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// paint colours a drafted token as the server's page does.
func paint(text string, origin draft.Kind) string {
	const red, green, yellow, blue, magenta, cyan = 31, 32, 33, 34, 35, 36
	color := magenta // the heads
	switch origin {
	case "":
		return text
	case draft.Model:
		color = cyan
	case draft.Ngram:
		color = green
	case draft.Recycle:
		color = yellow
	case draft.Suffix, draft.Prediction:
		color = blue
	case draft.Grammar:
		color = red
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", color, text)
}

// printStats writes the closing line.
func (a *app) printStats(result engine.Result) {
	line := fmt.Sprintf("%s; seed %d", result.Stats, a.sampling.Seed)
	if result.Finish == engine.Length && len(result.Tokens) != a.maxTokens {
		line += "; the context is full, and -c sets its size"
	}
	a.status(line)
}

// report is what --json prints.
type report struct {
	PromptTokens []int32       `json:"prompt_tokens"`
	Tokens       []int32       `json:"tokens"`
	Text         string        `json:"text"`
	FinishReason engine.Finish `json:"finish_reason"`
	Seed         uint64        `json:"seed"`
	Logprobs     []float64     `json:"logprobs,omitzero"`
	LogitsSHA256 string        `json:"logits_sha256,omitzero"`
	Stats        server.Stats  `json:"stats"`
}

func (a *app) printReport(stream *engine.Stream, request engine.Request, parser *chat.Parser) error {
	logprobs := []float64{}
	var text strings.Builder
	for token := range stream.Tokens() {
		logprobs = append(logprobs, token.Logprob)
		text.WriteString(parser.Show(token.Text, token.Last))
	}
	result, err := stream.Result()
	if err != nil {
		return err
	}
	if !request.Logprobs {
		logprobs = nil
	}
	err = a.printJSON(report{
		PromptTokens: request.Prompt, Tokens: append([]int32{}, result.Tokens...),
		Text: text.String(), FinishReason: result.Finish, Seed: request.Sampling.Seed,
		Logprobs: logprobs, LogitsSHA256: result.Digest, Stats: server.NewStats(result.Stats),
	})
	if err == nil {
		a.printStats(result)
	}
	return err
}
