package chat

import "strings"

// The marks in a reply.
const (
	thinkStart, thinkEnd = "<think>", "</think>"
	callStart, callEnd   = "<tool_call>", "</tool_call>"
	pythonTag            = "<|python_tag|>"
)

// Format says how a model writes its replies.
type Format struct {
	Reasoning bool       // it may start with <think>...</think>
	Calls     CallFormat // zero if its tool calls cannot be parsed
}

// CallFormat says how a model writes a tool call, so that a grammar can force one:
//
//	Prefix {"name": NAME, "ArgumentsKey": ARGUMENTS} Suffix
type CallFormat struct {
	Prefix, Suffix string
	ArgumentsKey   string
	Parallel       bool // a reply may hold several calls, with a line feed between them
}

// The formats of calls that a Parser knows.
var (
	QwenCalls   = CallFormat{Prefix: callStart + "\n", Suffix: "\n" + callEnd, ArgumentsKey: "arguments", Parallel: true}
	Llama3Calls = CallFormat{ArgumentsKey: "parameters"}
)

// Known reports whether calls can be parsed and forced.
func (c CallFormat) Known() bool { return c != CallFormat{} }

// Format returns how the template's model writes its replies.
func (t *Template) Format() Format { return t.format }

// detectFormat goes by the marks that a template writes when it replays an earlier reply.
func detectFormat(source string) Format {
	has := func(mark string) bool { return strings.Contains(source, mark) }
	format := Format{Reasoning: has(thinkStart) || has(thinkEnd)}
	switch {
	case has("<function=") || has("<arg_key>"): // arguments in XML, which no Parser reads
	case has(callStart):
		format.Calls = QwenCalls
	case has(`"parameters": `) && has("ipython"):
		format.Calls = Llama3Calls
	}
	return format
}
