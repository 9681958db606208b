package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub"
)

func TestEditor(t *testing.T) {
	const left, up, backspace, controlC, controlD = "\x1b[D", "\x1b[A", "\x7f", "\x03", "\x04"
	const home, end = "\x1b[1~", "\x1b[4~"
	steps := []struct{ keys, message string }{
		{"helo" + left + "l\r", "hello"},
		{up + backspace + "\r", "hell"},
		{"b" + home + "a" + end + "c\r", "abc"},
		{"abandoned" + controlC, ""},
		{"one\\\rtwo\r", "one\ntwo"},
		{"see: " + pasteStart + "a \\\rb\r" + pasteEnd + "ok?\r", "see: a \\\nb\nok?"},
	}
	var keys string
	for _, step := range steps {
		keys += step.keys
	}
	e := newEditor(strings.NewReader(keys+controlD), io.Discard)
	for _, step := range steps {
		message, err := e.readLines()
		require.NoError(t, err)
		assert.Equal(t, step.message, message)
	}
	_, err := e.readLines()
	assert.ErrorIs(t, err, io.EOF)
}

func TestAModelCannotCommandTheTerminal(t *testing.T) {
	assert.Equal(t, "a\uFFFD]0;title\uFFFD\tb\n", harmless("a\x1b]0;title\a\tb\n"))
}

func TestProgressInALog(t *testing.T) {
	var stderr strings.Builder
	a := app{Console: Console{Stderr: &stderr}}
	a.showProgress(hub.Progress{File: "config.json", Done: 10, Total: 10})
	for done := int64(0); done <= 50e6; done += 1e5 {
		a.showProgress(hub.Progress{File: "model.gguf", Done: done, Total: 50e6})
	}
	assert.Equal(t, 11, strings.Count(stderr.String(), "\n"))
	assert.True(t, strings.HasSuffix(stderr.String(), "model.gguf: 100% of 50.0 MB\n"), stderr.String())
}
