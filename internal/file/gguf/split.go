package gguf

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// The keys that every shard of a split file has.
const (
	keyShard   = "split.no" // from 0
	keyShards  = "split.count"
	keyTensors = "split.tensors.count"
)

// joinShards turns f, if it is one shard of several, into the whole file.
func (f *File) joinShards() error {
	count, err := Or(f.Int, keyShards, 1)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	if count <= 1 {
		return nil
	}
	paths := tensor.Shards(f.Path)
	if len(paths) != count {
		return fmt.Errorf("%s: this is one of %d shards, but its name does not lead to the others; name them like model-00001-of-%05d.gguf",
			f.Path, count, count)
	}
	f.Close()
	*f = File{Path: paths[0]}
	for i, path := range paths {
		if err := f.addShard(path, i, count); err != nil {
			return err
		}
	}
	found := len(f.Set.Tensors)
	if want, err := Or(f.Int, keyTensors, found); err != nil || want != found {
		return fmt.Errorf("%s: the shards hold %d tensors, not the %v promised; download them all again",
			f.Path, found, f.Metadata[keyTensors])
	}
	return nil
}

func (f *File) addShard(path string, index, count int) error {
	metadata, err := f.add(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: shard %d of %d is missing; put all the shards in one folder", path, index+1, count)
	}
	if err != nil {
		return err
	}
	if index == 0 {
		f.Metadata = metadata
	}
	saidIndex, indexErr := metadata.Int(keyShard)
	saidCount, countErr := metadata.Int(keyShards)
	if indexErr != nil || countErr != nil || saidIndex != index || saidCount != count {
		return fmt.Errorf("%s: its header does not say that it is shard %d of %d; download it again", path, index+1, count)
	}
	return nil
}
