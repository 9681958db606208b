package chat

import (
	"regexp"
	"strings"
)

// Format says how a model writes its replies.
type Format struct {
	Reasoning ReasoningFormat // zero if it does not reason
	Calls     CallFormat
	Channels  Channels // zero unless a reply is a series of messages; it then takes the place of Reasoning

	answerStart, answerEnd string // around the content, for the few models that mark it
}

// Format returns how the template's model writes its replies. The first call learns it.
func (t *Template) Format() Format { return t.learnt().format }

// Channels is the text around the messages of a reply, so that a grammar can force it.
type Channels struct {
	Analysis, Answer string // the headers of reasoning and of the answer
	End, Next        string // what ends a message that is not the last, and what starts the next
}

// Harmony is the format of gpt-oss.
var Harmony = Format{
	Calls: CallFormat{Head: channelMark + "commentary to=" + functions + NameHole + " " + constrainMark + "json" + messageMark},
	Channels: Channels{
		Analysis: channelMark + "analysis" + messageMark, Answer: channelMark + "final" + messageMark,
		End: endMark, Next: startMark + "assistant",
	},
}

// Known reports whether there are channels.
func (c Channels) Known() bool { return c != Channels{} }

// ReasoningFormat is the marks around the reasoning that a reply may start with.
type ReasoningFormat struct{ Start, End string }

// The formats of reasoning that count if a template so much as mentions them. Others are learnt.
var (
	ThinkTags    = ReasoningFormat{"<think>", "</think>"}
	MistralThink = ReasoningFormat{"[THINK]", "[/THINK]"}
	GemmaThought = ReasoningFormat{"<|channel>thought", "<channel|>"}
)

// Known reports whether there are such marks.
func (r ReasoningFormat) Known() bool { return r != ReasoningFormat{} }

// CallFormat is a syntax of tool calls. Its texts are patterns, with holes such as [NameHole]:
//
//	Open Head ARGUMENTS Tail Separator Head ARGUMENTS Tail Close
type CallFormat struct {
	Open, Head, Tail, Separator, Close string

	Members  Members // zero if the arguments are a JSON object
	Parallel bool    // a reply may hold several calls

	Bridge string // what comes between content and Open, apart from white space
	Lead   string // a mark that a model may put before its calls
	Alias  string // another spelling of Open
	ending string // what may follow Close
}

// Members is a way to write arguments one by one:
//
//	Before VALUE After Between Before VALUE After
//
// With a Quote, a value is a literal: Python's, if that is a quotation mark, and otherwise one whose strings have no
// escapes and whose keys are bare. Without a Quote, a string is written as it is, and any other value as JSON.
type Members struct {
	Before, After, Between string
	Quote                  string
	Types                  TypeWords // for Before's TypeHole
	cdata                  bool      // a string may be an XML CDATA section
	item                   string    // the key of a list's items, if lists and objects may be written as members too
}

// TypeWords are a syntax's words for the types of JSON.
type TypeWords struct{ String, Number, Boolean, Null, Array, Object string }

// Word returns the one for a type that has JSON's name.
func (t TypeWords) Word(kind string) string {
	return map[string]string{
		"string": t.String, "number": t.Number, "boolean": t.Boolean, "null": t.Null, "array": t.Array, "object": t.Object,
	}[kind]
}

// Known reports whether arguments are written one by one.
func (m Members) Known() bool { return m != Members{} }

// Python reports whether values are Python's literals.
func (m Members) Python() bool { return m.Quote == `"` || m.Quote == "'" }

// The syntaxes of templates that mention a mark but never write a call. Qwen's also serves those with no tools at all.
var (
	QwenCalls = CallFormat{
		Head: "<tool_call>\n" + `{"name": "` + NameHole + `", "arguments": `, Tail: "}\n</tool_call>",
		Separator: "\n", Parallel: true,
	}
	Llama3Calls  = CallFormat{Head: `{"name": "` + NameHole + `", "parameters": `, Tail: "}", Separator: ";", Lead: "<|python_tag|>"}
	graniteCalls = CallFormat{
		Open: "<|tool_call|>[", Head: `{"name": "` + NameHole + `", "arguments": `, Tail: "}", Separator: ", ", Close: "]",
		Parallel: true, Alias: "<tool_call>[",
	}
	lfm2Calls = CallFormat{
		Open: "<|tool_call_start|>[", Head: NameHole + "(", Tail: ")", Separator: ", ", Close: "]<|tool_call_end|>",
		Parallel: true, Members: Members{Before: KeyHole + "=", Between: ", ", Quote: `"`},
	}
)

// Known reports whether there is a syntax.
func (c CallFormat) Known() bool { return c != CallFormat{} }

// Mark returns the text that commits a reply to a call: up to the end of the first mark that speaks of one. A syntax
// without one is bare. Its calls are known only once they are whole, and must start the reply or follow a Bridge.
func (c CallFormat) Mark() string {
	text := c.Open + c.Head
	if i := strings.IndexAny(text, holes+"{"); i >= 0 {
		text = text[:i]
	}
	word := callWord.FindStringIndex(text)
	for _, mark := range anyMark.FindAllStringIndex(text, -1) {
		if word == nil || mark[1] > word[0] {
			return text[:mark[1]]
		}
	}
	if word == nil {
		return ""
	}
	return strings.TrimSpace(text)
}

var callWord = regexp.MustCompile(`(?i)tool|call|func|action|invoke`)

// texts lists all that a reply with calls may hold beside names and values.
func (c CallFormat) texts() []string {
	m := c.Members
	return []string{c.Open, c.Head, c.Tail, c.Separator, c.Close, c.Bridge, c.ending, m.Before, m.After, m.Between, m.Quote}
}

// callObject is a syntax in which the name and the arguments are members of one JSON object, so in any order.
type callObject struct{ before, nameKey, argumentsKey, after string }

var (
	objectHead = regexp.MustCompile(`\{(?:\s*"\w+":\s*"[^"]*",)*\s*"(\w+)":\s*$`)
	objectTail = regexp.MustCompile(`^(?:,\s*"\w+":\s*"[^"]*")*\s*\}`)
	objectName = regexp.MustCompile(`"(\w+)":\s*"` + NameHole + `"`)
)

func (c CallFormat) object() (o callObject, ok bool) {
	head, tail := objectHead.FindStringSubmatch(c.Head), objectTail.FindString(c.Tail)
	if head == nil || tail == "" {
		return o, false
	}
	name := objectName.FindStringSubmatch(head[0] + tail)
	if name == nil {
		return o, false
	}
	return callObject{strings.TrimSuffix(c.Head, head[0]), name[1], head[1], c.Tail[len(tail):]}, true
}

// mentionedFormat goes by the marks in a template's source.
func mentionedFormat(source string) Format {
	has := func(mark string) bool { return strings.Contains(source, mark) }
	if has(startMark) && has(channelMark) && has(messageMark) {
		return Harmony
	}
	format := Format{Calls: QwenCalls}
	for _, marks := range []ReasoningFormat{GemmaThought, MistralThink, ThinkTags} {
		if has(marks.Start) || has(marks.End) {
			format.Reasoning = marks
		}
	}
	switch {
	case has("<tool_call>"):
	case has(`"parameters": `) && has("ipython"):
		format.Calls = Llama3Calls
	case has("<|tool_call|>"):
		format.Calls = graniteCalls
	case has("<|tool_call_start|>") || has("<|tool_list_start|>") || has("List of tools: ["):
		format.Calls = lfm2Calls
	}
	return format
}
