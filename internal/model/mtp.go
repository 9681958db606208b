package model

import "strings"

// This file keeps a checkpoint's MTP layers apart from its real ones. A drafter reads them.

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
