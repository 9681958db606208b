package model

import (
	"cmp"
	"slices"
)

// State is what a layer remembers of a sequence's earlier positions.
type State struct {
	Kind             StateKind
	KVHeads, HeadDim int
	Window           int // position p sees p−Window+1 to p; 0 for all of them
	From             int // the earlier layer that a Shared one reads

	Recurrence Recurrence // of a Recurrent one; [Config.Layer] fills it in
}

// StateKind tells where a layer's state comes from.
type StateKind int

// The kinds of state.
const (
	Cached    StateKind = iota // its own keys and values
	Shared                     // those of the layer From, with that one's heads and window
	Stateless                  // none: the layer does not attend
	Recurrent                  // a state of fixed size, which cannot be cut back
)

// Layer is the settings that may differ from layer to layer. In
// [Config.PerLayer], a size or a Rope that is left out is the Config's own.
type Layer struct {
	State
	Heads       int
	FeedForward int
	Rope        Rope
	KeyAsValue  bool // it has no value matrix: the key's projection, before its norm and RoPE, is the value too
}

// Layer returns a layer's settings, with nothing left out.
func (c *Config) Layer(layer int) Layer {
	l := c.declared(layer)
	if l.Kind == Shared {
		from := c.declared(l.From)
		l.KVHeads, l.HeadDim, l.Window = from.KVHeads, from.HeadDim, from.Window
	}
	l.Heads, l.KVHeads, l.HeadDim = cmp.Or(l.Heads, c.Heads), cmp.Or(l.KVHeads, c.KVHeads), cmp.Or(l.HeadDim, c.HeadDim)
	if l.Kind == Recurrent {
		l.Recurrence = c.Recurrence
		l.Recurrence.Channels = cmp.Or(2*c.Recurrence.Keys()+c.Recurrence.Values(), c.Width)
	}
	l.FeedForward = cmp.Or(l.FeedForward, c.FeedForward)
	if slices.Contains(c.NoRope, layer) {
		l.Rope = Rope{Still: l.HeadDim / 2}
	} else if l.Rope.Base == 0 {
		l.Rope = c.Rope
	}
	return l
}

func (c *Config) declared(layer int) Layer {
	if len(c.PerLayer) == 0 {
		return Layer{}
	}
	return c.PerLayer[layer%len(c.PerLayer)]
}

// States lists each layer's state.
func (c *Config) States() []State {
	states := make([]State, c.Layers)
	for layer := range states {
		states[layer] = c.Layer(layer).State
	}
	return states
}

// slide gives a window to the layers that want it, and to no others. One that
// covers the whole context is no window.
func (c *Config) slide(window int, wanted func(layer int) bool) {
	c.PerLayer = nil
	for layer := range c.Layers {
		if wanted(layer) && window > 0 && window < c.Context {
			if c.PerLayer == nil {
				c.PerLayer = make([]Layer, c.Layers)
			}
			c.PerLayer[layer].Window = window
		}
	}
}

func everyLayer(int) bool { return true }

// QueryScale is what a query is multiplied by, after its rotation. At position p
// that is Factor·(1 + Growth·ln(1 + ⌊p/Period⌋)).
type QueryScale struct {
	Factor float32 // or 0, which stands for 1/√HeadDim
	Growth float32
	Period int // it may be 0 where Growth is
}
