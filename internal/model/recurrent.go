package model

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// Recurrence is the shape of a layer that remembers a text in a state of fixed size:
// a causal convolution on each channel, and then perhaps a gated delta net.
type Recurrence struct {
	Taps int // of the convolution, the current position included

	// These are zero without a delta net. Value head j reads key head j mod KeyHeads.
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int

	Channels int // of the convolution. [Config.Layer] works it out.
}

// Keys is the width of a delta net's queries, and of its keys.
func (r Recurrence) Keys() int { return r.KeyHeads * r.KeyDim }

// Values is the width of a delta net's values.
func (r Recurrence) Values() int { return r.ValueHeads * r.ValueDim }

// Mixer is what a Recurrent layer has in place of attention, up to the block's Out.
type Mixer struct {
	In          Linear    // [Channels, Width]; for a delta net, its queries, keys and values in turn
	Convolution []float32 // [Channels][Taps], the oldest position's first
	InGate      Linear    // [Channels, Width], a factor on In's result where there is no delta net
	OutGate     Linear    // [the width that Out reads, Width]

	// A delta net's.
	Beta, Decay Linear    // [ValueHeads, Width]
	DecayBias   []float32 // [ValueHeads]
	DecayRate   []float32 // [ValueHeads], none above zero
	Norm        []float32 // [ValueDim]
}

// DecayRateName is the one vector whose values are not above zero. A folder keeps the logarithms of their sizes.
var DecayRateName = Name{"ssm_a", "linear_attn.A_log"}

// RateOfLog is the rate that a folder's logarithm stands for. It is never subnormal.
func RateOfLog(log float32) float32 {
	return roundRate(-float32(exact.Exp(float64(min(max(log, -80), 80)))))
}

// roundRate keeps 14 significant bits. The exponential that made a GGUF file's rates gets the last bit
// of one in a hundred wrong, and a model has hundreds, so it would otherwise never give its folder's bits.
func roundRate(rate float32) float32 {
	const unit = 1 << 10
	return math.Float32frombits((math.Float32bits(rate) + unit/2) &^ (unit - 1))
}

// convolution declares a recurrent layer's.
func (c *Config) convolution(name Name, b *Block) Weight {
	r := c.Layer(b.Index).Recurrence
	w := vector(name, &b.Mixer.Convolution, r.Channels*r.Taps).asIs()
	w.Taps = r.Taps
	return w
}

// readRecurrent gives r to the layers that layer_types names, or without that list, to the usual ones.
func readRecurrent(s *Settings, c *Config, r Recurrence, usual func(layer int) bool) {
	types := setting[[]string](s, Name{Folder: "layer_types"}, nil)
	if types != nil && len(types) != c.Layers {
		s.fail(impossible("layer_types has %d entries for %d layers", len(types), c.Layers))
		return
	}
	if slices.Contains(types, "sliding_attention") {
		s.fail(unsupportedSetting("one of layer_types", "sliding_attention"))
	}
	layers, attending := make([]Layer, c.Layers), 0
	for layer := range layers {
		if types == nil && usual(layer) || types != nil && types[layer] != "full_attention" {
			layers[layer].Kind = Recurrent
		} else {
			attending++
		}
	}
	if c.PerLayer = nil; attending < c.Layers {
		c.PerLayer, c.Recurrence = layers, r
	}
	if attending == 0 {
		s.fail(errors.New("a model in which every layer is recurrent is not supported; use one with a layer that attends"))
	}
}

// The limits of a recurrent layer. A delta net's heads are a multiple of DeltaLanes in size, so no backend pads them.
const (
	MaxTaps     = 8
	MaxDeltaDim = 256
	DeltaLanes  = 16
)

func (r Recurrence) check() error {
	if r.Taps < 2 || r.Taps > MaxTaps {
		return impossible("the convolution has %d taps, not between 2 and %d", r.Taps, MaxTaps)
	}
	if r == (Recurrence{Taps: r.Taps, Channels: r.Channels}) {
		return nil
	}
	return r.checkDelta()
}

func (r Recurrence) checkDelta() error {
	switch err := checkSizes(
		size{"number of a delta net's key heads", r.KeyHeads, 1 << 8},
		size{"number of a delta net's value heads", r.ValueHeads, 1 << 8},
		size{"size of a delta net's key heads", r.KeyDim, MaxDeltaDim},
		size{"size of a delta net's value heads", r.ValueDim, MaxDeltaDim},
	); {
	case err != nil:
		return err
	case r.ValueHeads%r.KeyHeads != 0:
		return impossible("%d value heads of a delta net cannot share %d key heads evenly", r.ValueHeads, r.KeyHeads)
	case r.KeyDim%DeltaLanes != 0 || r.ValueDim%DeltaLanes != 0:
		return fmt.Errorf("a delta net with heads of %d by %d is not supported; use a model in which both are multiples of %d", r.KeyDim, r.ValueDim, DeltaLanes)
	}
	return nil
}

// recurrentExample makes the even layers recurrent, and leaves at least one that attends.
func (c *Config) recurrentExample(r Recurrence) {
	c.Layers, c.Recurrence, c.PerLayer = max(c.Layers, 2), r, nil
	for layer := range c.Layers {
		if c.PerLayer = append(c.PerLayer, Layer{}); layer%2 == 0 {
			c.PerLayer[layer].Kind = Recurrent
		}
	}
}
