package draft

import "github.com/lockstep/lockstep/internal/decode/kv"

// volumeTokens bounds a volume, and so a reply that is kept.
const volumeTokens = 1 << 17

// replyLog has a scope's latest replies, in two volumes, the newer first. When
// that is full the older is dropped, so no index is ever rebuilt. Its zero value is empty.
type replyLog [2]volume

// volume is some replies, each after a separator and the end of its prompt.
type volume struct {
	text     []int32
	index    suffixIndex        // of the replies' tokens alone
	byRecipe map[uint64]stretch // the latest reply to each
}

type stretch struct{ start, end int }

// separator is no token, so no match runs from one reply into another.
const separator = -1

// bytes is an upper estimate, with the index's share.
func (l *replyLog) bytes() int { return 128 * (len(l[0].text) + len(l[1].text)) }

func (l *replyLog) add(recipe uint64, prompt, reply []int32) {
	prompt = tail(prompt, longestMatch)
	reply = reply[:min(len(reply), volumeTokens-1-len(prompt))]
	v := &l[0]
	if kv.CommonPrefix(v.replyTo(recipe), reply) == len(reply) {
		return // so that a repeated request pushes out no other
	}
	if len(v.text)+1+len(prompt)+len(reply) > volumeTokens {
		l[0], l[1] = volume{}, l[0]
	}
	if v.byRecipe == nil {
		v.byRecipe = map[uint64]stretch{}
	}
	v.text = append(append(v.text, separator), prompt...)
	start := len(v.text)
	v.text = append(v.text, reply...)
	v.index.extend(v.text, start)
	v.byRecipe[recipe] = stretch{start, len(v.text)}
}

// replyTo returns the reply that a recipe has given, which may be empty.
func (l *replyLog) replyTo(recipe uint64) []int32 {
	if reply := l[0].replyTo(recipe); len(reply) > 0 {
		return reply
	}
	return l[1].replyTo(recipe)
}

func (v *volume) replyTo(recipe uint64) []int32 {
	s := v.byRecipe[recipe]
	return v.text[s.start:s.end]
}
