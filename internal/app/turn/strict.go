package turn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// holdStrictTools leaves a reply free, but for a call once it has been opened. It refuses nothing: what cannot be
// held stays free, with a note.
func (p *plan) holdStrictTools() {
	switch {
	case p.Continue:
		p.note("strict", "a reply that is continued is not held to a schema")
		return
	case slices.ContainsFunc(p.tools, func(t tool) bool { return !IsToolName(t.Name) }):
		p.note("strict", "not every tool is a function in OpenAI's form")
		return
	}
	syntax, tools, vocabulary := p.callSyntax(), slices.Clone(p.tools), p.model.vocabulary()
	for i, t := range tools {
		if !t.Strict && !syntax.repeatsKeys() {
			tools[i].Parameters = []byte(anyObject)
		}
	}
	state, err := grammar.Compile(p.freeUntilCall(syntax, tools), vocabulary)
	if err != nil {
		for i, t := range tools {
			if _, err := grammar.Compile(syntax.arguments(t), vocabulary); err != nil {
				p.note("strict", fmt.Sprintf("the tool %s is left free: %v", t.Name, err))
				tools[i] = tool{Name: t.Name, Parameters: []byte(anyObject)}
			}
		}
		if !slices.ContainsFunc(tools, isStrict) {
			return
		}
		state, err = grammar.Compile(p.freeUntilCall(syntax, tools), vocabulary)
	}
	if err != nil {
		p.note("strict", fmt.Sprintf("the tools are left free: %v", err))
		return
	}
	p.holdTo(state)
}

func isStrict(t tool) bool { return t.Strict }

// freeUntilCall is the form of such a reply. In its reasoning, a call's mark opens nothing.
func (p *plan) freeUntilCall(syntax callSyntax, tools []tool) grammar.Form {
	if p.format.Channels.Known() {
		return grammar.Free(channelTriggers(syntax, tools)...)
	}
	triggers, marks := syntax.triggers(tools), p.format.Reasoning
	if !marks.Known() {
		return grammar.Free(triggers...)
	}
	thought := grammar.Until(marks.End)
	if p.rendered.Reasoning {
		return grammar.Sequence(thought, grammar.Free(triggers...))
	}
	return grammar.Free(append(triggers, grammar.Trigger{AtStart: afterBlanks(marks.Start), Form: thought, Then: grammar.Restart})...)
}

// afterBlanks returns a text as it may start a reply.
func afterBlanks(text string) []string { return []string{text, " " + text, "\n" + text, "\n\n" + text} }

// triggers are a syntax's opening mark. Without one, they are each strict tool's head.
func (c callSyntax) triggers(tools []tool) (triggers []grammar.Trigger) {
	if mark := c.Mark(); mark != "" {
		texts := []string{mark}
		if c.Alias != "" {
			texts = append(texts, strings.TrimSuffix(c.Alias, strings.TrimPrefix(c.Open, mark)))
		}
		return []grammar.Trigger{{Anywhere: texts, Form: c.list(tools, mark)}}
	}
	for _, t := range tools {
		if !t.Strict {
			continue
		}
		head := strings.ReplaceAll(c.Head, chat.NameHole, t.Name)
		trigger := grammar.Trigger{Form: grammar.Sequence(c.arguments(t), filled(c.Tail, t.Name))}
		if members, isObject := strings.CutPrefix(strings.TrimSpace(head), "{"); isObject { // others may come before them
			trigger.Anywhere = []string{members, strings.ReplaceAll(members, " ", "")}
			trigger.Form = grammar.Sequence(grammar.Space(), trigger.Form)
		} else {
			trigger.AtStart = afterBlanks(c.Open + head)
			for _, before := range []string{c.Separator, c.Bridge} {
				if strings.TrimSpace(before) != "" {
					trigger.Anywhere = append(trigger.Anywhere, before+head)
				}
			}
		}
		triggers = append(triggers, trigger)
	}
	return triggers
}

// channelTriggers hold a message to a function, whose header may name it before or after the channel.
func channelTriggers(syntax callSyntax, tools []tool) []grammar.Trigger {
	const recipient, commentary = " to=functions.", "<|channel|>commentary"
	literal, optional := grammar.Literal, func(text string) grammar.Form { return grammar.Optional(grammar.Literal(text)) }
	constraint := grammar.Sequence(optional(" "), literal("<|constrain|>"), optional(" "), literal("json"))
	header := grammar.Sequence(optional(commentary), grammar.Optional(grammar.Choice(constraint, literal(" json"), literal(" code"))),
		literal("<|message|>"))
	var options []grammar.Form
	for _, t := range tools {
		options = append(options, grammar.Sequence(literal(t.Name), header, syntax.arguments(t)))
	}
	return []grammar.Trigger{{
		AtStart:  []string{recipient},
		Anywhere: []string{commentary + recipient, "<|channel|>analysis" + recipient, chat.Harmony.Channels.Next + recipient},
		Form:     grammar.Choice(options...), Then: grammar.Stop,
	}}
}
