package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

func oneFile(t *testing.T) (m *hubtest.Mock, partial string) {
	m = newMock(t, map[string]string{"m.gguf": weights})
	return m, filepath.Join(m.Cache, "blobs", hubtest.Checksum(weights)+".incomplete")
}

// sendPart promises the rest of the weights, and sends at most limit bytes.
func sendPart(w http.ResponseWriter, r *http.Request, limit int) {
	var from int
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
	w.Header().Set("Content-Length", fmt.Sprint(len(weights)-from))
	w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(weights)-1, len(weights)))
	w.WriteHeader(http.StatusPartialContent)
	_, _ = io.WriteString(w, weights[from:min(from+limit, len(weights))])
	w.(http.Flusher).Flush()
}

func requireWeights(t *testing.T, r *repository) {
	t.Helper()
	location, err := r.resolve(t.Context(), "")
	require.NoError(t, err)
	requireContent(t, weights, location.Path)
}

func TestAnInterruptedDownloadLosesNothing(t *testing.T) {
	m, partial := oneFile(t)
	m.OnDownload(func(w http.ResponseWriter, r *http.Request) {
		sendPart(w, r, 100000)
		<-r.Context().Done()
	})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err := Resolve(ctx, "org/repo", Options{Progress: func(p Progress) {
		if p.Done == 100000 {
			interrupt()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	requireContent(t, weights[:100000], partial)
	_, err = Resolve(t.Context(), "org/repo", Options{Offline: true})
	require.ErrorContains(t, err, "no whole copy")

	m.OnDownload(nil)
	requireWeights(t, impatient(t, nil))
	require.Equal(t, []string{"m.gguf", "m.gguf bytes=100000-"}, m.Downloads())
	require.NoFileExists(t, partial)
}

func TestADownloadOutlastsConnectionsThatKeepDropping(t *testing.T) {
	m, _ := oneFile(t)
	m.OnDownload(func(w http.ResponseWriter, r *http.Request) { sendPart(w, r, len(weights)/16) })
	requireWeights(t, impatient(t, nil))
	require.Len(t, m.Downloads(), 16)
}

func TestAStalledDownloadIsGivenUp(t *testing.T) {
	m, _ := oneFile(t)
	m.OnDownload(func(w http.ResponseWriter, r *http.Request) {
		sendPart(w, r, 0)
		<-r.Context().Done()
	})
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
	_, err := impatient(t, nil).resolve(t.Context(), "")
	require.ErrorContains(t, err, "no data for 100ms")
}

func TestAnyLeftoverIsMadeWhole(t *testing.T) {
	for name, c := range map[string]struct {
		leftover  string
		downloads []string
	}{
		"complete": {weights, nil},
		"wrong":    {"wrong", []string{"m.gguf bytes=5-", "m.gguf"}},
		"too long": {weights + "more", []string{"m.gguf"}},
	} {
		m, partial := oneFile(t)
		require.NoError(t, os.MkdirAll(filepath.Dir(partial), 0o777))
		require.NoError(t, os.WriteFile(partial, []byte(c.leftover), 0o666))
		requireWeights(t, impatient(t, nil))
		require.Equal(t, c.downloads, m.Downloads(), name)
	}
}

func TestAServerWithoutRangesStillCompletesAFile(t *testing.T) {
	m, partial := oneFile(t)
	require.NoError(t, os.MkdirAll(filepath.Dir(partial), 0o777))
	require.NoError(t, os.WriteFile(partial, []byte(weights[:999]), 0o666))
	m.OnDownload(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, weights) })
	requireWeights(t, impatient(t, nil))
	require.Len(t, m.Downloads(), 1)
}

func TestWrongBytesNeverReachTheCache(t *testing.T) {
	for _, content := range []string{weights, "small"} {
		m := newMock(t, map[string]string{"m.gguf": content})
		m.OnDownload(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, strings.ToUpper(content)) })
		_, err := Resolve(t.Context(), "org/repo", Options{})
		require.ErrorIs(t, err, errChecksum)
		blobs, err := os.ReadDir(filepath.Join(m.Cache, "blobs"))
		require.NoError(t, err)
		require.Empty(t, blobs)
		require.Empty(t, filesIn(filepath.Join(m.Cache, "snapshots")))
	}
}

func TestADamagedFileIsFetchedAgainOnceDeleted(t *testing.T) {
	oneFile(t)
	path := resolve(t, "org/repo").Path
	require.NoError(t, os.Truncate(path, 10))
	require.NoError(t, os.Remove(path))
	requireWeights(t, impatient(t, nil))
}

// The lock belongs to an open file, so goroutines contend as processes do.
func TestDownloadsAtOnceShareOneTransfer(t *testing.T) {
	m, _ := oneFile(t)
	const downloaders = 4
	var sawProgress, finished sync.WaitGroup
	sawProgress.Add(downloaders)
	m.OnDownload(func(w http.ResponseWriter, r *http.Request) {
		sendPart(w, r, 1000)
		sawProgress.Wait() // all have arrived, and those that wait can tell how far it is
		_, _ = io.WriteString(w, weights[1000:])
	})
	for range downloaders {
		seen := sync.OnceFunc(sawProgress.Done)
		finished.Go(func() {
			defer seen()
			_, err := Resolve(t.Context(), "org/repo", Options{Progress: func(Progress) { seen() }})
			assert.NoError(t, err)
		})
	}
	finished.Wait()
	require.Equal(t, []string{"m.gguf"}, m.Downloads())
	requireContent(t, weights, resolve(t, "org/repo").Path)
}

func TestWaitingForALockCanBeCancelled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.lock")
	unlock, err := lock(t.Context(), path, func() {})
	require.NoError(t, err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err = lock(ctx, path, func() {})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
