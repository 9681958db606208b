package chat

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// learning is what a template shows of itself when it renders probe conversations.
type learning struct {
	habits
	format       Format
	ownReasoning bool   // its marks of reasoning were learnt, so a decoder does not know them
	thoughtGap   string // the white space after the mark that opens reasoning
}

// habits are what a conversation must be fitted to. The zero value changes nothing.
type habits struct {
	channels       bool
	wantsParts     bool   // content must be a list of parts
	wantsReasoning bool   // every message of the assistant must have some, if only empty
	nullContent    bool   // beside calls, no content must be none
	textArguments  bool   // arguments must be a string of JSON
	shortIDs       bool   // a call's id must have nine characters
	toolsVariable  string // where it reads tools, if not in "tools"
	textTools      bool   // and as a string of JSON, with or without any

	noTools, noSystem bool // it has no place for these
	systemInLast      bool // it shows the system message only if the last is a user's
	dropsCalls        bool // of any message
	dropsMixedCalls   bool // of a message that also has content
	dropsResults      bool
	oneCallEach       bool // a message cannot have two
}

// formatFor leaves the marks around an answer in the content unless other marks are read too.
func (l *learning) formatFor(tools bool) Format {
	format := l.format
	if !tools && !l.ownReasoning {
		format.answerStart, format.answerEnd = "", ""
	}
	return format
}

// The probes' words, which no template has of its own.
const (
	probeQuestion, probeContent, probeThought, probeResult = "Zquestion", "Zcontent", "Zthought", "Zresult"
	probeName, probeOtherName                              = "Zfirst", "Zsecond"
	probeID, probeOtherID                                  = "Zidfirstz", "Zidsecond"
	probeKey, probeOtherKey                                = "Zkeya", "Zkeyb"
	probeValue, probeOtherValue                            = "Zvaluea", "Zvalueb"
	probeEOS                                               = "<Zeos>"
)

const probeSchema = `"description": "Zpurpose", "parameters": {"type": "object", "required": [], "properties": {"` +
	probeKey + `": {"type": "string", "description": "A."}, "` + probeOtherKey + `": {"type": "string", "description": "B."}}}}}`

var (
	probeWord  = regexp.MustCompile(`Z(?:content|thought|first|second|id|key|value)`)
	probeTools = json.RawMessage(`[{"type": "function", "function": {"name": "` + probeName + `", ` + probeSchema +
		`, {"type": "function", "function": {"name": "` + probeOtherName + `", ` + probeSchema + `]`)
	question   = Message{Role: "user", Content: probeQuestion}
	firstCall  = ToolCall{probeID, probeName, `{"` + probeKey + `": "` + probeValue + `"}`}
	secondCall = ToolCall{probeOtherID, probeOtherName, `{"` + probeKey + `": "` + probeOtherValue + `"}`}
)

// prober asks one template. A probe that it fails gives no text.
type prober struct {
	*learning
	template *Template
	tools    json.RawMessage
	opening  string // what follows the question when the assistant is to reply
	followed bool   // a turn needs another after it, since the template writes the last one differently
}

func (t *Template) learn() *learning {
	p := prober{learning: &learning{format: t.mentioned}, template: t}
	p.channels = p.format.Channels.Known()
	p.adopt(&p.wantsParts, func() bool { return p.shows(probeQuestion, question) })
	if p.channels {
		return p.learning
	}
	p.findTools()
	p.opening = p.afterQuestion(Request{Messages: []Message{question}})
	answer := Message{Role: "assistant", Content: probeContent}
	p.adopt(&p.wantsReasoning, func() bool { return p.shows(probeContent, question, answer) })
	system := Message{Role: "system", Content: probeThought}
	p.noSystem = !p.shows(probeThought, system, question)
	p.systemInLast = !p.noSystem && p.shows(probeContent, system, question, answer) && !p.shows(probeThought, system, question, answer)
	p.findCalls()
	p.learnReasoning()
	answerEnding := p.learnAnswer()
	if !p.dropsCalls {
		if calls, ok := p.learnCalls(answerEnding); ok {
			p.format.Calls = calls
		}
	} else if p.noTools { // a model that was not taught calls, once forced into one, tends to repeat it for ever
		p.format.Calls.Parallel = false
	}
	return p.learning
}

// adopt sets a habit if a probe works only with it.
func (p *prober) adopt(habit *bool, works func() bool) bool {
	if works() {
		return true
	}
	*habit = true
	*habit = works()
	return *habit
}

func (p *prober) render(request Request) string {
	request.Tools = p.tools
	text, err := p.template.renderAs(p.habits, request, "", probeEOS)
	if err != nil {
		return ""
	}
	return text.String()
}

func (p *prober) shows(word string, messages ...Message) bool {
	return strings.Contains(p.render(Request{Messages: messages}), word)
}

func (p *prober) afterQuestion(request Request) string {
	_, after, _ := strings.Cut(p.render(request), probeQuestion)
	return after
}

