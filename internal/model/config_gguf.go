package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

// The tensors in which GGUF keeps Llama 3's RoPE factors, and LongRoPE's.
const (
	ropeFactorsName                   = "rope_freqs.weight"
	shortFactorsName, longFactorsName = "rope_factors_short.weight", "rope_factors_long.weight"
)

// GGUFConfig reads a decoder's shape from the metadata keys that start with
// prefix. The vocabulary's size is the caller's, since only a tensor gives it
// reliably.
func (l *Loader) GGUFConfig(architecture, prefix string, vocabulary int) (Config, error) {
	k := &keys{Metadata: l.GGUF.Metadata, prefix: prefix + "."}
	layered, size := Families[architecture].Layered, k.Int
	if layered {
		size = k.firstSize
	}
	widthKey := "feed_forward_length"
	if !k.Has(k.prefix+widthKey) && k.Has(k.prefix+"expert_"+widthKey) { // as in Qwen3.5, which has only experts
		widthKey = "expert_" + widthKey
	}
	c := Config{
		Architecture: architecture,
		Vocabulary:   vocabulary,
		Width:        required(k, k.Int, "embedding_length"),
		FeedForward:  required(k, size, widthKey),
		Layers:       required(k, k.Int, "block_count"),
		Heads:        required(k, k.Int, "attention.head_count"),
		Context:      required(k, k.Int, "context_length"),
		Epsilon:      float32(required(k, k.Float, "attention.layer_norm_rms_epsilon")),
		Rope:         Rope{Base: optional(k, k.Float, "rope.freq_base", 10000)},
	}
	if Families[architecture].MTP {
		mtp := optional(k, k.Int, mtpLayersKey, 0)
		if c.Layers -= mtp; mtp < 0 || mtp > 0 && c.Layers < 1 {
			k.fail(impossible("%s is %d, of %d blocks", k.prefix+mtpLayersKey, mtp, c.Layers+mtp))
		}
	}
	if Families[architecture].RecurrentType != "" {
		size = k.attendingSize
	}
	c.KVHeads = optional(k, size, "attention.head_count_kv", c.Heads)
	c.HeadDim = optional(k, k.Int, "attention.key_length", c.Width/max(c.Heads, 1))
	k.refuseVariants(c)
	rotated := optional(k, k.Int, "rope.dimension_count", c.HeadDim)
	scaling := k.ropeSettings(l.Has(longFactorsName), Families[architecture].SmoothYaRN)
	if err := cmp.Or(k.err, c.Check(), c.rotateOnly(float64(rotated), k.prefix+"rope.dimension_count", rotated)); err != nil {
		return c, fmt.Errorf("%s: %w", l.Path, err)
	}

	pairs := c.Rope.Turning(c.HeadDim)
	if l.Has(ropeFactorsName) && !layered {
		c.Rope.Factors = l.Vector(ropeFactorsName, pairs)
	}
	if scaling.Type == "longrope" {
		scaling.Short, scaling.Long = l.Vector(shortFactorsName, pairs), l.Vector(longFactorsName, pairs)
	}
	if l.err != nil {
		return c, l.err
	}
	own, window := &Settings{gguf: k, loader: l, used: map[string]bool{}}, optional(k, k.Int, "attention.sliding_window", 0)
	if err := cmp.Or(k.err, scaling.apply(&c), c.slideAll(window), own.read(&c), k.err, c.Check()); err != nil {
		return c, fmt.Errorf("%s: %w", l.Path, err)
	}
	return c, nil
}

