package model

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/file/manifest"
)

// This file is the definition in docs/identity.md. Receipts hold its hashes, so no line may change.
// A new setting or tensor gets a new name, and must be zero or nil in the models that load today.

// Sketch is a hash of the settings, the vectors and one row of each matrix. It is
// known at once, and tells models apart well enough for what only affects speed.
func (m *Model) Sketch() string {
	return m.describe(func(matrix *Matrix) manifest.Digest {
		row := make([]byte, matrix.RowBytes())
		_ = matrix.Read(row, matrix.Rows/2) // a backend reports a row that cannot be read
		return manifest.Sum(row)
	}).Hash()
}

// describe lists all that the pass reads, given the digest of each matrix.
func (m *Model) describe(digest func(*Matrix) manifest.Digest) *manifest.Manifest {
	d := new(manifest.Manifest)
	m.describeSettings(d)
	for layer := range m.Layers {
		m.Layer(layer).describe(d, fmt.Sprintf("layer.%d.", layer))
	}
	manifest.List(d, "suppressed", slices.Compact(slices.Sorted(slices.Values(m.Suppressed))))

	add := func(prefix string, linears map[string]Linear, vectors map[string][]float32) {
		for name, l := range linears {
			if x := l.Matrix; x != nil {
				d.Text(prefix+name, fmt.Sprintf("%s %d %d %s", x.Format, x.Rows, x.Cols, digest(x)))
			}
			manifest.List(d, prefix+name+".bias", l.Bias)
		}
		for name, vector := range vectors {
			manifest.List(d, prefix+name, vector)
		}
	}
	e := &m.LayerEmbeddings
	add("", map[string]Linear{
		"embedding": {Matrix: m.Embedding}, "output": {Matrix: m.Output}, "layer_table": e.Table, "layer_projection": e.Projection,
	}, map[string][]float32{"output_norm": m.OutputNorm, "layer_norm": e.Norm})
	for layer := range m.Blocks {
		add(fmt.Sprintf("layer.%d.", layer), m.Blocks[layer].linears(), m.Blocks[layer].vectors())
	}
	return d
}

// describeSettings leaves out the sizes that the tensors' shapes give.
func (c *Config) describeSettings(d *manifest.Manifest) {
	for name, value := range map[string]float32{
		"epsilon": c.Epsilon, "query_factor": c.QueryScale.Factor, "query_growth": c.QueryScale.Growth,
		"score_cap": c.ScoreCap, "logit_cap": c.LogitCap, "branch_scale": c.BranchScale,
		"embedding_scale": unlessOne(c.EmbeddingScale), "logit_divisor": unlessOne(c.LogitDivisor),
	} {
		d.Float(name, float64(value))
	}
	if c.QueryScale.Growth != 0 {
		d.Int("query_period", c.QueryScale.Period)
	}
	d.Flag("norm_values", c.NormValues)
	d.Flag("gelu", c.GELU)
	d.Int("experts_used", c.Mixture.Used)
	d.Flag("experts_over_all", c.Mixture.OverAll)
	d.Flag("experts_clamped", c.Mixture.Clamped)
}

func unlessOne(factor float32) float32 {
	if factor == 1 {
		return 0
	}
	return factor
}

var kindNames = map[StateKind]string{Cached: "cached", Shared: "shared", Stateless: "stateless", Recurrent: "recurrent"}

func (l Layer) describe(d *manifest.Manifest, prefix string) {
	d.Text(prefix+"kind", kindNames[l.Kind])
	sizes := map[string]int{}
	switch r := l.Recurrence; l.Kind {
	case Recurrent:
		sizes = map[string]int{"taps": r.Taps, "key_heads": r.KeyHeads, "key_dim": r.KeyDim, "value_heads": r.ValueHeads, "value_dim": r.ValueDim}
	case Cached, Shared:
		sizes = map[string]int{"heads": l.Heads, "kv_heads": l.KVHeads, "head_dim": l.HeadDim, "window": l.Window, "from": l.From, "rope_still": l.Rope.Still}
		d.Float(prefix+"rope_base", l.Rope.Base)
		d.Float(prefix+"rope_amplitude", float64(unlessOne(l.Rope.Amplitude)))
		d.Flag(prefix+"rope_proportional", l.Rope.Proportional)
		if slices.ContainsFunc(l.Rope.Factors, func(factor float32) bool { return factor != 1 }) {
			manifest.List(d, prefix+"rope_factors", l.Rope.Factors)
		}
	}
	for name, size := range sizes {
		d.Int(prefix+name, size)
	}
}

func (b *Block) linears() map[string]Linear {
	e, m := &b.Experts, &b.Mixer
	return map[string]Linear{
		"query": b.Query, "key": b.Key, "value": b.Value, "attention_gate": b.AttentionGate, "out": b.Out,
		"gate": b.Gate, "up": b.Up, "down": b.Down, "shared_gate": b.SharedGate,
		"embedding_gate": b.EmbeddingGate, "embedding_out": b.EmbeddingOut,
		"experts.router": e.Router, "experts.gate": e.Gate, "experts.up": e.Up, "experts.down": e.Down,
		"mixer.in": m.In, "mixer.in_gate": m.InGate, "mixer.out_gate": m.OutGate, "mixer.beta": m.Beta, "mixer.decay": m.Decay,
	}
}

func (b *Block) vectors() map[string][]float32 {
	e, m := &b.Experts, &b.Mixer
	return map[string][]float32{
		"attention_norm": b.AttentionNorm, "query_norm": b.QueryNorm, "key_norm": b.KeyNorm, "sinks": b.Sinks,
		"feed_forward_norm": b.FeedForwardNorm, "post_attention_norm": b.PostAttentionNorm,
		"post_feed_forward_norm": b.PostFeedForwardNorm, "post_embedding_norm": b.PostEmbeddingNorm, "output_scale": b.OutputScale,
		"experts.scales": e.Scales, "experts.router_norm": e.RouterNorm, "experts.norm": e.Norm,
		"experts.post_norm": e.PostNorm, "experts.post_mlp_norm": e.PostMLPNorm,
		"mixer.convolution": m.Convolution, "mixer.decay_bias": m.DecayBias, "mixer.decay_rate": m.DecayRate, "mixer.norm": m.Norm,
	}
}
