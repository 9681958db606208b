package synth

import (
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Formats chooses each matrix's format. Where the rows are not whole blocks of
// that format, the matrix gets the one that llama.cpp falls back to.
type Formats func(model.Config, Slot) quant.Format

// Slot is a matrix's place in a model.
type Slot struct {
	Kind       string // its name in a GGUF block, such as "attn_v"; tied embeddings are "output"
	Layer      int
	Rows, Cols int
}

// Uniform gives every matrix the same format.
func Uniform(format quant.Format) Formats {
	return func(model.Config, Slot) quant.Format { return format }
}

// Q4KM is llama.cpp's Q4_K_M. It spends Q6_K on the output, and on the value and
// down matrices of the first eighth of the layers, the last eighth, and every
// third between. A matrix that gives queries and keys too counts as the values'.
func Q4KM(c model.Config, s Slot) quant.Format {
	eighth := c.Layers / 8
	favoured := s.Layer < eighth || s.Layer >= 7*c.Layers/8 || (s.Layer-eighth)%3 == 2
	switch {
	case s.Kind == model.OutputName.GGUF, favoured && (s.Kind == "attn_v" || s.Kind == "attn_qkv" || strings.HasPrefix(s.Kind, "ffn_down")):
		return quant.Q6_K
	case s.Kind == "attn_v" && c.Layers == 80: // 70B, where eight heads share each value
		return quant.Q5_K
	}
	return quant.Q4_K
}

var fallbacks = map[quant.Format]quant.Format{
	quant.Q2_K: quant.Q4_0, quant.Q3_K: quant.Q4_0, quant.Q4_K: quant.Q5_0, quant.Q5_K: quant.Q5_1, quant.Q6_K: quant.Q8_0,
	quant.IQ4_XS: quant.IQ4_NL, quant.IQ3_S: quant.IQ4_NL, quant.IQ3_XXS: quant.IQ4_NL,
	quant.IQ2_S: quant.IQ4_NL, quant.IQ2_XS: quant.IQ4_NL, quant.IQ2_XXS: quant.IQ4_NL,
}

// fit returns format, or its fallback, or F16: the first whose blocks divide cols.
func fit(format quant.Format, cols int) quant.Format {
	if cols%format.BlockSize() == 0 {
		return format
	}
	if fallback, ok := fallbacks[format]; ok {
		return fit(fallback, cols)
	}
	return quant.F16
}
