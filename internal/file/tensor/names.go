package tensor

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// IndexSuffix ends the name of a file that lists a model's shards.
const IndexSuffix = ".index.json"

// weightPatterns match a folder's weights, best first.
var weightPatterns = []string{
	"model.safetensors", "model.safetensors" + IndexSuffix, "model-*-of-*.safetensors",
	"medusa_lm_head.safetensors", "*.safetensors",
	"pytorch_model.bin", "pytorch_model.bin" + IndexSuffix,
	"medusa_lm_head.pt", "*.gguf", "*.pt", "*.pth", "*.bin",
}

// Weights picks, from the names in a folder, the file that holds its weights or
// leads to them. It returns several if they are equally good.
func Weights(names []string) []string {
	for _, pattern := range weightPatterns {
		found := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			matches, _ := path.Match(pattern, name)
			// macOS leaves a "._" twin of each file on foreign disks.
			return !matches || strings.HasPrefix(name, ".") || name == "training_args.bin"
		})
		if len(found) > 0 {
			return FirstShards(WithoutMTP(found))
		}
	}
	return nil
}

// WithoutMTP drops the files that hold only a model's MTP layer, unless there are no others.
func WithoutMTP(names []string) []string {
	others := slices.DeleteFunc(slices.Clone(names), IsMTP)
	if len(others) == 0 {
		return names
	}
	return others
}

// IsMTP reports whether a file is named as llama.cpp's converter names a lone MTP layer.
func IsMTP(name string) bool { return strings.HasPrefix(strings.ToLower(path.Base(name)), "mtp-") }

var shardPattern = regexp.MustCompile(`^(?s)(.*)-\d{5}-of-(0?\d{5})(\.\w+)$`)

// Shards lists, in order, the files that a path like model-00002-of-00003.gguf
// belongs with, going by its name alone. Any other path is its own only shard.
func Shards(path string) []string {
	match := shardPattern.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	stem, total, extension := match[1], match[2], match[3]
	count, _ := strconv.Atoi(total) // only digits
	paths := make([]string, max(count, 1))
	for i := range paths {
		paths[i] = fmt.Sprintf("%s-%05d-of-%s%s", stem, i+1, total, extension)
	}
	return paths
}

// ShardZero is the name of the shard before the first of a path's set. Few sets have one, but gpt-oss's do.
func ShardZero(path string) (string, bool) {
	return shardPattern.ReplaceAllString(path, "${1}-00000-of-${2}${3}"), IsShard(path)
}

// FirstShards replaces each set of shards among names with the name of its
// first, and sorts the result.
func FirstShards(names []string) []string {
	firsts := make([]string, len(names))
	for i, name := range names {
		firsts[i] = shardPattern.ReplaceAllString(name, "${1}-00001-of-${2}${3}")
	}
	slices.Sort(firsts)
	return slices.Compact(firsts)
}

// Stem is a file's name without its extension or its shard's number.
func Stem(name string) string {
	if match := shardPattern.FindStringSubmatch(name); match != nil {
		return match[1]
	}
	return strings.TrimSuffix(name, path.Ext(name))
}

// IsShard reports whether name is like model-00002-of-00003.gguf.
func IsShard(name string) bool { return shardPattern.MatchString(name) }
