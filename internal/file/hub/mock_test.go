package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

var weights = strings.Repeat("0123456789abcdef", hubtest.Large/16)

func newMock(t *testing.T, files map[string]string) *hubtest.Mock {
	return hubtest.New(t, "org/repo", files)
}

// impatient is the repository with waits short enough for a test of failures.
func impatient(t *testing.T, progress func(Progress)) *repository {
	s, err := readSettings()
	require.NoError(t, err)
	s.backoff = time.Millisecond
	return newRepository(name{id: "org/repo"}, s, Options{Progress: progress})
}

func requireContent(t *testing.T, want string, path ...string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	require.True(t, want == string(got), "%s has %.40q", path, got)
}
