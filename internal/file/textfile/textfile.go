// Package textfile reads text and JSON files as people really save them: with a byte order mark, in UTF-16, or
// replaced by whatever a failed download left behind.
//
// It is one of Lockstep's insides, with no compatibility promise.
package textfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the size of the largest file that Read accepts. It stops a model given in place of a prompt, or a
// device that never ends, from filling the memory.
const MaxSize = 256 << 20

// Read returns the text of a file. If the file does not exist, the error matches [os.ErrNotExist].
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.IsDir() {
		return "", fmt.Errorf("%s is a folder; name a file", path)
	}
	var data bytes.Buffer
	if info.Size() <= MaxSize {
		data.Grow(int(info.Size()) + bytes.MinRead)
		if _, err := data.ReadFrom(io.LimitReader(file, MaxSize+1)); err != nil {
			return "", err
		}
	}
	if max(info.Size(), int64(data.Len())) > MaxSize {
		return "", fmt.Errorf("%s is larger than %d MiB, the limit for a text file; check that it is the right file",
			path, MaxSize>>20)
	}
	return Decode(path, data.Bytes())
}

// Decode turns UTF-8, or UTF-16 with a byte order mark, into UTF-8 without one. Line ends are left as they are.
// Errors call the data name.
func Decode(name string, data []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	text := string(decoded)
	if err = cmp.Or(err, check(text, data)); err != nil {
		return "", fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	// A tool that does not know the mark keeps it as text, and may write another before it.
	return strings.TrimLeft(text, "\uFEFF"), nil
}

// UnixLines turns Windows line ends into plain line feeds.
func UnixLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// check says what is wrong with the text that came from data, since the decoder refuses nothing.
func check(text string, data []byte) error {
	if len(data)%2 == 0 && strings.Count(text, "\x00") > len(text)/8 {
		return errors.New("the text is full of zero bytes, as UTF-16 without a byte order mark is, and UTF-32")
	}
	// U+FFFD marks damage, unless the file itself spells it in one of the three encodings.
	spelled := slices.ContainsFunc([]string{"\uFFFD", "\xFD\xFF", "\xFF\xFD"}, func(s string) bool { return bytes.Contains(data, []byte(s)) })
	for at, r := range text {
		switch {
		case r != utf8.RuneError:
		case !strings.HasPrefix(text[at:], "\uFFFD"):
			return fmt.Errorf("the text is not UTF-8: byte 0x%02X at %s", text[at], position(text, at))
		case !spelled:
			return fmt.Errorf("the UTF-16 text has half a character at %s", position(text, at))
		}
	}
	return nil
}

// position describes a byte offset as an editor shows it.
func position(text string, offset int) string {
	before := text[:max(0, min(offset, len(text)))]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
}
