package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckWritesAReport(t *testing.T) {
	model, folder := tinyModel(t), t.TempDir()
	file := filepath.Join(folder, "report.md")
	assert.Contains(t, succeed(t, "", "check", "-m", model, "--device", "cpu", "--report", file).stdout, "cpu: ok")
	assert.Contains(t, fail(t, "", "check", "--device", "cuda", "--report", file), "no such device")
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)## Drivers and limits.*\| Multiply Q8_0 \| ok \|.*Tokens/s`, string(text))
	assert.NotContains(t, string(text), filepath.Base(model))

	for path, want := range map[string]string{
		folder: "give the name of a file", "-": "give the name of a file", model: "name of a model",
		filepath.Join(folder, "absent", "report.md"): "folder does not exist",
	} {
		assert.Contains(t, fail(t, "", "check", "--report", path), want)
	}
}
