package model

import (
	"cmp"
	"fmt"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

// ropeFactorsName is the tensor in which GGUF keeps Llama 3's RoPE factors.
const ropeFactorsName = "rope_freqs.weight"

// GGUFConfig reads a decoder's shape from the metadata keys that start with
// prefix. The vocabulary's size is the caller's, since only a tensor gives it
// reliably.
func (l *Loader) GGUFConfig(architecture, prefix string, vocabulary int) (Config, error) {
	k := &keys{Metadata: l.GGUF.Metadata, prefix: prefix + "."}
	c := Config{
		Architecture: architecture,
		Vocabulary:   vocabulary,
		Width:        required(k, k.Int, "embedding_length"),
		FeedForward:  required(k, k.Int, "feed_forward_length"),
		Layers:       required(k, k.Int, "block_count"),
		Heads:        required(k, k.Int, "attention.head_count"),
		Context:      required(k, k.Int, "context_length"),
		Epsilon:      float32(required(k, k.Float, "attention.layer_norm_rms_epsilon")),
		Rope:         Rope{Base: optional(k, k.Float, "rope.freq_base", 10000)},
	}
	c.KVHeads = optional(k, k.Int, "attention.head_count_kv", c.Heads)
	c.HeadDim = optional(k, k.Int, "attention.key_length", c.Width/max(c.Heads, 1))
	k.refuseVariants(c)
	scale := k.linearScale()
	if err := cmp.Or(k.err, c.Check()); err != nil {
		return c, fmt.Errorf("%s: %w", l.Path, err)
	}

	if l.Has(ropeFactorsName) {
		if c.Rope.Factors = l.Vector(ropeFactorsName, c.HeadDim/2); l.err != nil {
			return c, l.err
		}
	}
	c.Rope.stretch(c.HeadDim, scale)
	if err := c.Check(); err != nil {
		return c, fmt.Errorf("%s: %w", l.Path, err)
	}
	return c, nil
}

// keys reads one architecture's metadata, and keeps the first failure.
type keys struct {
	gguf.Metadata
	prefix string
	err    error
}

func (k *keys) fail(err error) { k.err = cmp.Or(k.err, err) }

func required[T any](k *keys, get func(string) (T, error), key string) T {
	value, err := get(k.prefix + key)
	if err != nil {
		k.fail(fmt.Errorf("%w; download or convert the model again", err))
	}
	return value
}

func optional[T any](k *keys, get func(string) (T, error), key string, fallback T) T {
	if !k.Has(k.prefix + key) {
		return fallback
	}
	return required(k, get, key)
}

// refuseVariants fails on the settings that the forward pass does not follow.
func (k *keys) refuseVariants(c Config) {
	if optional(k, k.Int, "expert_count", 0) > 0 {
		k.fail(errExperts)
	}
	if rotated := optional(k, k.Int, "rope.dimension_count", c.HeadDim); rotated != c.HeadDim {
		k.fail(unsupportedPartialRotary(k.prefix+"rope.dimension_count", rotated))
	}
	if values := optional(k, k.Int, "attention.value_length", c.HeadDim); values != c.HeadDim {
		k.fail(fmt.Errorf("value heads of %d beside key heads of %d are not supported; use another model", values, c.HeadDim))
	}
	if !optional(k, k.Bool, "attention.causal", true) {
		k.fail(fmt.Errorf("%sattention.causal is false, so this is an embedding model; use one that generates text", k.prefix))
	}
	k.fail(checkWindow(optional(k, k.Int, "attention.sliding_window", 0), c.Context))
}

// linearScale is the factor by which positions are divided.
func (k *keys) linearScale() float64 {
	factor := optional(k, k.Float, "rope.scaling.factor", optional(k, k.Float, "rope.scale_linear", 0))
	switch kind := optional(k, k.String, "rope.scaling.type", "linear"); kind {
	case "linear":
		return cmp.Or(factor, 1)
	case "none":
	default:
		k.fail(unsupportedScaling(kind))
	}
	return 1
}
