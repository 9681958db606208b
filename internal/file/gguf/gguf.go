// Package gguf reads and writes GGUF files, whole or split into shards. It is
// one of Lockstep's insides, with no compatibility promise.
package gguf

import (
	"cmp"
	"fmt"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// File is an open GGUF file, or all the shards of a split one. A file that
// holds only a vocabulary has no tensors. Its metadata stays valid after Close.
type File struct {
	Path string // of the first shard, which holds the metadata
	Metadata
	Set tensor.Set
}

// Open reads the header of the file at path. If that is any shard of a split
// file, it opens them all.
func Open(path string) (_ *File, err error) {
	f := &File{Path: path}
	if f.Metadata, err = f.add(path); err == nil {
		err = f.joinShards()
	}
	if err != nil {
		f.Close()
		if tensor.IsPart(path) {
			err = cmp.Or(tensor.RefuseParts(path), err)
		}
		return nil, err
	}
	return f, nil
}

// add adds one shard's tensors, and returns its metadata.
func (f *File) add(path string) (Metadata, error) {
	metadata := Metadata{}
	return metadata, f.Set.Add(path, func(data []byte, file *mapped.File) ([]tensor.Tensor, error) {
		return parse(data, file, metadata)
	})
}

// Close releases the file, after which its tensors cannot be read.
func (f *File) Close() error { return f.Set.Close() }

// otherTypes names the GGML types that package quant does not read.
var otherTypes = map[uint32]string{
	4: "Q4_2", 5: "Q4_3", 9: "Q8_1", 15: "Q8_K", 19: "IQ1_S", 24: "I8", 25: "I16", 26: "I32", 27: "I64",
	28: "F64", 29: "IQ1_M", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0",
	36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8", 40: "NVFP4",
}

func typeName(id uint32) string {
	if format := quant.Format(id); format.Valid() {
		return format.String()
	}
	if name, ok := otherTypes[id]; ok {
		return name
	}
	return fmt.Sprintf("number %d", id)
}

func typeID(name string) (uint32, error) {
	if format, ok := quant.Parse(name); ok {
		return uint32(format), nil
	}
	for id, other := range otherTypes {
		if other == name {
			return id, nil
		}
	}
	return 0, fmt.Errorf("GGUF has no type %s", name)
}
