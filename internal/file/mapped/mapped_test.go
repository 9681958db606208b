package mapped

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func open(t *testing.T) (*File, string) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte("0123456789abcdef"), 1<<16), 0o666))
	f, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f, path
}

func TestReadingDoesNotAllocate(t *testing.T) {
	f, _ := open(t)
	got := make([]byte, 4)
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = f.ReadAt(got, 1<<19+9) }))
	require.Equal(t, "9abc", string(got))
}

func TestAFileThatShrinksGivesAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file shrink")
	}
	f, path := open(t)
	require.NoError(t, os.Truncate(path, 100))
	got := make([]byte, 4096)
	_, err := f.ReadAt(got, 1<<19)
	require.ErrorIs(t, err, ErrChanged)
	require.ErrorIs(t, f.View(func(data []byte) error {
		copy(got, data[1<<19:])
		return nil
	}), ErrChanged)
}

func TestAClosedFileGivesAnError(t *testing.T) {
	f, _ := open(t)
	require.NoError(t, f.Close())
	_, err := f.ReadAt(make([]byte, 1), 0)
	require.ErrorIs(t, err, os.ErrClosed)
	require.ErrorIs(t, f.View(func([]byte) error { return nil }), os.ErrClosed)
}

func TestAFolderIsRefused(t *testing.T) {
	_, err := Open(t.TempDir())
	require.ErrorContains(t, err, "not a regular file")
}
