package diskcache_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/file/diskcache"
)

var folder = diskcache.Folder{Name: "test", Size: 1 << 20, EntrySize: 1 << 16}

func TestAnEntryThatIsTooLargeIsAMiss(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	entry := folder.Entry("key")
	entry.Store(make([]byte, folder.EntrySize))
	assert.NotNil(t, entry.Load())
	entry.Store(make([]byte, folder.EntrySize+1))
	assert.Nil(t, entry.Load())
}

func TestWritersLeaveOneWholeEntry(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	entry := folder.Entry("key")
	var writers sync.WaitGroup
	for writer := range byte(4) {
		writers.Go(func() {
			for range 20 {
				entry.Store(bytes.Repeat([]byte{writer}, 1<<16))
			}
		})
	}
	writers.Wait()
	data := entry.Load()
	if assert.Len(t, data, 1<<16) {
		assert.Equal(t, len(data), bytes.Count(data, data[:1]))
	}
}
