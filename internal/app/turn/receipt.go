package turn

import (
	"github.com/lockstep/lockstep/internal/app/receipt"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/ref"
)

// receipt records a reply that has ended, with all of the plan that its draws and its end depend on.
func (p *plan) receipt(sampling Sampling, reply *Reply) *Receipt {
	s := receipt.NewSettings(sampling)
	s.Stop, s.EndTokens, s.Schema = append(s.Stop, p.Stop...), append(s.EndTokens, p.Ends...), string(p.Schema)
	if s.MaxTokens = p.model.Context() - len(reply.Prompt); p.MaxTokens >= 0 {
		s.MaxTokens = min(s.MaxTokens, p.MaxTokens)
	}
	if p.NewCut != nil && reply.Finish == Length {
		// A cut may follow the clock, so it is recorded as a length. What it dropped of the last token may hold a stop string.
		s.MaxTokens, s.Stop = len(reply.Tokens), []string{}
	}
	if p.offered() {
		s.Tools, s.ToolChoice, s.ToolName, s.OneCall = string(p.Tools), string(p.ToolChoice), p.ToolName, p.OneCall
	}
	switch s.Header = p.rendered.Header; {
	case p.template != nil && p.Continue:
		s.Kind = receipt.Continued
	case p.template != nil:
		s.Kind = receipt.Chat
	}
	switch {
	case p.rendered.Resumed:
		s.Reasoning = receipt.Begun
	case p.rendered.Reasoning:
		s.Reasoning = receipt.Open
	case p.asksToThink:
		s.Reasoning = receipt.Asked
	}
	m := p.model.runner
	r := &Receipt{
		Version: receipt.Version, Arithmetic: ref.ArithmeticVersion, ModelHash: m.Identity.Hash(),
		Model: receipt.Model{
			Name: m.Name, Revision: m.Revision, Weights: m.Identity.Weights, Tokenizer: m.Identity.Tokenizer, Template: m.Identity.Template,
		},
		PromptTokens: reply.Prompt, Tokens: append([]int32{}, reply.Tokens...), FinishReason: string(reply.Finish),
		Seed: sampling.Seed, Settings: s, LogitsSHA256: reply.Digest,
	}
	r.Seal()
	return r
}

// restore is the inverse of receipt.
func (m *Model) restore(r *Receipt) (*plan, error) {
	s := &r.Settings
	p := &plan{model: m, prompts: [][]int32{r.PromptTokens}, Request: Request{
		Sampling: r.Sampling(), MaxTokens: s.MaxTokens, Stop: s.Stop, Ends: s.EndTokens, Digest: true,
	}}
	if s.Schema != "" {
		p.Schema = []byte(s.Schema)
	}
	if s.Kind == receipt.Text {
		return p, p.constrain()
	}
	p.Conversation = Conversation{
		Tools: []byte(s.Tools), ToolChoice: ToolChoice(s.ToolChoice), ToolName: s.ToolName, OneCall: s.OneCall,
		Continue: s.Kind == receipt.Continued,
	}
	if err := p.useTemplate(); err != nil {
		return nil, err
	}
	begun := s.Reasoning == receipt.Begun
	p.asksToThink = s.Reasoning == receipt.Asked && p.format.Reasoning.Known()
	p.rendered = p.template.WithTools(m.Tokenizer(), chat.Prompt{
		Tokens: r.PromptTokens, Header: s.Header, Reasoning: (begun || s.Reasoning == receipt.Open) && p.format.Reasoning.Known(), Resumed: begun,
	}, p.Tools)
	return p, p.constrain()
}
