package jinja

import (
	"iter"
	"strings"
)

// Text is a string that knows which of its bytes are the template's own.
type Text struct {
	s   string
	own string // 1 for each byte of s that is; it may stop short, so that the default is a user's
}

// Own returns text that counts as the template's.
func Own(s string) Text { return Text{s, strings.Repeat("\x01", len(s))} }

// Foreign returns text that a user supplied.
func Foreign(s string) Text { return Text{s: s} }

func (t Text) String() string { return t.s }

// Concat joins texts, each of whose bytes stays its author's.
func Concat(texts ...Text) Text {
	var b builder
	for _, text := range texts {
		b.add(text)
	}
	return b.text()
}

// Slice returns the text between two byte offsets.
func (t Text) Slice(from, to int) Text {
	return Text{t.s[from:to], t.own[min(from, len(t.own)):min(to, len(t.own))]}
}

// Runs yields the text in stretches, each with whether it is the template's own.
func (t Text) Runs() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for rest := t; rest.s != ""; {
			own, n := strings.HasPrefix(rest.own, "\x01"), len(rest.s)
			if own {
				n = len(rest.own) - len(strings.TrimLeft(rest.own, "\x01"))
			} else if next := strings.IndexByte(rest.own, 1); next >= 0 {
				n = next
			}
			if !yield(rest.s[:n], own) {
				return
			}
			rest = rest.Slice(n, len(rest.s))
		}
	}
}

// rewritten returns s, which was made from t in a way that moves bytes: it is the template's only if all of t was.
func (t Text) rewritten(s string) Text {
	if strings.Count(t.own, "\x01") == len(t.s) {
		return Own(s)
	}
	return Foreign(s)
}

// builder makes every string that can grow, and so enforces the limits on them.
type builder struct {
	run    *run
	s, own strings.Builder
}

func (b *builder) write(t Text) {
	if len(t.s) > MaxText-b.s.Len() {
		b.run.fail("the template exceeds the limit of %d MiB of text", MaxText>>20)
	}
	b.run.spend(len(t.s)+stepCost/8, 1)
	b.add(t)
}

func (b *builder) add(t Text) {
	if t.own != "" {
		b.own.Write(make([]byte, b.s.Len()-b.own.Len()))
		b.own.WriteString(t.own)
	}
	b.s.WriteString(t.s)
}

// writeString writes text that may have been derived from a user's.
func (b *builder) writeString(s string) { b.write(Foreign(s)) }

func (b *builder) text() Text { return Text{b.s.String(), b.own.String()} }

func (r *run) join(texts []Text, separator Text) Text {
	b := builder{run: r}
	for i, text := range texts {
		if i > 0 {
			b.write(separator)
		}
		b.write(text)
	}
	return b.text()
}

func (r *run) concat(texts ...Text) Text { return r.join(texts, Text{}) }
