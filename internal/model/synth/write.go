package synth

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const chatTemplate = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// WriteGGUF writes m as a GGUF file that llama.cpp loads too, with the vocabulary
// of [tokenizer.Tiny] and a ChatML template. It returns the names of the files,
// of which there are several if shards is above 1.
func WriteGGUF(path string, m *model.Model, shards int) ([]string, error) {
	return gguf.WriteFile(path, Metadata(m), Tensors(m), shards)
}

// Metadata returns the keys that WriteGGUF writes, for tests that alter them.
func Metadata(m *model.Model) gguf.Metadata {
	metadata := gguf.Metadata{
		"general.architecture":         m.Architecture,
		"general.name":                 "Random " + m.Architecture,
		"general.quantization_version": uint32(2),
		"tokenizer.chat_template":      chatTemplate,
	}
	for key, value := range (gguf.Metadata{
		"vocab_size":                       uint32(m.Vocabulary),
		"context_length":                   uint32(m.Context),
		"embedding_length":                 uint32(m.Width),
		"feed_forward_length":              uint32(m.FeedForward),
		"block_count":                      uint32(m.Layers),
		"attention.head_count":             uint32(m.Heads),
		"attention.head_count_kv":          uint32(m.KVHeads),
		"attention.key_length":             uint32(m.HeadDim),
		"attention.value_length":           uint32(m.HeadDim),
		"attention.layer_norm_rms_epsilon": m.Epsilon,
		"rope.dimension_count":             uint32(2 * m.Rope.Turning(m.HeadDim)),
		"rope.freq_base":                   float32(m.Rope.Base),
	}) {
		metadata[m.Architecture+"."+key] = value
	}
	if m.Rope.Amplitude != 0 {
		metadata[m.Architecture+".rope.scaling.attn_factor"] = m.Rope.Amplitude
	}
	if m.NoRope != nil {
		rotates := slices.Repeat([]bool{true}, m.Layers)
		for _, layer := range m.NoRope {
			rotates[layer] = false
		}
		metadata[m.Architecture+".attention.rope_pattern"] = rotates
	}
	if strings.HasPrefix(m.Architecture, "gemma") {
		for key, value := range gemmaKeys(&m.Config) {
			metadata[m.Architecture+"."+key] = value
		}
	}
	if m.BranchScale != 0 {
		metadata[m.Architecture+".embedding_scale"], metadata[m.Architecture+".attention.scale"] = m.EmbeddingScale, m.QueryScale.Factor
		metadata[m.Architecture+".residual_scale"], metadata[m.Architecture+".logit_scale"] = m.BranchScale, m.LogitDivisor
	}
	maps.Copy(metadata, tokenizer.Tiny(m.Vocabulary).Metadata())
	return metadata
}

// Tensors returns the tensors that WriteGGUF writes, for tests that alter them.
func Tensors(m *model.Model) []tensor.Tensor {
	var list tensorList
	if factors := proportionalFactors(&m.Config); factors != nil {
		list.vector("rope_freqs.weight", factors)
	} else if m.Rope.Amplitude == 0 {
		list.vector("rope_freqs.weight", m.Rope.Factors)
	} else { // as LongRoPE, which can have any factors and amplitude
		list.vector("rope_factors_short.weight", m.Rope.Factors)
		list.vector("rope_factors_long.weight", m.Rope.Factors)
	}
	list.decoder(m, true, func(prefix, name model.Name) string { return prefix.GGUF + name.GGUF })
	return list
}

// FolderTensors returns m's tensors as transformers saves them.
func FolderTensors(m *model.Model) []tensor.Tensor {
	var list tensorList
	list.decoder(m, false, func(prefix, name model.Name) string {
		if name == model.OutputName {
			return name.Folder
		}
		return "model." + prefix.Folder + name.Folder
	})
	return list
}

type tensorList []tensor.Tensor

// decoder undoes a loader's work.
func (list *tensorList) decoder(m *model.Model, isGGUF bool, stem func(prefix, name model.Name) string) {
	list.linear(stem(model.Name{}, model.EmbeddingName), model.Linear{Matrix: m.Embedding})
	for _, w := range m.Weights() {
		order := m.HeadOrder(w.Layer, isGGUF)
		inverse := slices.Clone(order)
		for i, row := range order {
			inverse[row] = i
		}
		if w.Vector != nil {
			values := model.ReorderedVector(*w.Vector, inverse, w.Rotary)
			for i := 0; i < len(values) && !isGGUF && model.Families[m.Architecture].GainsLessOne; i++ {
				values[i]--
			}
			list.vector(stem(w.Prefix, w.Name)+w.Suffix(isGGUF), values)
		} else {
			list.linear(stem(w.Prefix, w.Name), fused(w).Reordered(inverse, w.Rotary))
		}
	}
	if m.Output != m.Embedding {
		list.linear(stem(model.Name{}, model.OutputName), model.Linear{Matrix: m.Output})
	}
}

// fused is a weight's parts as one matrix. They have the same format.
func fused(w model.Weight) model.Linear {
	whole := *w.Parts[0].Matrix
	whole.Rows, whole.Source = w.Rows(), stacked(w.Parts)
	l := model.Linear{Matrix: &whole}
	for _, part := range w.Parts {
		l.Bias = append(l.Bias, part.Bias...)
	}
	return l
}

type stacked []model.Part

func (s stacked) ReadRows(dst []byte, first int) error {
	for _, part := range s {
		if size := min(len(dst), (part.Rows-first)*part.Matrix.RowBytes()); size > 0 {
			if err := part.Matrix.Source.ReadRows(dst[:size], first); err != nil {
				return err
			}
			dst = dst[size:]
		}
		first = max(0, first-part.Rows)
	}
	return nil
}

func (list *tensorList) linear(stem string, l model.Linear) {
	m := l.Matrix
	data := io.NewSectionReader(matrixBytes{m}, 0, m.Bytes())
	*list = append(*list, tensor.Tensor{Name: stem + ".weight", Type: m.Format.String(), Shape: []int{m.Rows, m.Cols}, Data: data})
	list.vector(stem+".bias", l.Bias)
}

func (list *tensorList) vector(name string, values []float32) {
	if values == nil {
		return
	}
	stored := make([]byte, quant.F32.Bytes(len(values)))
	quant.F32.Quantize(stored, values)
	data := io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored)))
	*list = append(*list, tensor.Tensor{Name: name, Type: quant.F32.String(), Shape: []int{len(values)}, Data: data})
}

// matrixBytes reads any range of bytes within a matrix.
type matrixBytes struct{ *model.Matrix }

func (m matrixBytes) ReadAt(dst []byte, offset int64) (int, error) {
	size := m.RowBytes()
	first, skip := int(offset/int64(size)), int(offset%int64(size))
	rows := make([]byte, (skip+len(dst)+size-1)/size*size)
	if err := m.Source.ReadRows(rows, first); err != nil {
		return 0, err
	}
	return copy(dst, rows[skip:]), nil
}
