package chat

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

var (
	probeHoles = strings.NewReplacer(probeName, NameHole, probeOtherName, NameHole, probeID, IDHole, probeOtherID, IDHole,
		probeKey, KeyHole, probeOtherKey, KeyHole)
	callNumber     = regexp.MustCompile(`\b[012]\b`)
	probeArguments = regexp.MustCompile(`\{\s*"` + KeyHole + `":\s*"Zvalue."\s*\}`)
)

// callsTurn returns a turn with calls, as a pattern but for the values.
func (p *prober) callsTurn(content string, calls ...ToolCall) string {
	text := p.afterThought(Message{Content: content, ToolCalls: calls})
	if content == "" { // an empty answer, or a header that the prompt left out
		text = strings.TrimPrefix(text, p.format.answerStart)
	}
	return callNumber.ReplaceAllString(probeHoles.Replace(strings.TrimSpace(text)), IndexHole)
}

func (p *prober) callWith(members string) string {
	return p.callsTurn("", ToolCall{probeID, probeName, "{" + members + "}"})
}

// learnCalls finds a syntax by comparing turns: what comes before both of two calls is the Head, and so on.
// It keeps the syntax only if that reads the probes back.
func (p *prober) learnCalls(answerEnding string) (c CallFormat, ok bool) {
	one := p.callsTurn("", firstCall)
	arguments := probeArguments
	if !arguments.MatchString(one) {
		if c.Members, arguments = p.learnMembers(); arguments == nil {
			return c, false
		}
	}
	around := arguments.Split(one, -1)
	if len(around) != 2 {
		return c, false
	}
	c.Head, c.Close = around[0], around[1]
	two := arguments.Split(p.callsTurn("", firstCall, secondCall), -1)
	if c.Parallel = len(two) == 3 && two[0] == c.Head && !strings.Contains(two[1], probeEOS); c.Parallel {
		c.Head = commonSuffix(two[0], two[1])
		c.Open, c.Separator = strings.TrimSuffix(two[0], c.Head), strings.TrimSuffix(two[1], c.Head)
		c.Tail = strings.TrimRight(commonPrefix(c.Separator, two[2]), blank)
		c.Separator, c.Close = c.Separator[len(c.Tail):], two[2][len(c.Tail):]
	}
	c.Close, c.ending = p.cutEnding(c.Close, strings.TrimRight(answerEnding, blank))
	if !c.Parallel {
		c.Tail, c.Close = c.Close, ""
	}
	if _, after, found := strings.Cut(p.callsTurn(probeContent, firstCall), probeContent); found {
		if bridge, _, found := strings.Cut(after, c.Open+c.Head); found && !isBlank(bridge) {
			c.Bridge = bridge
		}
	}
	c.Members.cdata = c.Members.Known() && strings.Contains(p.callWith(`"`+probeKey+`": "<\n&"`), "<![CDATA[")
	c = c.canonical()
	return c, p.readsBack(c, firstCall) && (!c.Parallel || p.readsBack(c, firstCall, secondCall))
}

// cutEnding parts the end of the calls from the end of the turn, which a model writes as an end token.
func (p *prober) cutEnding(text, answerEnding string) (closer, ending string) {
	followed := *p
	followed.followed = true
	_, after, _ := strings.Cut(followed.turn(Message{Content: probeContent}), probeContent)
	if mark := anyMark.FindString(after); mark != "" && p.format.answerEnd == "" && strings.Contains(text, mark) {
		closer, _, _ = strings.Cut(text, mark)
		return strings.TrimRight(closer, blank), ""
	}
	ending = commonSuffix(text, answerEnding)
	closer = strings.TrimSuffix(text, ending)
	switch {
	case ending == "" && (answerEnding != "" || strings.HasSuffix(text, probeEOS)):
		closer, ending = cutLastMark(text)
	case closer != "" && ending != "" && isWordByte(closer[len(closer)-1]):
		closer, ending = closer+atom.FindString(ending), ending[len(atom.FindString(ending)):]
	case p.format.answerEnd == "":
		ending = ""
	}
	return strings.TrimRight(closer, blank), ending
}

// learnMembers finds how arguments are written one by one. The expression matches those of a probe call.
func (p *prober) learnMembers() (m Members, arguments *regexp.Regexp) {
	values := regexp.MustCompile(`Zvalue.`)
	parts := values.Split(p.callWith(`"`+probeKey+`": "`+probeValue+`", "`+probeOtherKey+`": "`+probeOtherValue+`"`), -1)
	if len(parts) != 3 {
		return m, nil
	}
	m.Before = commonSuffix(parts[0], parts[1])
	m.Between = strings.TrimSuffix(parts[1], m.Before)
	m.After = commonPrefix(m.Between, parts[2])
	m.Between = m.Between[len(m.After):]
	if !strings.Contains(m.Before, KeyHole) || isBlank(m.After) {
		return m, nil
	}
	arguments = regexp.MustCompile(regexp.QuoteMeta(m.Before) + values.String() + regexp.QuoteMeta(m.After))

	const number = "7391"
	head := strings.TrimSuffix(parts[0], m.Before)
	before := func(value string) string {
		return strings.TrimPrefix(p.callWith(`"`+probeKey+`": `+value), head)
	}
	switch beforeNumber, _, _ := strings.Cut(before(number), number); {
	case beforeNumber+m.After == m.Before:
		m.Before, m.After, m.Quote = beforeNumber, "", m.After
	case beforeNumber == m.Before:
		var item filling // of a list that is written in tags too
		if _, v := item.match(m.Before, strings.TrimPrefix(before("["+number+"]"), m.Before)); v == yes {
			m.item = item.key
		}
	default:
		start := commonPrefix(m.Before, beforeNumber)
		word := func(text string) string { return atom.FindString(strings.TrimPrefix(text, start)) }
		m.Types = TypeWords{word(m.Before), word(beforeNumber), word(before("true")), word(before("null")), word(before("[]")), word(before("{}"))}
		m.Before = start + TypeHole + m.Before[len(start)+len(m.Types.String):]
	}
	return m, arguments
}

// canonical returns a well-known syntax in place of one that differs from it only in white space, so that a grammar
// forces the same text under all of that family's templates.
func (c CallFormat) canonical() CallFormat {
	squeezed := func(c CallFormat) string {
		return strings.Join(strings.Fields(c.Open+"\x00"+c.Head+c.Tail+"\x00"+c.Close), "")
	}
	for _, known := range []CallFormat{QwenCalls, Llama3Calls} {
		if squeezed(known) == squeezed(c) && !c.Members.Known() {
			return known
		}
	}
	return c
}

func (p *prober) readsBack(c CallFormat, calls ...ToolCall) bool {
	format := p.format
	format.Calls = c
	parser := NewParser(format, ParserOptions{Tools: true})
	parser.Push(p.afterThought(Message{ToolCalls: calls}))
	parser.Flush()
	return slices.EqualFunc(parser.Message().ToolCalls, calls, func(got, want ToolCall) bool {
		var a, b map[string]string
		return got.Name == want.Name && json.Unmarshal([]byte(got.Arguments), &a) == nil &&
			json.Unmarshal([]byte(want.Arguments), &b) == nil && a[probeKey] == b[probeKey]
	})
}
