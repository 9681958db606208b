// Package gguf reads and writes GGUF files, whole or split into shards. It is
// one of Lockstep's insides, with no compatibility promise.
package gguf

import (
	"errors"
	"fmt"
	"io"

	"github.com/lockstep/lockstep/internal/mapped"
	"github.com/lockstep/lockstep/internal/quant"
)

// File is an open GGUF file, or all the shards of a split one. A file that
// holds only a vocabulary has no tensors.
type File struct {
	Path string // of the first shard, which holds the metadata
	Metadata
	Tensors []Tensor

	shards []*mapped.File
}

// Tensor locates one tensor's bytes.
type Tensor struct {
	Name   string
	Path   string       // of the shard that holds it
	Shape  []int        // outermost first, as in PyTorch: a matrix is [rows, cols]
	Format quant.Format // may be one that Lockstep lacks: see Supported
	Data   *io.SectionReader
}

// Supported refuses a tensor whose type Lockstep cannot read; such a tensor has
// no Data. Open lets it pass, since the file's vocabulary is still of use.
func (t Tensor) Supported() error {
	if t.Format.Valid() {
		return nil
	}
	return fmt.Errorf("%s: tensor %s has type %s, which is not supported; use a file quantized as Q4_K_M, Q8_0 or another mix of %v",
		t.Path, t.Name, typeName(t.Format), quant.All)
}

// Open reads the header of the file at path. If that is any shard of a split
// file, it opens them all.
func Open(path string) (*File, error) {
	f, err := openShard(path)
	if err != nil {
		return nil, err
	}
	if f, err = joinShards(f); err != nil {
		return nil, err
	}
	seen := make(map[string]bool, len(f.Tensors))
	for _, t := range f.Tensors {
		if seen[t.Name] {
			f.Close()
			return nil, fmt.Errorf("%s: tensor %s appears twice; convert the model again", t.Path, t.Name)
		}
		seen[t.Name] = true
	}
	return f, nil
}

func openShard(path string) (*File, error) {
	shard, err := mapped.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, shards: []*mapped.File{shard}}
	if err := shard.View(func(data []byte) error { return f.parse(data, shard) }); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Close releases the file. Its metadata stays valid; its tensors' data does not.
func (f *File) Close() error {
	var err error
	for _, shard := range f.shards {
		err = errors.Join(err, shard.Close())
	}
	f.shards = nil
	return err
}

// otherTypes names the GGML types that package quant does not read.
var otherTypes = map[quant.Format]string{
	4: "Q4_2", 5: "Q4_3", 9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S",
	20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64",
	28: "F64", 29: "IQ1_M", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0",
	36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8", 39: "MXFP4", 40: "NVFP4",
}

// The integer types, which hold tables of token ids rather than weights. Their
// tensors have Data, though Supported refuses them.
const (
	I32 quant.Format = 26
	I64 quant.Format = 27
)

func typeName(format quant.Format) string {
	if name, ok := otherTypes[format]; ok {
		return name
	}
	return fmt.Sprintf("number %d", uint32(format))
}

// rowBytes is the size of a row of cols elements, if the type's layout is known.
func rowBytes(format quant.Format, cols int) (size int, known bool) {
	switch {
	case format.Valid():
		return format.Bytes(cols), true
	case format == I32:
		return 4 * cols, true
	case format == I64:
		return 8 * cols, true
	}
	return 0, false
}
