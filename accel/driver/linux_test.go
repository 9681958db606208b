//go:build linux

package driver_test

import (
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/opencl"
	"github.com/lockstep/lockstep/internal/testing/need"
)

// LLVM, inside PoCL, installs handlers of its own when it compiles.
func TestSignalsStayWithGo(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		t.Setenv("POCL_CACHE_DIR", t.TempDir())
		if !inOwnProcess(t) {
			return
		}
		signals := []os.Signal{syscall.SIGUSR1, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
		received := make(chan os.Signal, 1)
		signal.Notify(received, signals...)
		r := open(t, api, driver.Options{})
		r.compute(3)

		for _, sent := range signals {
			require.NoError(t, syscall.Kill(os.Getpid(), sent.(syscall.Signal)))
			assert.Equal(t, sent, <-received) // one that never reaches Go ends at -timeout
		}
		var nowhere *int
		assert.Panics(t, func() { *nowhere++ })
		r.compute(3)
	})
}

// Oclgrind is an OpenCL library like any other, and writes what it finds to a log.
func TestOclgrindFindsPlantedFaults(t *testing.T) {
	const library = "/usr/lib/oclgrind/liboclgrind-rt.so"
	if _, err := os.Stat(library); err != nil {
		need.Missing(t, "Oclgrind is not installed")
	}
	if !inOwnProcess(t) {
		return
	}
	log := filepath.Join(t.TempDir(), "log")
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	t.Setenv("LOCKSTEP_OPENCL_LIBRARY", library)
	t.Setenv("OCLGRIND_LOG", log)
	t.Setenv("OCLGRIND_DATA_RACES", "1")
	t.Setenv("OCLGRIND_CHECK_API", "1")
	bare, err := opencl.Driver{}.Open(0, driver.Options{Validate: func(message string) { t.Error(message) }})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, bare.Close()) })
	r := rig{bare, t} // a strict device would refuse the race
	findings := func() string {
		text, err := os.ReadFile(log)
		require.NoError(t, err)
		return string(text)
	}

	r.compute(3)
	kernel, step := r.kernel(mixSource(3)), r.Info().Limits.Alignment
	whole := r.buffer(4*step, driver.Local)
	r.run(mix(kernel, part(whole, step, step), part(whole, 3*step, step), 1))
	assert.Empty(t, findings())

	r.run(mix(kernel, r.buffer(4, driver.Local), whole, 1))
	assert.Contains(t, findings(), "Invalid read")
	r.run(mix(kernel, part(whole, 0, 2*step), part(whole, step, 2*step), 1))
	assert.Contains(t, findings(), "data race")
}
