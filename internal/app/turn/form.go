package turn

import (
	"github.com/lockstep/lockstep/internal/decode/grammar"
)

// constrain gives the plan the grammar that its schema and its choice of tools call for, if any.
func (p *plan) constrain() error {
	field, form := "response_format", grammar.Sequence(grammar.Literal(p.format.Channels.Answer), grammar.Schema(p.Schema))
	switch {
	case p.ToolChoice == Required:
		if p.Schema != nil {
			p.note("response_format", "tool_choice requires a call")
		}
		field, form = "tools", p.calls()
	case p.Schema == nil:
		if p.anyStrict() {
			p.holdStrictTools()
		}
		return nil
	case p.offered() && p.ToolChoice == Auto:
		form = grammar.Choice(form, p.calls())
	}
	if p.Continue {
		return refuse("continue_final_message", "a reply that is held to a schema must start afresh")
	}
	state, err := grammar.Compile(p.afterReasoning(form), p.model.vocabulary())
	if err != nil {
		return refuse(field, "%v", err)
	}
	p.holdTo(state)
	return nil
}

func (p *plan) holdTo(state *grammar.State) {
	for _, note := range state.Notes() {
		p.note("schema keyword", note)
	}
	p.grammar = state
}

// afterReasoning lets the model reason freely before a form, if the prompt has it do so or allows it.
func (p *plan) afterReasoning(form grammar.Form) grammar.Form {
	marks, channels := p.format.Reasoning, p.format.Channels
	thought := grammar.Sequence(grammar.Until(marks.End), grammar.Space())
	switch {
	case channels.Known():
		analysis := grammar.Sequence(grammar.Literal(channels.Analysis), grammar.Until(channels.End), grammar.Literal(channels.Next))
		return grammar.Sequence(grammar.Optional(analysis), form)
	case p.rendered.Reasoning:
		return grammar.Sequence(thought, form)
	case p.asksToThink:
		return grammar.Sequence(grammar.Optional(grammar.Sequence(grammar.Literal(marks.Start), thought)), form)
	}
	return form
}

// CheckSchema finds what a grammar would refuse, which is the same for every model.
func CheckSchema(schema []byte) error {
	_, err := grammar.Compile(grammar.Schema(schema), grammar.NewVocabulary(0, nil, nil, nil))
	return err
}
