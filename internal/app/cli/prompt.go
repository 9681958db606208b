package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// maxPromptSize is far beyond any context. It makes a wrong file, or an endless pipe, a quick refusal.
const maxPromptSize = 16 << 20

// promptSource is the flag that gave the prompt, and its value. With no flag the prompt is on stdin.
type promptSource struct {
	flag, value string
	lead        string // the text of a -p that came with -f
	joined      bool
}

func (s *settings) promptFrom(flag string) func(string) error {
	return func(value string) error {
		switch before := s.prompt; {
		case flag == "-f" && value == "":
			return errEmpty
		case before.flag == "":
			s.prompt = promptSource{flag: flag, value: value}
		case before.flag == "-p" && flag == "-f":
			s.prompt = promptSource{flag, value, before.value, true}
		case before.flag == "-f" && flag == "-p" && !before.joined:
			s.prompt = promptSource{before.flag, before.value, value, true}
		default:
			return fmt.Errorf("%s has given the prompt already; give -p and -f once each at most, or else --prompt-ids", before.flag)
		}
		return nil
	}
}

// after puts the text of any -p before a file's.
func (p promptSource) after(text string) string {
	if p.lead == "" {
		return text
	}
	return p.lead + "\n\n" + text
}

// noteUnreadStdin speaks up if something may have been piped in beside a prompt. It does not look, since a script may need the rest.
func (a *app) noteUnreadStdin() {
	file, isFile := a.Stdin.(*os.File)
	namesStdin := func(g argument) bool { return strings.HasSuffix(g.value, "/dev/stdin") || g.value == "/dev/fd/0" }
	isRead := a.prompt.onStdin() && (a.prompt.flag != "" || a.request.Messages == nil)
	if !isFile || isRead || slices.ContainsFunc(a.given, namesStdin) {
		return
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 && (!info.Mode().IsRegular() || info.Size() == 0) {
		return
	}
	if a.prompt.flag == "-p" || a.prompt.flag == "" {
		a.note("stdin is not read; to add its text to the prompt, give -f -")
	} else {
		a.notef("stdin is not read, since %s gives the prompt; to read it, give -f - in its place", a.prompt.flag)
	}
}

// name is what messages call the prompt.
func (p promptSource) name() string {
	switch {
	case p.onStdin():
		return "stdin"
	case p.flag == "-f":
		return p.value
	}
	return p.flag
}

func (p promptSource) onStdin() bool { return p.flag == "" || p.flag == "-f" && p.value == "-" }

// readText returns the prompt's text exactly, but for its encoding.
func (a *app) readText(ctx context.Context) (string, error) {
	if a.prompt.flag == "-p" {
		return a.prompt.value, nil
	}
	if a.prompt.flag == "" && isTerminal(a.Stdin) {
		return "", usagef("there is no prompt; give -p TEXT or -f FILE, pipe one in, or try %q", a.Name+" chat")
	}
	data, err := await(ctx, a.readPromptBytes)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", fmt.Errorf("-f %s: there is no such file; check the path, or give text with -p", a.prompt.value)
	case err != nil:
		return "", fmt.Errorf("cannot read the prompt: %w", err)
	case len(data) > maxPromptSize:
		return "", fmt.Errorf("%s: the prompt is larger than the limit of %d MiB; check that it is the right file",
			a.prompt.name(), maxPromptSize>>20)
	}
	return textfile.Decode(a.prompt.name(), data)
}

func (a *app) readPromptBytes() ([]byte, error) {
	source := a.Stdin
	if !a.prompt.onStdin() {
		file, err := os.Open(a.prompt.value)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	return io.ReadAll(io.LimitReader(source, maxPromptSize+1))
}

// readPrompt returns the text to answer.
func (a *app) readPrompt(ctx context.Context) (string, error) {
	text, err := a.readText(ctx)
	if err != nil {
		return "", err
	}
	if a.prompt.flag != "-p" {
		text = asTyped(text)
	}
	if text == "" {
		return "", fmt.Errorf("%s: the prompt is empty; give some text with -p TEXT, -f FILE or on stdin", a.prompt.name())
	}
	return a.prompt.after(text), nil
}

// asTyped undoes what saving a text adds: another system's line ends, and a newline after the last line.
func asTyped(text string) string {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return strings.TrimSuffix(textfile.UnixLines(text), "\n")
}

// parseIDs reads "1,2,3", or the array that tokenize prints.
func parseIDs(list string) (ids []int32, err error) {
	separates := func(r rune) bool { return r == ',' || r == '[' || r == ']' || unicode.IsSpace(r) }
	for field := range strings.FieldsFuncSeq(list, separates) {
		id, err := parseInteger(field, 0, math.MaxInt32)
		if err != nil {
			return nil, usagef("--prompt-ids: %s is not a token id; give numbers with commas, as in 1,2,3", abridge(field))
		}
		ids = append(ids, int32(id))
	}
	if ids == nil {
		return nil, usagef("--prompt-ids: the list is empty; give numbers with commas, as in 1,2,3")
	}
	return ids, nil
}
