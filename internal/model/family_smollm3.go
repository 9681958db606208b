package model

import "slices"

// smolLM3 is Llama with no RoPE in some layers: every fourth, unless the file lists them.
var smolLM3 = Family{
	Types:       []string{"smollm3"},
	Interleaved: true,
	Defaults:    `{"rope_theta": 2e6, "max_position_embeddings": 32768}`,
	Weights:     llamaWeights,
	Example:     func(c *Config) { c.NoRope = []int{0} },

	Settings: func(s *Settings, c *Config) {
		key := Name{"attention.rope_pattern", "no_rope_layers"} // despite that name, 1 is a layer with RoPE
		rotates := setting[[]flag](s, key, nil)
		every := setting(s, Name{Folder: "no_rope_layer_interval"}, 4)
		switch {
		case rotates != nil && len(rotates) < c.Layers:
			s.fail(impossible("%s has %d entries for %d layers", s.spell(key), len(rotates), c.Layers))
			return
		case every < 1:
			s.fail(impossible("no_rope_layer_interval is %d", every))
			return
		}
		for layer := range c.Layers {
			if rotates == nil && (layer+1)%every == 0 || rotates != nil && !rotates[layer] {
				c.NoRope = append(c.NoRope, layer)
			}
		}
		if setting(s, Name{Folder: "use_sliding_window"}, false) && setting[[]string](s, Name{Folder: "layer_types"}, nil) == nil {
			c.slide(setting(s, Name{Folder: "sliding_window"}, 0), func(layer int) bool { return slices.Contains(c.NoRope, layer) })
		}
	},
}
