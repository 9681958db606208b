package model

import "strings"

// MTP is a layer that guesses a token from the one before it, and from the model's last
// state before that. A checkpoint's are no part of its model, and only a drafter reads the first.
type MTP struct {
	Config                                         // as of a model with this one layer
	EmbeddingNorm, StateNorm, OutputNorm []float32 // [Width]
	Fusion                               Linear    // [Width, 2·Width]
	Block                                Block

	prefix Name
}

// MTPFusionName names the matrix that every MTP layer starts with. In a GGUF file it is in the layer's block.
var MTPFusionName = Name{"nextn.eh_proj", "mtp.fc"}

// NewMTP returns the first MTP layer of a model of the given shape, with its weights yet to be filled in.
func NewMTP(c Config) *MTP {
	prefix := c.MTPPrefix(0)
	c.Layers, c.PerLayer, c.Recurrence = 1, nil, Recurrence{}
	return &MTP{Config: c, prefix: prefix}
}

// Weights lists the layer's tensors.
func (m *MTP) Weights() []Weight {
	return append(Within(m.prefix, 0, m.GatedBlock(&m.Block)), Within(Name{GGUF: m.prefix.GGUF}, 0, []Weight{
		vector(Name{"nextn.enorm", "mtp.pre_fc_norm_embedding"}, &m.EmbeddingNorm, m.Width),
		vector(Name{"nextn.hnorm", "mtp.pre_fc_norm_hidden"}, &m.StateNorm, m.Width),
		matrix(MTPFusionName, 2*m.Width, Part{&m.Fusion, m.Width}),
		vector(Name{"nextn.shared_head_norm", "mtp.norm"}, &m.OutputNorm, m.Width),
	})...)
}

// mtpLayersKey is how many of a GGUF file's blocks are MTP layers. They are the last.
const mtpLayersKey = "nextn_predict_layers"

// MTPPrefix is what the names of an MTP layer's usual tensors start with. A folder's lie under no root.
func (c *Config) MTPPrefix(layer int) Name {
	return Name{BlockPrefix(c.Layers + layer).GGUF, "mtp." + BlockPrefix(layer).Folder}
}

// mtpLayers counts those that have tensors, since a fine-tuned model often keeps the key and drops the layer.
func (l *Loader) mtpLayers(c *Config) (count int) {
	for ; Families[c.Architecture].MTP; count++ {
		prefix := c.MTPPrefix(count)
		inGGUF := l.GGUF != nil && count < l.declaredMTP(c) && l.Has(prefix.GGUF+"attn_norm.weight")
		if !inGGUF && !l.Has(prefix.Folder+"input_layernorm.weight") {
			break
		}
	}
	return count
}

func (l *Loader) declaredMTP(c *Config) int {
	count, _ := l.GGUF.Int(c.Architecture + "." + mtpLayersKey) // the Config's reader has reported a bad one
	return count
}

// isForMTP reports whether a tensor belongs to one of m's MTP layers.
func (m *Model) isForMTP(name string) bool {
	for layer := range m.MTPLayers {
		if strings.HasPrefix(name, m.MTPPrefix(layer).GGUF) || strings.HasPrefix(name, "mtp.") {
			return true
		}
	}
	return false
}
