package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"strconv"
)

// The keys that every shard of a split file has.
const (
	keyShard   = "split.no" // from 0
	keyShards  = "split.count"
	keyTensors = "split.tensors.count"
)

var shardPattern = regexp.MustCompile(`^(?s)(.*)-\d{5}-of-(\d{5})\.gguf$`)

// ShardPaths lists, in order, the shards that path belongs with, going by its
// name alone. A name not like model-00002-of-00003.gguf is its own only shard.
func ShardPaths(path string) []string {
	match := shardPattern.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[2]) // five digits
	return shardPaths(match[1], max(count, 1))
}

func shardPaths(stem string, count int) []string {
	paths := make([]string, count)
	for i := range paths {
		paths[i] = fmt.Sprintf("%s-%05d-of-%05d.gguf", stem, i+1, count)
	}
	return paths
}

// joinShards returns the whole file that named is part of, and takes over the
// duty to close named.
func joinShards(named *File) (_ *File, err error) {
	count, err := Or(named.Int, keyShards, 1)
	if err == nil && count <= 1 {
		return named, nil
	}
	named.Close()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", named.Path, err)
	}
	paths := ShardPaths(named.Path)
	if len(paths) != count || count > math.MaxUint16 {
		return nil, fmt.Errorf("%s: this is one of %d shards, but its name does not lead to the others; name them like model-00001-of-%05d.gguf",
			named.Path, count, count)
	}

	whole := &File{Path: paths[0]}
	for i, path := range paths {
		if err := whole.addShard(path, i, count); err != nil {
			whole.Close()
			return nil, err
		}
	}
	if want, err := Or(whole.Int, keyTensors, len(whole.Tensors)); err != nil || want != len(whole.Tensors) {
		whole.Close()
		return nil, fmt.Errorf("%s: the shards hold %d tensors, not the %v promised; download them all again",
			whole.Path, len(whole.Tensors), whole.Metadata[keyTensors])
	}
	return whole, nil
}

func (f *File) addShard(path string, index, count int) error {
	shard, err := openShard(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: shard %d of %d is missing; put all the shards in one folder", path, index+1, count)
	}
	if err != nil {
		return err
	}
	f.shards = append(f.shards, shard.shards...)
	f.Tensors = append(f.Tensors, shard.Tensors...)
	if index == 0 {
		f.Metadata = shard.Metadata
	}
	saidIndex, indexErr := shard.Int(keyShard)
	saidCount, countErr := shard.Int(keyShards)
	if indexErr != nil || countErr != nil || saidIndex != index || saidCount != count {
		return fmt.Errorf("%s: its header does not say that it is shard %d of %d; download it again", path, index+1, count)
	}
	return nil
}
