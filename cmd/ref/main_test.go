package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoDriverIsLinked(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "lockstep/ref/cpu")
	for path := range strings.FieldsSeq(string(output)) {
		assert.NotRegexp(t, `purego|lockstep/(accel|kernels/gpu|internal/sys/dynlib|gen)\b`, path)
	}
}
