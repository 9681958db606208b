package model

import "slices"

// lfm2 has a short, gated convolution in most layers. The others are Qwen3's.
var lfm2 = Family{
	Types:   []string{"lfm2"},
	Example: func(c *Config) { c.recurrentExample(Recurrence{Taps: 3}) },
	Weights: func(m *Model) []Weight {
		return m.stack(func(b *Block) []Weight {
			if m.Layer(b.Index).Kind == Recurrent {
				return slices.Concat(m.AttentionNorm(b), m.shortConvolution(b), m.MLP(b))
			}
			return slices.Concat(m.AttentionNorm(b), m.Attention(b, m.Width), m.HeadNorms(b), m.MLP(b))
		})
	},
}

func (c *Config) shortConvolution(b *Block) []Weight {
	x := &b.Mixer
	return []Weight{
		matrix(Name{"shortconv.in_proj", "conv.in_proj"}, c.Width, Part{&x.InGate, c.Width}, Part{&x.OutGate, c.Width}, Part{&x.In, c.Width}),
		vector(Name{"shortconv.conv", "conv.conv"}, &x.Convolution, c.Width*c.Recurrence.Taps),
		matrix(Name{"shortconv.out_proj", "conv.out_proj"}, c.Width, Part{&b.Out, c.Width}),
	}
}
