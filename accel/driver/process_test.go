package driver_test

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// inOwnProcess reports whether the test has a process to itself. If it does
// not, inOwnProcess runs it in one, and the caller has nothing left to do.
func inOwnProcess(t *testing.T) bool {
	const variable = "LOCKSTEP_TEST_ALONE"
	if os.Getenv(variable) == t.Name() {
		return true
	}
	timeout := "-test.timeout=" + flag.Lookup("test.timeout").Value.String()
	command := exec.Command(os.Args[0], "-test.v", timeout, "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	command.Env = append(os.Environ(), variable+"="+t.Name())
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}
