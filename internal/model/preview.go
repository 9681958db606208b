package model

import (
	"bytes"
	"io"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Hollow readies a checkpoint whose files have only their headers, and zeros after them, so that
// it loads if and only if those allow. RoPE's factors cannot be zero, so they read as ones.
func (c *Checkpoint) Hollow() {
	c.IsHollow = true
	for i, t := range c.Tensors {
		format, err := t.Format()
		if err != nil || len(t.Shape) != 1 || t.Shape[0] > maxHeadDim || !slices.Contains([]string{ropeFactorsName, shortFactorsName, longFactorsName}, t.Name) {
			continue
		}
		if !format.IsFloat() {
			format = quant.F32
		}
		ones := make([]byte, format.Bytes(t.Shape[0]))
		format.Quantize(ones, slices.Repeat([]float32{1}, t.Shape[0]))
		c.Tensors[i].Type, c.Tensors[i].Data = format.String(), io.NewSectionReader(bytes.NewReader(ones), 0, int64(len(ones)))
	}
}

// CheckFolder refuses a whole model for what its folder shows without the weights.
func CheckFolder(folder string) error {
	c := &Checkpoint{Path: folder, Folder: folder}
	if err := c.refuseFolded(); err != nil {
		return err
	}
	_, err := c.folderConfig()
	return err
}
