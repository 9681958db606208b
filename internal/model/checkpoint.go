package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/safetensors"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/file/torch"
)

// Checkpoint is the tensors of a model or a draft head, in any of the formats
// that they are published in.
type Checkpoint struct {
	*tensor.Set
	Path   string     // of the file or the folder, for messages
	GGUF   *gguf.File // nil unless the checkpoint is GGUF
	Folder string     // where config.json and the tokenizer lie; empty for GGUF

	IsHollow bool // only its headers are real; see Hollow
}

// parsers gives the reader for each extension but GGUF's.
var parsers = map[string]tensor.Parser{
	".safetensors": safetensors.Parse, ".bin": torch.Parse, ".pt": torch.Parse, ".pth": torch.Parse,
}

// OpenCheckpoint opens a GGUF, safetensors or PyTorch file, with the shards
// that belong with it, or the weights in a folder.
func OpenCheckpoint(path string) (*Checkpoint, error) {
	file := path
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; check the path", path, fs.ErrNotExist)
	}
	if err == nil && info.IsDir() {
		file, err = findWeights(path)
	}
	if err != nil {
		return nil, err
	}
	if filepath.Base(file) == "config.json" {
		return OpenCheckpoint(filepath.Dir(file))
	}

	parse := parserOf(file)
	if parse == nil {
		f, err := gguf.Open(file)
		if err != nil {
			return nil, err
		}
		return &Checkpoint{Set: &f.Set, Path: file, GGUF: f}, nil
	}
	c := &Checkpoint{Set: &tensor.Set{}, Path: file, Folder: filepath.Dir(file)}
	if err := c.addShards(file, parse); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// FindTokenizer returns either the folder or the GGUF file that holds the
// tokenizer of the model at path. The weights need not be there.
func FindTokenizer(path string) (folder, ggufFile string) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if file, err := findWeights(path); err == nil && parserOf(file) == nil {
			return "", file
		}
		return path, ""
	}
	if name := filepath.Base(path); parserOf(path) != nil || name == "config.json" || name == "tokenizer.json" {
		return filepath.Dir(path), ""
	}
	return "", path
}

// parserOf returns nil for a file that is to be read as GGUF.
func parserOf(file string) tensor.Parser {
	if isGGUF(file) {
		return nil
	}
	return parsers[strings.ToLower(filepath.Ext(strings.TrimSuffix(file, tensor.IndexSuffix)))]
}

// isGGUF goes by content, since GGUF files are sometimes named .bin.
func isGGUF(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var magic [4]byte
	_, err = file.ReadAt(magic[:], 0)
	return err == nil && string(magic[:]) == "GGUF"
}

// findWeights picks the file in a folder that holds its weights or leads to them.
func findWeights(folder string) (string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return "", err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	switch found := tensor.Weights(names); len(found) {
	case 0:
		if i := slices.IndexFunc(names, tensor.IsPart); i >= 0 {
			return "", tensor.RefuseParts(filepath.Join(folder, names[i]))
		}
		return "", fmt.Errorf("%s holds no weights (no .safetensors, .gguf, .bin or .pt file); name a model's folder or file", folder)
	case 1:
		return filepath.Join(folder, found[0]), nil
	default:
		return "", fmt.Errorf("%s holds several models (%s); name one of the files", folder, strings.Join(found, ", "))
	}
}

// addShards adds the files that path, an index or a file of weights, stands for.
func (c *Checkpoint) addShards(path string, parse tensor.Parser) (err error) {
	names := tensor.Shards(filepath.Base(path))
	if zero, ok := tensor.ShardZero(path); ok {
		if _, err := os.Stat(zero); err == nil {
			names = append(names, filepath.Base(zero))
		}
	}
	if strings.HasSuffix(path, tensor.IndexSuffix) {
		if names, err = readIndex(path); err != nil {
			return err
		}
	}
	for _, name := range names {
		shard := filepath.Join(c.Folder, name)
		if err := c.Add(shard, parse); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: this shard of the model is missing; download it into the same folder", shard)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// readIndex lists the shards that an index file names.
func readIndex(path string) ([]string, error) {
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := textfile.ReadJSON(path, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has no weight_map; download it again", path)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names the shard %q, which is outside its folder; download it again", path, name)
		}
	}
	return names, nil
}
