// Package textfile reads text and JSON files as people really save them: with a byte order mark, in UTF-16, or
// replaced by whatever a failed download left behind.
//
// It is one of Lockstep's insides, with no compatibility promise.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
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

// Decode turns UTF-8, or UTF-16 of either byte order, into UTF-8 without a byte order mark. Line ends are left as
// they are. Errors call the data name.
func Decode(name string, data []byte) (string, error) {
	text, err := decode(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	// A tool that does not know the mark keeps it as text, and may write another before it.
	return strings.TrimLeft(text, "\uFEFF"), nil
}

// UnixLines turns Windows line ends into plain line feeds.
func UnixLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func decode(data []byte) (string, error) {
	if bytes.HasPrefix(data, []byte("\xFF\xFE\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xFE\xFF")) {
		return "", errors.New("the text is UTF-32")
	}
	if order := utf16Order(data); order != nil {
		return decodeUTF16(data, order)
	}
	text := string(data)
	if utf8.ValidString(text) {
		return text, nil
	}
	at := 0
	for {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == utf8.RuneError && size == 1 {
			return "", fmt.Errorf("the text is not UTF-8: byte 0x%02X at %s", text[at], position(text, at))
		}
		at += size
	}
}

// utf16Order returns nil unless data is UTF-16. Without a mark, UTF-16 shows by the zero half of its ASCII
// characters, since other text has no zero bytes to speak of.
func utf16Order(data []byte) binary.ByteOrder {
	head := data[:min(len(data), 4096)]
	var zeros [2]int
	for i, b := range head {
		if b == 0 {
			zeros[i%2]++
		}
	}
	mostlyAt := func(i int) bool { return len(data)%2 == 0 && zeros[i]*8 > len(head) && zeros[1-i]*8 < zeros[i] }
	switch {
	case bytes.HasPrefix(data, []byte("\xFF\xFE")):
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte("\xFE\xFF")), mostlyAt(0):
		return binary.BigEndian
	case mostlyAt(1):
		return binary.LittleEndian
	}
	return nil
}

func decodeUTF16(data []byte, order binary.ByteOrder) (string, error) {
	if len(data)%2 != 0 {
		return "", errors.New("the UTF-16 text ends in the middle of a character")
	}
	var text strings.Builder
	for ; len(data) > 0; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			var low rune
			if len(data) >= 4 {
				data = data[2:]
				low = rune(order.Uint16(data))
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return "", fmt.Errorf("the UTF-16 text has half a character at %s", position(text.String(), text.Len()))
			}
		}
		text.WriteRune(r)
	}
	return text.String(), nil
}

// position describes a byte offset as an editor shows it.
func position(text string, offset int) string {
	before := text[:max(0, min(offset, len(text)))]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
}