// turn returns a message of the assistant as a model would write it after the prompt, up to the end of its turn.
func (p *prober) turn(m Message) string {
	m.Role = "assistant"
	messages := []Message{question, m}
	if p.followed {
		messages = append(messages, Message{Role: "user", Content: probeResult})
	}
	text, _, _ := strings.Cut(p.afterQuestion(Request{Messages: messages, NoGenerationPrompt: true}), probeResult)
	shared := commonPrefix(text, p.opening)
	text = text[len(shared):]
	if _, mark := cutLastMark(p.opening[len(shared):]); mark != "" { // the prompt has more than a past turn
		if before, after, found := strings.Cut(text, strings.TrimSpace(mark)); found && !probeWord.MatchString(before) {
			text = after
		}
	}
	if before, found := strings.CutSuffix(text, p.opening); found { // it opens the next turn unasked
		text = before + atom.FindString(p.opening)
	}
	return text
}

// afterThought is a turn without the empty reasoning that a template may start it with.
func (p *prober) afterThought(m Message) string {
	text := p.turn(m)
	if marks := p.format.Reasoning; marks.Known() {
		if before, after, found := strings.Cut(text, marks.End); found && !probeWord.MatchString(before) {
			text = after
		}
		text = strings.TrimPrefix(strings.TrimLeft(text, blank), marks.Start)
	}
	return strings.TrimLeft(text, blank)
}

// findTools looks for the variable through which the template shows tools. One that reads "tools" but fails the
// probe gets them there all the same.
func (p *prober) findTools() {
	p.tools = probeTools
	for _, name := range []string{"", "xml_tools", "available_tools", "functions"} {
		if p.toolsVariable = name; name == "" && p.template.withTools.Mentions("tools") {
			text := p.render(Request{Messages: []Message{question}})
			if text == "" || strings.Contains(text, probeName) || p.template.withTools != p.template.plain {
				return
			}
		} else if p.template.withTools.Mentions(name) && p.adopt(&p.textTools, func() bool { return p.shows(probeName, question) }) {
			return
		}
	}
	p.toolsVariable, p.tools, p.noTools = "", nil, true
}

func (p *prober) findCalls() {
	call := firstCall
	asks := func(content string, calls ...ToolCall) Message {
		return Message{Role: "assistant", Content: content, ToolCalls: calls}
	}
	result := func(call ToolCall) Message {
		return Message{Role: "tool", Content: probeResult, ToolCallID: call.ID, Name: call.Name}
	}
	shows := func(word string, m Message) bool {
		return p.shows(word, question, m) || p.shows(word, question, m, result(call))
	}
	showsCall := func() bool { return shows(probeValue, asks("", call)) }
	p.dropsCalls = !p.adopt(&p.textArguments, showsCall) && !p.adopt(&p.nullContent, showsCall)
	p.dropsResults = !p.shows(probeResult, question, asks("", call), result(call))
	if p.dropsCalls {
		return
	}
	p.followed = !p.shows(probeValue, question, asks("", call))
	p.dropsMixedCalls = !shows(probeValue, asks(probeContent, call))
	p.oneCallEach = !shows(probeOtherValue, asks("", call, secondCall))
	call.ID = longID(make([]byte, 32))
	p.adopt(&p.shortIDs, showsCall)
}

var thoughtWord = regexp.MustCompile(`(?i)think|thought|reason`)

// learnReasoning finds the marks around reasoning, unless the template mentions some that are known.
func (p *prober) learnReasoning() {
	before, after, _ := strings.Cut(p.turn(Message{Content: probeContent, Reasoning: probeThought}), probeThought)
	between, _, shown := strings.Cut(after, probeContent)
	if !shown {
		p.thoughtGap = "\n"
		return
	}
	if isBlank(before) { // the prompt has opened it
		before = p.openThought()
	}
	p.thoughtGap = before[len(strings.TrimRight(before, blank)):]
	marks := ReasoningFormat{strings.TrimSpace(before), strings.TrimSpace(between)}
	if first := atom.FindString(marks.End); thoughtWord.MatchString(first) {
		marks.End = first
	} else if plain, _, _ := strings.Cut(p.turn(Message{Content: probeContent}), probeContent); strings.TrimSpace(plain) != marks.End {
		marks.End = strings.TrimSpace(strings.TrimSuffix(between, plain))
	}
	if !p.format.Reasoning.Known() && anyMark.MatchString(marks.Start) && anyMark.MatchString(marks.End) {
		p.format.Reasoning, p.ownReasoning = marks, true
	}
}

// openThought returns what lies between a word for reasoning and the reasoning itself.
func (p *prober) openThought() string {
	thinker := Message{Role: "assistant", Content: probeContent, Reasoning: probeThought}
	before, _, _ := strings.Cut(p.afterQuestion(Request{Messages: []Message{question, thinker}, NoGenerationPrompt: true}), probeThought)
	atoms := atom.FindAllString(before, -1)
	for i, a := range slices.Backward(atoms) {
		if thoughtWord.MatchString(a) {
			return strings.Join(atoms[i:], "")
		}
	}
	return ""
}

// learnAnswer finds the marks around content, and returns all that follows content in a turn.
func (p *prober) learnAnswer() (ending string) {
	f := &p.format
	f.answerStart, ending, _ = strings.Cut(p.afterThought(Message{Content: probeContent}), probeContent)
	if first := anyMark.FindString(ending); f.answerStart != "" || first != "" && strings.Contains(f.Reasoning.End, first) {
		before, _ := cutLastMark(ending)
		f.answerEnd = strings.TrimSpace(before)
	}
	if p.ownReasoning && f.answerStart == "" && strings.HasPrefix(p.turn(Message{Content: probeContent}), f.Reasoning.End) {
		f.answerStart = f.Reasoning.End // it says so when it does not reason
	}
	return ending
}
