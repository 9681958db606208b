package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// messageReader returns the source of a chat's messages, which ends with io.EOF, and whether a person is typing them.
func (a *app) messageReader() (read func(context.Context) (string, error), interactive bool) {
	if !isTerminal(a.Stdin) || !isTerminal(a.Stderr) {
		lines := bufio.NewScanner(transform.NewReader(a.Stdin, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, maxPromptSize)
		return func(ctx context.Context) (string, error) {
			return await(ctx, func() (string, error) { return scanMessage(lines) })
		}, false
	}
	e := newEditor(a.Stdin, a.Stderr)
	e.input, e.output = int(a.Stdin.(*os.File).Fd()), int(a.Stderr.(*os.File).Fd())
	return e.read, true
}

// scanMessage reads a line of piped input, and those that backslashes join to it.
func scanMessage(lines *bufio.Scanner) (string, error) {
	var message []string
	for lines.Scan() {
		line, continues := strings.CutSuffix(lines.Text(), `\`)
		if !utf8.ValidString(line) {
			return "", errors.New("stdin: the text is not UTF-8; save it as UTF-8")
		}
		if message = append(message, line); !continues {
			break
		}
	}
	if err := lines.Err(); err != nil {
		return "", fmt.Errorf("stdin: %w", err)
	}
	if message == nil {
		return "", io.EOF
	}
	return strings.Join(message, "\n"), nil
}

// editor reads messages from a terminal, with line editing and history.
type editor struct {
	input, output int
	keys          keyFilter
	terminal      *term.Terminal
}

func newEditor(keys io.Reader, screen io.Writer) *editor {
	e := &editor{keys: keyFilter{source: keys}}
	e.terminal = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{&e.keys, screen}, "")
	return e
}

// read holds the terminal in raw mode only while a message is typed, so that Ctrl-C is a signal during a reply.
func (e *editor) read(ctx context.Context) (string, error) {
	state, err := term.MakeRaw(e.input)
	if err != nil {
		return "", fmt.Errorf("cannot set up the terminal: %w; pipe the messages in", err)
	}
	defer term.Restore(e.input, state) //nolint:errcheck // nothing more can be done for a terminal that is gone
	if width, height, err := term.GetSize(e.output); err == nil && width > 0 {
		_ = e.terminal.SetSize(width, height) // it fails only in writing, as the next call will
	}
	_, _ = e.terminal.Write([]byte("\n"))
	e.terminal.SetBracketedPasteMode(true)
	defer e.terminal.SetBracketedPasteMode(false)
	return await(ctx, e.readLines)
}

// readLines reads up to an Enter that was typed, rather than pasted, and does not follow a backslash.
func (e *editor) readLines() (string, error) {
	var message []string
	for e.terminal.SetPrompt("> "); ; e.terminal.SetPrompt(". ") {
		line, err := e.terminal.ReadLine()
		if err != nil && !errors.Is(err, term.ErrPasteIndicator) {
			_, _ = e.terminal.Write([]byte("\n"))
			return "", err
		}
		if e.keys.interrupted {
			e.keys.interrupted = false
			if line == "" && message == nil {
				_, _ = e.terminal.Write([]byte("/exit or Ctrl-D leaves.\n"))
			}
			return "", nil
		}
		continues := e.keys.pasting
		if !continues {
			line, continues = strings.CutSuffix(line, `\`)
		}
		if message = append(message, line); !continues {
			return strings.TrimRight(strings.Join(message, "\n"), "\n"), nil
		}
	}
}

// keyFilter hands the editor one byte at a time, and so knows how each line ended. It turns Ctrl-C, which the editor
// would take for the end of input, into an Enter that abandons the message.
type keyFilter struct {
	source               io.Reader
	recent               [len(pasteStart)]byte
	pasting, interrupted bool
}

const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

func (k *keyFilter) Read(p []byte) (int, error) {
	const controlC = 3
	n, err := k.source.Read(p[:min(len(p), 1)])
	if n == 0 {
		return 0, err
	}
	copy(k.recent[:], k.recent[1:])
	k.recent[len(k.recent)-1] = p[0]
	switch {
	case bytes.Equal(k.recent[:], []byte(pasteStart)):
		k.pasting = true
	case bytes.Equal(k.recent[:], []byte(pasteEnd)):
		k.pasting = false
	case p[0] == controlC && !k.pasting:
		p[0], k.interrupted = '\r', true
	}
	return n, err
}
