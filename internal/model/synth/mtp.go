package synth

import (
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
)

// NewMTP returns an MTP layer of random weights, and so of no use, for a model of the given shape.
func NewMTP(target model.Config, o Options) *model.MTP {
	layer := model.NewMTP(target)
	generator{target, o}.fill(spelled(layer.Weights(), true, 0))
	return layer
}

// ShapeMTP returns the MTP layer that goes with a [Shape] whose MTPLayers is not zero.
func ShapeMTP(spec string) (*model.MTP, error) {
	c, o, err := parseShape(spec)
	if err != nil {
		return nil, err
	}
	return NewMTP(c, o), nil
}

// WriteWithMTP is [WriteGGUF] for one file that has an MTP layer too.
func WriteWithMTP(path string, m *model.Model, layer *model.MTP) error {
	metadata, list, prefix := Metadata(m), tensorList(Tensors(m)), m.Architecture+"."
	metadata[prefix+"block_count"], metadata[prefix+"nextn_predict_layers"] = uint32(m.Layers+1), uint32(1)
	if recurrent, ok := metadata[prefix+"attention.recurrent_layers"].([]bool); ok {
		metadata[prefix+"attention.recurrent_layers"] = append(recurrent, false)
	}
	list.weights(&layer.Config, spelled(layer.Weights(), true, 0), true, ggufStem)
	_, err := gguf.WriteFile(path, metadata, list, 1)
	return err
}
