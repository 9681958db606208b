package model

import (
	"cmp"
	"fmt"
)

const maxContext, maxHeadDim = 1 << 24, 1 << 10

// Check refuses a shape that no real model has. The limits keep every product
// of two sizes far from overflowing, and every constant a normal float.
func (c Config) Check() error {
	err := checkSizes(
		size{"vocabulary size", c.Vocabulary, 1 << 24},
		size{"hidden size", c.Width, 1 << 17},
		size{"feed-forward size", c.FeedForward, 1 << 19},
		size{"number of layers", c.Layers, 1 << 10},
		size{"context length", c.Context, maxContext},
	)
	err = cmp.Or(err, Layer{State: State{KVHeads: c.KVHeads, HeadDim: c.HeadDim}, Heads: c.Heads}.checkHeads(), c.Rope.check())
	switch q := c.QueryScale; {
	case err != nil:
		return err
	case !between(float64(c.Epsilon), 1e-15, 1):
		return impossible("the norms' epsilon is %g, not between 1e-15 and 1", c.Epsilon)
	case q.Factor != 0 && !between(float64(q.Factor), 1e-6, 1e3):
		return impossible("attention's scale is %g, not between 1e-6 and 1000", q.Factor)
	case q.Growth != 0 && (!between(float64(q.Growth), 0, 100) || q.Period < 1):
		return impossible("queries cannot grow by %g every %d positions", q.Growth, q.Period)
	case c.ScoreCap != 0 && !between(float64(c.ScoreCap), 1e-2, 1e3):
		return impossible("the cap on attention's scores is %g, not between 0.01 and 1000", c.ScoreCap)
	case c.LogitCap != 0 && !between(float64(c.LogitCap), 1e-2, 1e3):
		return impossible("the cap on the logits is %g, not between 0.01 and 1000", c.LogitCap)
	case !between(float64(c.LayerEmbeddingWidth), 0, 1<<12):
		return impossible("the size of a layer's embedding is %d, not between 0 and 4096", c.LayerEmbeddingWidth)
	}
	err = c.Mixture.check(c.Width)
	for layer := 0; layer < c.Layers && c.PerLayer != nil && err == nil; layer++ {
		err = c.checkLayer(layer)
	}
	return err
}

type size struct {
	what       string
	value, max int
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.max {
			return impossible("the %s is %d, not between 1 and %d", s.what, s.value, s.max)
		}
	}
	return nil
}

// The limits of a mixture. An expert's matrices have a multiple of ExpertRows
// rows, so that no backend's tile holds rows of two experts.
const (
	MaxExperts = 1024
	MaxUsed    = 32
	ExpertRows = 32
)

func (m Mixture) check(width int) error {
	if m == (Mixture{}) {
		return nil
	}
	err := checkSizes(
		size{"number of experts", m.Experts, MaxExperts},
		size{"number of experts that a token uses", m.Used, min(m.Experts, MaxUsed)},
		size{"feed-forward size of an expert", m.FeedForward, 1 << 16},
		size{"feed-forward size of the shared expert", cmp.Or(m.Shared, 1), 1 << 19},
	)
	if err == nil && (m.FeedForward%ExpertRows != 0 || width%ExpertRows != 0) {
		return fmt.Errorf("experts of %d by %d are not supported; use a model in which both are multiples of %d", m.FeedForward, width, ExpertRows)
	}
	return err
}

func (c *Config) checkLayer(layer int) error {
	if l := c.declared(layer); l.Kind == Shared && (l.From < 0 || l.From >= layer || c.declared(l.From).Kind != Cached) {
		return impossible("layer %d shares the keys of layer %d, which is not an earlier one with keys of its own", layer, l.From)
	}
	l := c.Layer(layer)
	switch err := cmp.Or(l.checkHeads(), checkSizes(size{"feed-forward size", l.FeedForward, 1 << 19})); {
	case err != nil:
		return err
	case l.Kind == Recurrent:
		return l.Recurrence.check()
	case l.Window < 0 || l.Window > maxContext:
		return impossible("the sliding window is %d, not between 1 and %d", l.Window, maxContext)
	case l.Rope.Base == 0:
		return nil
	case l.Rope.Still < 0 || l.Rope.Turning(l.HeadDim) < max(len(l.Rope.Factors), 1) ||
		l.Rope.Factors != nil && l.Rope.Turning(l.HeadDim) > len(l.Rope.Factors):
		return impossible("the RoPE of layer %d does not fit its heads of %d", layer, l.HeadDim)
	}
	return l.Rope.check()
}

func (l Layer) checkHeads() error {
	switch err := checkSizes(
		size{"number of attention heads", l.Heads, 1 << 10},
		size{"number of key-value heads", l.KVHeads, 1 << 10},
		size{"head size", l.HeadDim, maxHeadDim},
	); {
	case err != nil:
		return err
	case l.Heads%l.KVHeads != 0:
		return impossible("%d attention heads cannot share %d key-value heads evenly", l.Heads, l.KVHeads)
	case l.HeadDim%2 != 0:
		return impossible("the head size is %d, and RoPE needs an even one", l.HeadDim)
	}
	return nil
}

func (r Rope) check() error {
	switch {
	case !between(r.Base, 1, 1e15):
		return impossible("the RoPE base is %g, not between 1 and 1e15", r.Base)
	case !between(float64(r.Scale()), 1e-2, 1e2):
		return impossible("RoPE's attention factor is %g, not between 0.01 and 100", r.Amplitude)
	}
	for _, factor := range r.Factors {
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

func hasExperts(setting, kind string) error {
	return fmt.Errorf("%s is set, and a mixture of experts is not supported in a %s model; use a dense one, or Granite MoE, Qwen3-MoE, Qwen3.5-MoE, Gemma 4, gpt-oss or Mixtral",
		setting, kind)
}

func unsupportedSetting(name string, value any) error {
	return fmt.Errorf("%s is %.40s, which is not supported in this architecture; use another model", name, fmt.Sprint(value))
}

func notCausal(setting string) error {
	return fmt.Errorf("%s is false, so this is an embedding model; use one that generates text", setting)
}

// refuseWindow is for a kind of model whose own code has no window, or does not say which layers have it.
func refuseWindow(window, context int, kind string) error {
	if window <= 0 || window >= context {
		return nil
	}
	return fmt.Errorf("sliding-window attention (sliding_window %d, in a context of %d) is not supported in a %s model; use one with full attention",
		window, context, kind)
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
