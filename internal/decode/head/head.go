// Package head loads draft heads, which guess tokens from the target's hidden
// states, and records their passes over the ops of package ref.
//
// It is one of Lockstep's insides, with no compatibility promise.
package head

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Kind is a family of heads, as --spec-type spells it.
type Kind string

// The families. EAGLE-2 is EAGLE's weights with another tree, and DFlash2 and DSpark are DFlash with more parts.
const (
	KindMedusa Kind = "medusa"
	KindEagle  Kind = "eagle"
	KindEagle3 Kind = "eagle3"
	KindDFlash Kind = "dflash"
	KindMTP    Kind = "mtp" // Qwen3.5's layer, or Gemma 4's assistant
)

// Head is a *Medusa, an *Eagle, a *DFlash or an *Assistant.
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
	case isAssistant(c) || isLoneMTP(c):
		return KindMTP
	case isDFlash(c):
		return KindDFlash
	case c.GGUF == nil && c.Has(fusion+".weight"):
		return KindEagle
	}
	return ""
}

// Load reads a head of the given kind for a target. Unless suffix is empty, it
// names a format for the matrices, such as "Q8_0". The checkpoint must stay open.
func Load(c *model.Checkpoint, kind Kind, suffix string, target *model.Model) (Head, error) {
	l, open := &loader{Loader: model.NewLoader(c, suffix), target: target}, kinds[kind]
	if open == nil {
		return nil, fmt.Errorf("%s: %q is not a kind of head; use one of %v", c.Path, kind, slices.Sorted(maps.Keys(kinds)))
	}
	o, err := open(l)
	if err = cmp.Or(err, l.Err()); err != nil {
		return nil, err
	}
	if err := o.needs.fit(c.Path, target); err != nil {
		return nil, err
	}
	h, err := o.load()
	if err = cmp.Or(err, l.Err()); err != nil {
		return nil, err
	}
	return h, nil
}

// kinds opens each kind of head. That reads its settings and the list of its tensors, and no weight.
var kinds = map[Kind]func(*loader) (opened, error){
	KindMedusa: (*loader).medusa, KindEagle: (*loader).eagle, KindEagle3: (*loader).eagle3, KindDFlash: (*loader).dflash,
	KindMTP: (*loader).mtp,
}

// opened is a head that is loaded only if it fits its target.
type opened struct {
	needs needs
	load  func() (Head, error)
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

// cols is the last size of a tensor, or zero.
func (l *loader) cols(name string) int {
	if t, _ := l.Find(name); len(t.Shape) > 0 {
		return t.Shape[len(t.Shape)-1]
	}
	return 0
}

// mapOutputs says what a head's logits stand for: the given target ids, or if
// there are none, the first so many.
func (l *loader) mapOutputs(c *Coupling, outputs int, ids []int64, vocabulary int) error {
	if ids == nil {
		c.mapFirst(outputs, l.target.Vocabulary)
		return nil
	}
	c.Outputs, c.Reduced = outputs, outputs < vocabulary
	c.Columns = slices.Repeat([]int32{-1}, l.target.Vocabulary)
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

// mapFirst has the logits stand for the first so many of the target's tokens.
func (c *Coupling) mapFirst(outputs, tokens int) {
	c.Outputs, c.Columns = outputs, slices.Repeat([]int32{-1}, tokens)
	for id := range min(outputs, tokens) {
		c.Columns[id] = int32(id)
	}
}

// leftOver reports whether a tensor is one that only training uses, or that is computed here.
func leftOver(name string) bool {
	return name == "t2d" || strings.HasPrefix(name, "verifier_") || strings.HasSuffix(name, "rotary_emb.inv_freq")
}
