package cli

import (
	"bufio"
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
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) { // zeros are UTF-16 without its mark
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
	screen        io.Writer
	terminal      *term.Terminal
}

func newEditor(keys io.Reader, screen io.Writer) *editor {
	e := &editor{keys: keyFilter{source: keys}, screen: screen}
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
	fmt.Fprint(e.screen, "\r\n")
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
			fmt.Fprint(e.screen, "\r\n")
			return "", err
		}
		if e.keys.interrupted {
			e.keys.interrupted = false
			if line == "" && message == nil {
				fmt.Fprint(e.screen, "/exit or Ctrl-D leaves.\r\n")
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
	recent               string // the last few bytes
	extra                byte   // to hand over next, if not zero
	pasting, interrupted bool
}

const (
	pasteStart, pasteEnd         = "\x1b[200~", "\x1b[201~"
	controlA, controlC, controlE = 1, 3, 5
)

func (k *keyFilter) Read(p []byte) (int, error) {
	if k.extra != 0 && len(p) > 0 {
		p[0], k.extra = k.extra, 0
		return 1, nil
	}
	n, err := k.source.Read(p[:min(len(p), 1)])
	if n == 0 {
		return 0, err
	}
	k.recent = k.recent[max(0, len(k.recent)-len(pasteStart)):] + string(p[:1])
	switch typed := func(key string) bool { return strings.HasSuffix(k.recent, key) }; {
	case typed(pasteStart), typed(pasteEnd):
		k.pasting = typed(pasteStart)
	case k.pasting:
	case p[0] == controlC:
		p[0], k.interrupted = '\r', true
	case typed("\x1b[1~"): // Home and End as tmux and the Linux console send them, which the editor drops
		k.extra = controlA
	case typed("\x1b[4~"):
		k.extra = controlE
	}
	return n, err
}
