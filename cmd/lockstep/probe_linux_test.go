package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/testing/need"
)

// Probes start the program again, so these tests run it as a process.
const asProgram = "LOCKSTEP_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

// faultyMachine has one driver, built from testdata/faulty.c, and a model.
type faultyMachine struct {
	t                          *testing.T
	folder, library, log, tiny string
}

func newFaultyMachine(t *testing.T) *faultyMachine {
	if _, err := exec.LookPath("gcc"); err != nil {
		need.Missing(t, "gcc is not installed")
	}
	folder := t.TempDir()
	m := &faultyMachine{t, folder, filepath.Join(folder, "faulty.so"), filepath.Join(folder, "log"), filepath.Join(folder, "tiny.gguf")}
	_, err := synth.WriteGGUF(m.tiny, small("llama", synth.Q4KM), 1)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(m.log, nil, 0o600))
	return m
}

func (m *faultyMachine) install(faultAt string, hang int) {
	output, err := exec.Command("gcc", "-shared", "-fPIC", "-o", m.library, "testdata/faulty.c", "-ldl",
		fmt.Sprintf("-DFAULT_AT=%q", faultAt), fmt.Sprint("-DHANG=", hang)).CombinedOutput()
	require.NoError(m.t, err, "%s", output)
}

func (m *faultyMachine) run(args ...string) (stdout, stderr string, status int) {
	var out, log strings.Builder
	command := exec.Command(os.Args[0], args...)
	command.Env = append(os.Environ(), asProgram+"=1", "LOCKSTEP_CACHE="+filepath.Join(m.folder, "cache"), "FAULT_LOG="+m.log,
		"LOCKSTEP_VULKAN_LIBRARY="+m.library, "LOCKSTEP_OPENCL_LIBRARY="+filepath.Join(m.folder, "absent.so"))
	command.Stdout, command.Stderr = &out, &log
	_ = command.Run() // the status says how it went
	return out.String(), log.String(), command.ProcessState.ExitCode()
}

// runsOnTheCPU makes a default run, and returns its warnings.
func (m *faultyMachine) runsOnTheCPU() string {
	stdout, stderr, status := m.run("-m", m.tiny, "-p", "hi", "--raw", "-n", "2", "-s", "1", "--json")
	require.Zero(m.t, status, stderr)
	var r report
	require.NoError(m.t, json.Unmarshal([]byte(stdout), &r))
	assert.Regexp(m.t, `^cpu:\w+$`, r.Stats.Device)
	assert.Equal(m.t, 1, strings.Count(stderr, "lockstep: vulkan"), stderr)
	return stderr
}

func (m *faultyMachine) faults() int {
	text, err := os.ReadFile(m.log)
	require.NoError(m.t, err)
	return strings.Count(string(text), "\n")
}

func TestADriverThatAbortsIsRememberedUntilItChanges(t *testing.T) {
	m := newFaultyMachine(t)
	m.install("load", 0)
	assert.Contains(t, m.runsOnTheCPU(), `vulkan is not used: the driver crashed while loading (SIGABRT: abort, after "faulty: giving up")`)
	assert.Contains(t, m.runsOnTheCPU(), "in an earlier run")
	assert.Equal(t, 1, m.faults())

	_, stderr, status := m.run("-m", m.tiny, "-p", "hi", "--device", "vulkan")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "--device vulkan: the driver crashed while loading")
	listing, _, status := m.run("devices")
	assert.Zero(t, status)
	assert.Contains(t, listing, "vulkan: the driver crashed while loading")
	assert.Equal(t, 3, m.faults(), "what is asked for by name is tried again")

	needDevice(t, "vulkan:0")
	m.install("vkCreateDevice", 0)
	assert.Contains(t, m.runsOnTheCPU(), "vulkan:0 is not used: the driver crashed while opening the device")
	m.install("vkCreateComputePipelines", 0)
	assert.Contains(t, m.runsOnTheCPU(), "vulkan:0 is not used: the driver crashed while compiling a kernel")
	assert.Equal(t, 6, m.faults(), "a kernel is tried, and then its plainest form")
	assert.Contains(t, m.runsOnTheCPU(), "in an earlier run")
	assert.Equal(t, 6, m.faults())
}

// This process has not called EnableProbes, as a user of the root package need not.
func TestNoProbeRunsUnasked(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("LOCKSTEP_CACHE", cache)
	t.Setenv(asProgram, "1")
	run(t, "lockstep devices")
	assert.NoDirExists(t, filepath.Join(cache, "devices"))

	require.NoError(t, exec.Command(os.Args[0], "devices").Run())
	assert.DirExists(t, filepath.Join(cache, "devices"))
}

// The driver never returns, so a slower machine changes nothing.
func TestADriverThatHangs(t *testing.T) {
	t.Setenv("LOCKSTEP_PROBE_TIMEOUT", "1s")
	m := newFaultyMachine(t)
	m.install("load", 1)
	assert.Contains(t, m.runsOnTheCPU(), "vulkan is not used: the driver hung while loading")
	assert.Contains(t, m.runsOnTheCPU(), "in an earlier run")
}

func TestTheReportOfADriverThatAborts(t *testing.T) {
	needDevice(t, "vulkan:0")
	m := newFaultyMachine(t)
	m.install("vkCreateComputePipelines", 0)
	file := filepath.Join(m.folder, "report.md")
	_, stderr, status := m.run("check", "--device", "vulkan:0", "--report", file, "-m", m.tiny)
	assert.Equal(t, 1, status, stderr)
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)max-alloc.*## vulkan:0\n\n\*\*FAILED\*\*.*crashed while compiling a kernel`, string(text))
	assert.NotContains(t, string(text), m.folder)
	assert.NotContains(t, string(text), "tiny")
}
