package model

import (
	"errors"
	"fmt"
)

const maxContext = 1 << 24

// Check refuses a shape that no real model has. The limits keep every product
// of two sizes far from overflowing, and every constant a normal float.
func (c Config) Check() error {
	for _, size := range []struct {
		what       string
		value, max int
	}{
		{"vocabulary size", c.Vocabulary, 1 << 24},
		{"hidden size", c.Width, 1 << 17},
		{"feed-forward size", c.FeedForward, 1 << 19},
		{"number of layers", c.Layers, 1 << 10},
		{"number of attention heads", c.Heads, 1 << 10},
		{"number of key-value heads", c.KVHeads, 1 << 10},
		{"head size", c.HeadDim, 1 << 10},
		{"context length", c.Context, maxContext},
	} {
		if size.value < 1 || size.value > size.max {
			return impossible("the %s is %d, not between 1 and %d", size.what, size.value, size.max)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return impossible("%d attention heads cannot share %d key-value heads evenly", c.Heads, c.KVHeads)
	case c.HeadDim%2 != 0:
		return impossible("the head size is %d, and RoPE needs an even one", c.HeadDim)
	case !between(float64(c.Epsilon), 1e-15, 1):
		return impossible("the norms' epsilon is %g, not between 1e-15 and 1", c.Epsilon)
	case !between(c.Rope.Base, 1, 1e15):
		return impossible("the RoPE base is %g, not between 1 and 1e15", c.Rope.Base)
	case !between(float64(c.Rope.Scale()), 1e-2, 1e2):
		return impossible("RoPE's attention factor is %g, not between 0.01 and 100", c.Rope.Amplitude)
	}
	for _, factor := range c.Rope.Factors {
		if !between(float64(factor), 1e-2, 1e9) {
			return impossible("a RoPE scaling factor is %g, not between 0.01 and 1e9", factor)
		}
	}
	return nil
}

// between is false for NaN.
func between(x, low, high float64) bool { return x >= low && x <= high }

func impossible(format string, args ...any) error {
	return fmt.Errorf(format+"; correct it, or download the model again", args...)
}

// The refusals that GGUF files and config.json share.

var errExperts = errors.New("mixture-of-experts models are not supported; use a dense model")

func notCausal(setting string) error {
	return fmt.Errorf("%s is false, so this is an embedding model; use one that generates text", setting)
}

func checkWindow(window, context int) error {
	if window <= 0 || window >= context {
		return nil
	}
	return fmt.Errorf("sliding-window attention (sliding_window %d, in a context of %d) is not supported; use a model with full attention",
		window, context)
}

func unsupportedScaling(kind string) error {
	return fmt.Errorf("RoPE scaling %.80q is not supported; use a model with none, or with linear, llama3, yarn or longrope scaling", kind)
}

func unsupportedRopeKey(key, kind string) error {
	return fmt.Errorf("the setting %.80q of %s scaling is not supported; use a model without it", key, kind)
}

// rotateOnly has RoPE turn so many of a head's elements, as a setting with the given value says.
func (c *Config) rotateOnly(elements float64, setting string, value any) error {
	switch {
	case elements == float64(c.HeadDim):
		return nil
	case !Families[c.Architecture].PartialRotary:
		return fmt.Errorf("partial rotary embeddings (%s %v) are not supported in a %s model; use one that rotates whole heads",
			setting, value, c.Architecture)
	case !between(elements, 2, float64(c.HeadDim)) || int(elements)%2 != 0:
		return impossible("%s is %v, which is no whole number of pairs in a head of %d", setting, value, c.HeadDim)
	}
	c.Rope.Still = (c.HeadDim - int(elements)) / 2
	return nil
}
