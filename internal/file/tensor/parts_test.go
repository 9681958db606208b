package tensor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPartsAreKnownByName(t *testing.T) {
	for _, ending := range []string{".part1of2", ".part02-of-12", ".part1", "-split-a", ".part-aa", ".ab", ".b", ".001"} {
		require.True(t, IsPart("m.gguf"+ending), ending)
	}
	for _, name := range []string{"m.gguf", "m.gguf.part", "m.gguf.gz", "m.gguf.md5", "m-00001-of-00002.gguf"} {
		require.False(t, IsPart(name), name)
	}
	require.Regexp(t, `^join .* m.gguf.part9 .*m.gguf.part10 .*m.gguf$`, HowToJoin("m.gguf.part9", []string{"m.gguf.part10", "n.gguf.part1", "m.gguf.part9"}))
	require.Contains(t, HowToJoin("m.gguf.part1of3", []string{"m.gguf.part1of3", "m.gguf.part3of3"}), "missing")
}
