// Package head loads draft heads, which guess tokens from the target's hidden
// states, and records their passes over the ops of package ref.
//
// It is one of Lockstep's insides, with no compatibility promise.
package head

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Kind is a family of heads, as --spec-type spells it.
type Kind string

// The families. EAGLE-2 is EAGLE's weights with another tree.
const (
	KindMedusa Kind = "medusa"
	KindEagle  Kind = "eagle"
	KindEagle3 Kind = "eagle3"
)

// Head is a *Medusa or an *Eagle.
type Head interface{ Link() *Coupling }

// Coupling is what passes between a head and its target.
type Coupling struct {
	Kind  Kind
	Taps  []int // the states that it reads, numbered as in ref.Taps
	Width int   // of those together

	Outputs int     // the number of its logits
	Reduced bool    // they cover only the tokens that it was trained to guess
	Columns []int32 // by target id: the index of its logit, or −1

	tapNorms [][]float32 // a gain for each tap, or nil
	epsilon  float32
}

// Link implements Head.
func (c *Coupling) Link() *Coupling { return c }

// KeepIn makes a target's pass keep the head's input in a store. That reads no
// matrix, so a head costs nothing while it is not drafting.
func (c *Coupling) KeepIn(store *ref.Store) ref.Taps {
	return ref.Taps{Layers: c.Taps, Use: func(p *ref.Program, states []ref.Tensor) {
		for i, gain := range c.tapNorms {
			states[i] = p.Norm(states[i], gain, c.epsilon)
		}
		kept := states[0]
		if len(states) > 1 {
			kept = p.Join(states...)
		}
		p.Keep(kept, store)
	}}
}

// Detect tells a head's kind by its tensors, since many a config.json claims to
// describe a plain Llama. It returns "" for anything else.
func Detect(c *model.Checkpoint) Kind {
	_, medusa := findMedusa(c)
	_, eagle3 := findEagle3(c)
	switch {
	case medusa:
		return KindMedusa
	case eagle3:
		return KindEagle3
	case c.GGUF == nil && c.Has(fusion+".weight"):
		return KindEagle
	}
	return ""
}

// Load reads a head of the given kind for a target. Unless suffix is empty, it
// names a format for the matrices, such as "Q8_0". The checkpoint must stay open.
func Load(c *model.Checkpoint, kind Kind, suffix string, target *model.Model) (h Head, err error) {
	l := &loader{Loader: model.NewLoader(c, suffix), target: target}
	switch kind {
	case KindMedusa:
		h, err = l.medusa()
	case KindEagle:
		h, err = l.eagle()
	case KindEagle3:
		h, err = l.eagle3()
	default:
		err = fmt.Errorf("%s: %q is not a kind of head; use medusa, eagle or eagle3", c.Path, kind)
	}
	if err = cmp.Or(err, l.Err()); err != nil {
		return nil, err
	}
	return h, nil
}

type loader struct {
	*model.Loader
	target *model.Model
}

// rows is the first size of a tensor, or zero.
func (l *loader) rows(name string) int {
	if t, _ := l.Find(name); len(t.Shape) > 0 {
		return t.Shape[0]
	}
	return 0
}

// needs is the target that a head was trained for, as far as its files tell.
type needs struct {
	width, vocabulary int
	taps              []int // inputs of layers
}

// fit refuses a head for another target. Vocabularies may differ by a
// hundredth, as padding and a fine-tune's added tokens make them.
func (l *loader) fit(n needs) error {
	t := l.target
	outside := func(layer int) bool { return layer < 0 || layer >= t.Layers }
	if n.width == t.Width && max(n.vocabulary-t.Vocabulary, t.Vocabulary-n.vocabulary) <= t.Vocabulary/100 && !slices.ContainsFunc(n.taps, outside) {
		return nil
	}
	reads := ""
	if n.taps != nil {
		reads = fmt.Sprintf(", and reads the inputs of layers %v", n.taps)
	}
	return fmt.Errorf("%s is a head for a model with hidden size %d and %d tokens%s, but the target has hidden size %d, %d tokens and %d layers; use a head that was trained for this target",
		l.Path, n.width, n.vocabulary, reads, t.Width, t.Vocabulary, t.Layers)
}

// mapOutputs says what a head's logits stand for: the given target ids, or if
// there are none, the first so many.
func (l *loader) mapOutputs(c *Coupling, outputs int, ids []int64, vocabulary int) error {
	c.Outputs, c.Reduced = outputs, ids != nil && outputs < vocabulary
	c.Columns = slices.Repeat([]int32{-1}, l.target.Vocabulary)
	if ids == nil {
		for id := range min(outputs, len(c.Columns)) {
			c.Columns[id] = int32(id)
		}
	}
	for column, id := range ids {
		if id < 0 || id >= int64(vocabulary) {
			return fmt.Errorf("%s: the head's token %d stands for id %d, outside the vocabulary of %d; download or convert it again", l.Path, column, id, vocabulary)
		}
		if id < int64(len(c.Columns)) {
			c.Columns[id] = int32(column)
		}
	}
	return nil
}

// leftOver reports whether a tensor is one that only training uses, or that is computed here.
func leftOver(name string) bool {
	return name == "t2d" || strings.HasPrefix(name, "verifier_") || strings.HasSuffix(name, "rotary_emb.inv_freq")
}
