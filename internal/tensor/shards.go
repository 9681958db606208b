package tensor

import (
	"fmt"
	"regexp"
	"strconv"
)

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
