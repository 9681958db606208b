package runner

import (
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// Answer puts a form in the channel of answers, if the model has channels.
func Answer(channels chat.Channels, form grammar.Form) grammar.Form {
	return grammar.Sequence(grammar.Literal(channels.Answer), form)
}

// AfterAnalysis lets a model that has channels reason freely before a message.
func AfterAnalysis(channels chat.Channels, message grammar.Form) grammar.Form {
	if !channels.Known() {
		return message
	}
	analysis := grammar.Sequence(grammar.Literal(channels.Analysis), grammar.Until(channels.End), grammar.Literal(channels.Next))
	return grammar.Sequence(grammar.Optional(analysis), message)
}

// HoldTo compiles a JSON schema for the continuation of a text, or for the answer in a reply to the chat template.
func (r *Runner) HoldTo(schema string, reply bool) (sample.Constraint, error) {
	form := grammar.Schema([]byte(schema))
	if reply {
		channels := r.Template.Format().Channels
		form = AfterAnalysis(channels, Answer(channels, form))
	}
	return r.Constrain(form)
}