// slideAll follows GGUF's key for a window, which names no layers. A family may then choose among them.
func (c *Config) slideAll(window int) error {
	if !Families[c.Architecture].Slides {
		return refuseWindow(window, c.Context, c.Architecture)
	}
	c.slide(window, everyLayer)
	return nil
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

// Int reads a number that all layers have, which a file may list for each of them.
func (k *keys) Int(key string) (int, error) {
	if sizes, _ := k.Ints(key); len(sizes) > 0 {
		if layers, err := k.Metadata.Int(k.prefix + "block_count"); err == nil && len(sizes) != layers {
			k.fail(impossible("%s has %d entries for %d layers", key, len(sizes), layers))
		}
		return oneOf(k, key, sizes), nil
	}
	return k.Metadata.Int(key)
}

// Float is like Int.
func (k *keys) Float(key string) (float64, error) {
	if values, _ := k.Floats(key); len(values) > 0 {
		return float64(oneOf(k, key, values)), nil
	}
	return k.Metadata.Float(key)
}

// attendingSize is like Int, for a list in which a recurrent layer has a zero.
func (k *keys) attendingSize(key string) (int, error) {
	listed, _ := k.Ints(key)
	if sizes := slices.DeleteFunc(slices.Clone(listed), func(size int) bool { return size == 0 }); len(sizes) > 0 {
		return oneOf(k, key, sizes), nil
	}
	return k.firstSize(key)
}

func oneOf[T int | float32](k *keys, key string, sizes []T) T {
	if least, most := slices.Min(sizes), slices.Max(sizes); least != most {
		k.fail(fmt.Errorf("%s differs by layer, from %v to %v, which is not supported in this architecture; use another model", key, least, most))
	}
	return sizes[0]
}

// firstSize reads a size, or the first in a list of each layer's.
func (k *keys) firstSize(key string) (int, error) {
	if sizes, _ := k.Ints(key); len(sizes) > 0 {
		return sizes[0], nil
	}
	return k.Int(key)
}

// byLayer reads a list of each layer's size. Where the key is no list, all have the given one.
func (k *keys) byLayer(key string, layers, size int) []int {
	sizes, err := k.Ints(k.prefix + key)
	if err == nil && len(sizes) == layers {
		return sizes
	}
	if err == nil {
		k.fail(impossible("%s has %d entries for %d layers", k.prefix+key, len(sizes), layers))
	}
	return slices.Repeat([]int{size}, layers)
}

// refuseVariants fails on the settings that the forward pass does not follow.
func (k *keys) refuseVariants(c Config) {
	if values := optional(k, k.Int, "attention.value_length", c.HeadDim); values != c.HeadDim {
		k.fail(fmt.Errorf("value heads of %d beside key heads of %d are not supported; use another model", values, c.HeadDim))
	}
	if !optional(k, k.Bool, "attention.causal", true) {
		k.fail(notCausal(k.prefix + "attention.causal"))
	}
}

// ropeSettings reads all but LongRoPE's lists. Phi-3's files have those, and name no type.
func (k *keys) ropeSettings(hasLists, smooth bool) ropeSettings {
	number := func(key string, fallback float64) float64 { return optional(k, k.Float, "rope.scaling."+key, fallback) }
	s := ropeSettings{
		Type:   optional(k, k.String, "rope.scaling.type", "linear"),
		Factor: number("factor", optional(k, k.Float, "rope.scale_linear", 0)),
	}
	if hasLists {
		s.Type = "longrope"
	}
	switch s.Type {
	case "none":
		s.Type = "default"
	case "linear":
		s.Factor = cmp.Or(s.Factor, 1)
	case "longrope":
		s.OriginalContext, s.Amplitude = number("original_context_length", 0), new(number("attn_factor", 1))
	case "yarn":
		s.OriginalContext, s.BetaFast, s.BetaSlow = number("original_context_length", 0), number("yarn_beta_fast", 0), number("yarn_beta_slow", 0)
		s.MScale, s.MScaleAll = 1, number("yarn_log_multiplier", 0)
		s.Truncate = new(optional(k, k.Bool, "rope.scaling.yarn_truncate", !smooth))
		if k.Has(k.prefix + "rope.scaling.yarn_attn_factor") {
			s.Amplitude = new(number("yarn_attn_factor", 1))
		}
		for _, key := range []string{"yarn_ext_factor", "attn_factor"} {
			if number(key, 1) != 1 {
				k.fail(unsupportedRopeKey(k.prefix+"rope.scaling."+key, s.Type))
			}
		}
	default:
		k.fail(unsupportedScaling(s.Type))
	}
	return s
}
