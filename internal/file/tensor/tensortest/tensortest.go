// Package tensortest holds the checks that every reader of tensors must pass. It
// is one of Lockstep's insides, with no compatibility promise.
package tensortest

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// Content is a tensor read whole.
type Content struct {
	Type  string
	Shape []int
	Data  []byte
}

// Read parses data as a file, and reads every tensor in it. Whatever the bytes,
// a refusal must name the file, and an accepted tensor must be all there.
func Read(t testing.TB, parse tensor.Parser, data []byte) (map[string]Content, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weights")
	require.NoError(t, os.WriteFile(path, data, 0o666))
	var set tensor.Set
	defer set.Close()
	if err := set.Add(path, parse); err != nil {
		require.ErrorContains(t, err, path)
		return nil, err
	}
	contents := map[string]Content{}
	for _, found := range set.Tensors {
		size, err := found.Size()
		require.NoError(t, err)
		c := Content{Type: found.Type, Shape: append([]int{}, found.Shape...)}
		if size >= 0 {
			require.LessOrEqual(t, size, int64(len(data)))
			c.Data, err = io.ReadAll(found.Data)
			require.NoError(t, err)
			require.Len(t, c.Data, int(size))
		}
		contents[found.Name] = c
	}
	return contents, nil
}

// File returns the bytes of a file of test data.
func File(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// RefusesCuts checks that data, cut short anywhere, is refused as such.
func RefusesCuts(t *testing.T, parse tensor.Parser, data []byte) {
	t.Helper()
	for length := len(data) - 1; length > 0; length -= 1 + length/64 {
		_, err := Read(t, parse, data[:length])
		require.ErrorIs(t, err, tensor.ErrCutShort, "%d of %d bytes", length, len(data))
	}
}

// Fuzz holds a parser to the rules of Read, starting from the given files.
func Fuzz(f *testing.F, parse tensor.Parser, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) { _, _ = Read(t, parse, data) })
}
