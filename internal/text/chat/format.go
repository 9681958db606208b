package chat

import (
	"fmt"
	"strings"
)

// The marks of calls in a reply.
const (
	callStart, callEnd = "<tool_call>", "</tool_call>"
	pythonTag          = "<|python_tag|>"
)

// Format says how a model writes its replies.
type Format struct {
	Reasoning ReasoningFormat // zero if it does not reason
	Calls     CallFormat      // zero if its tool calls cannot be parsed
	Channels  Channels        // zero unless a reply is a series of messages; it then takes the place of Reasoning
}

// Channels is the text around the messages of a reply, so that a grammar can force it.
type Channels struct {
	Analysis, Answer string // the headers of reasoning and of the answer
	End, Next        string // what ends a message that is not the last, and what starts the next
}

// Harmony is the format of gpt-oss.
var Harmony = Format{
	Calls: CallFormat{Prefix: channelMark + "commentary to=" + functions, Infix: " " + constrainMark + "json" + messageMark},
	Channels: Channels{
		Analysis: channelMark + "analysis" + messageMark, Answer: channelMark + "final" + messageMark,
		End: endMark, Next: startMark + "assistant",
	},
}

// Known reports whether there are channels.
func (c Channels) Known() bool { return c != Channels{} }

// ReasoningFormat is the marks around the reasoning that a reply may start with.
type ReasoningFormat struct{ Start, End string }

// The formats of reasoning that a Parser knows.
var (
	ThinkTags    = ReasoningFormat{"<think>", "</think>"}
	MistralThink = ReasoningFormat{"[THINK]", "[/THINK]"}
	GemmaThought = ReasoningFormat{"<|channel>thought", "<channel|>"}
)

// Known reports whether there are such marks.
func (r ReasoningFormat) Known() bool { return r != ReasoningFormat{} }

// CallFormat says how a model writes a tool call, so that a grammar can force one:
//
//	Prefix {"name": NAME, "ArgumentsKey": ARGUMENTS} Suffix
//	Prefix NAME Infix ARGUMENTS Suffix        without an ArgumentsKey
type CallFormat struct {
	Prefix, Infix, Suffix string
	ArgumentsKey          string
	Parallel              bool // a reply may hold several calls, with a line feed between them
}

// The formats of calls that a Parser knows.
var (
	QwenCalls   = CallFormat{Prefix: callStart + "\n", Suffix: "\n" + callEnd, ArgumentsKey: "arguments", Parallel: true}
	Llama3Calls = CallFormat{ArgumentsKey: "parameters"}
)

// Known reports whether calls can be parsed and forced.
func (c CallFormat) Known() bool { return c != CallFormat{} }

// Around returns the text before and after the arguments of a call. The name must need no escaping.
func (c CallFormat) Around(name string) (before, after string) {
	if c.ArgumentsKey == "" {
		return c.Prefix + name + c.Infix, c.Suffix
	}
	return fmt.Sprintf(`%s{"name": %q, %q: `, c.Prefix, name, c.ArgumentsKey), "}" + c.Suffix
}

// Format returns how the template's model writes its replies.
func (t *Template) Format() Format { return t.format }

// detectFormat goes by the marks that a template writes when it replays an earlier reply.
func detectFormat(source string) Format {
	has := func(mark string) bool { return strings.Contains(source, mark) }
	if has(startMark) && has(channelMark) && has(messageMark) {
		return Harmony
	}
	var format Format
	for _, marks := range []ReasoningFormat{GemmaThought, MistralThink, ThinkTags} {
		if has(marks.Start) || has(marks.End) {
			format.Reasoning = marks
		}
	}
	switch {
	case has("<function=") || has("<arg_key>"): // arguments in XML, which no Parser reads
	case has(callStart):
		format.Calls = QwenCalls
	case has(`"parameters": `) && has("ipython"):
		format.Calls = Llama3Calls
	}
	return format
}
