package driver_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
)

func cachedFiles(t *testing.T) []string {
	paths, err := filepath.Glob(filepath.Join(os.Getenv("LOCKSTEP_CACHE"), "kernels", "*", "*"))
	require.NoError(t, err)
	return paths
}

func TestCacheKey(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	info := driver.Info{API: driver.Vulkan, Name: "a", DriverVersion: "1"}
	driver.Cached(info, "", mixSource(3)).Store([]byte("binary"))
	assert.Equal(t, []byte("binary"), driver.Cached(info, "", mixSource(3)).Load())

	for name, change := range map[string]func(*driver.Info, *driver.KernelSource){
		"API":       func(i *driver.Info, _ *driver.KernelSource) { i.API = driver.OpenCL },
		"device":    func(i *driver.Info, _ *driver.KernelSource) { i.Name = "b" },
		"driver":    func(i *driver.Info, _ *driver.KernelSource) { i.DriverVersion = "2" },
		"constants": func(_ *driver.Info, s *driver.KernelSource) { s.Constants[1]++ },
		"SPIR-V":    func(_ *driver.Info, s *driver.KernelSource) { s.SPIRV = s.SPIRV[4:] },
		"OpenCL C":  func(_ *driver.Info, s *driver.KernelSource) { s.OpenCL += " " },
	} {
		info, source := info, mixSource(3)
		change(&info, &source)
		assert.Nil(t, driver.Cached(info, "", source).Load(), name)
	}
	assert.Nil(t, driver.Cached(info, "other options", mixSource(3)).Load())
}

func TestCacheDropsItsOldestEntries(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	entry := func(version int) driver.CacheEntry {
		return driver.Cached(driver.Info{API: driver.OpenCL, DriverVersion: strconv.Itoa(version)}, "", mixSource(3))
	}
	var paths []string
	for version := range 4 {
		entry(version).Store([]byte("binary"))
		added := slices.DeleteFunc(cachedFiles(t), func(path string) bool { return slices.Contains(paths, path) })
		require.Len(t, added, 1)
		paths = append(paths, added[0])
	}
	for version, path := range paths[:3] {
		require.NoError(t, os.Truncate(path, driver.CacheSize*2/5))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Unix(1e9+60*int64(version), 0)))
	}
	entry(3).Store([]byte("again"))
	assert.ElementsMatch(t, paths[1:], cachedFiles(t))
	assert.Equal(t, []byte("again"), entry(3).Load())
}

func TestCorruptedCache(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		r.compute(5)
		require.Len(t, cachedFiles(t), 1)
		otherPath := cachedFiles(t)[0]
		other, err := os.ReadFile(otherPath)
		require.NoError(t, err)
		require.NoError(t, os.Remove(otherPath))

		r.compute(3)
		require.Len(t, cachedFiles(t), 1)
		path := cachedFiles(t)[0]
		rewritten := func() bool {
			longAgo := time.Unix(1e9, 0)
			require.NoError(t, os.Chtimes(path, longAgo, longAgo))
			r.compute(3)
			after, err := os.Stat(path)
			require.NoError(t, err)
			return after.ModTime().After(longAgo)
		}
		for name, damage := range map[string]func([]byte) []byte{
			"empty":          func([]byte) []byte { return nil },
			"cut short":      func(data []byte) []byte { return data[:len(data)-1] },
			"a flipped bit":  func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
			"another kernel": func([]byte) []byte { return other },
		} {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, damage(data), 0o600))
			assert.True(t, rewritten(), name)
			assert.False(t, rewritten(), "the mended entry is used, after %s", name)
		}
	})
}

func TestCacheThatCannotBeWritten(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		// A file in the folder's place stops even root, whom permissions do not.
		require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("LOCKSTEP_CACHE"), "kernels"), nil, 0o400))
		openValidated(t, api).compute(3)
		assert.Empty(t, cachedFiles(t))
	})
}
