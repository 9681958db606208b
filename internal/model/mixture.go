package model

import (
	"cmp"
	"slices"
)

// This file has what the families with experts share.

// routes reports whether a layer has experts.
func (c *Config) routes(layer int) bool {
	return c.Mixture.Experts > 0 && !slices.Contains(c.DenseLayers, layer)
}

// expertNames is what a family's folders call the tensors of a mixture.
type expertNames struct {
	routers []string
	stacked [][2]string // the whole names of the fused gate and up, and of down, each with all the experts
	single  [3]string   // the stems of one expert's gate, up and down, with * for its number

	fusedInGGUF bool // which is the usual form there
}

// experts is a layer's router and the matrices of its experts, in every spelling.
func (c *Config) experts(b *Block, names expertNames) []Weight {
	e, m := &b.Experts, c.Mixture
	gate, up, down := Part{&e.Gate, m.Experts * m.FeedForward}, Part{&e.Up, m.Experts * m.FeedForward}, Part{&e.Down, m.Experts * c.Width}
	stack := func(name Name, cols int, parts ...Part) Weight {
		w := matrix(name, cols, parts...)
		w.Experts, w.Bare = m.Experts, !isSingle(name.Folder)
		return w
	}

	router := matrix(Name{GGUF: "ffn_gate_inp"}, c.Width, Part{&e.Router, m.Experts})
	router.Router = true
	for _, name := range names.routers {
		named := router
		named.Name, named.Or = Name{Folder: name}, nil
		router.Or = append(router.Or, []Weight{named})
	}
	in, out := stack(Name{}, c.Width, gate, up), stack(Name{GGUF: "ffn_down_exps"}, m.FeedForward, down)
	if names.fusedInGGUF {
		in.GGUF = "ffn_gate_up_exps"
	}
	for _, pair := range names.stacked {
		in.Or = append(in.Or, []Weight{stack(Name{Folder: pair[0]}, c.Width, gate, up)})
		out.Or = append(out.Or, []Weight{stack(Name{Folder: pair[1]}, m.FeedForward, down)})
	}
	in.Or = append(in.Or,
		[]Weight{stack(Name{"ffn_gate_exps", names.single[0]}, c.Width, gate), stack(Name{"ffn_up_exps", names.single[1]}, c.Width, up)},
		[]Weight{stack(Name{GGUF: "ffn_gate_up_exps"}, c.Width, gate, up)},
		[]Weight{stack(Name{GGUF: "ffn_gate.*"}, c.Width, gate), stack(Name{GGUF: "ffn_up.*"}, c.Width, up)}, // until April 2024
	)
	out.Or = append(out.Or, []Weight{stack(Name{"ffn_down.*", names.single[2]}, m.FeedForward, down)})
	return []Weight{router, in, out}
}

// expertsOrMLP is the second half of a block that has one or the other, with the norm before it.
func (c *Config) expertsOrMLP(b *Block, names expertNames) []Weight {
	if !c.routes(b.Index) {
		return c.MLP(b)
	}
	return append(c.experts(b, names), c.feedForwardNorm(b))
}

// readMixture reads the sizes of a mixture, given those that a folder may leave out.
func readMixture(s *Settings, c *Config, usedKey, widthKey string, usual Mixture) {
	if s.gguf != nil {
		usual = Mixture{FeedForward: c.FeedForward}
	}
	c.Mixture = Mixture{
		Experts:     setting(s, Name{"expert_count", "num_local_experts"}, setting(s, Name{Folder: "num_experts"}, usual.Experts)),
		Used:        setting(s, Name{"expert_used_count", usedKey}, usual.Used),
		FeedForward: setting(s, Name{"expert_feed_forward_length", widthKey}, usual.FeedForward),
		OverAll:     !setting(s, Name{GGUF: "expert_weights_norm"}, true),
	}
	if c.Mixture.Experts == 0 {
		s.fail(impossible("%s is missing or zero", s.spell(Name{"expert_count", "the number of experts"})))
	}
	s.fail(c.Mixture.check(c.Width))

	// Other ways to route. Each key may only have a value that changes nothing.
	for _, other := range []struct {
		key      Name
		harmless []any
	}{
		{Name{"expert_group_count", "n_group"}, []any{0.0, 1.0}},
		{Name{"expert_gating_func", "scoring_func"}, []any{0.0, 1.0, "softmax"}},
		{Name{"expert_weights_scale", "routed_scaling_factor"}, []any{0.0, 1.0}},
		{Name{"expert_shared_count", "n_shared_experts"}, []any{0.0}},
	} {
		if value := setting[any](s, other.key, nil); value != nil && !slices.Contains(other.harmless, value) {
			s.fail(unsupportedSetting(s.spell(other.key), value))
		}
	}
}

// refuseExperts fails if the file has experts that its family has not read.
func (s *Settings) refuseExperts(c *Config) {
	for _, key := range []Name{{"expert_count", "num_experts"}, {Folder: "num_local_experts"}} {
		if c.Mixture.Experts == 0 && !s.used[key.Folder] && setting(s, key, 0) > 0 {
			s.fail(hasExperts(s.spell(key), cmp.Or(s.modelType, c.Architecture)))
		}
	}
}

// ExampleMixture gives a test's random model a few small experts, and a width that suits them.
func (c *Config) ExampleMixture() {
	c.Width = (c.Width + ExpertRows - 1) / ExpertRows * ExpertRows
	c.Mixture = Mixture{Experts: 5, Used: 2, FeedForward: ExpertRows}
}
