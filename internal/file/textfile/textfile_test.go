package textfile

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func asUTF16(text string, order binary.AppendByteOrder) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestEncodingsGiveTheSameText(t *testing.T) {
	const text = "Why is the sky blue?\r\n天空 🙂 \uFFFD \x00"
	for name, data := range map[string][]byte{
		"UTF-8":             []byte(text),
		"UTF-8 with a mark": []byte("\uFEFF" + text),
		"two marks":         []byte("\uFEFF\uFEFF" + text),
		"UTF-16LE":          asUTF16("\uFEFF"+text, binary.LittleEndian),
		"UTF-16BE":          asUTF16("\uFEFF"+text, binary.BigEndian),
	} {
		got, err := Decode("p.txt", data)
		require.NoError(t, err, name)
		assert.Equal(t, text, got, name)
	}
}

func TestBytesThatAreNotText(t *testing.T) {
	for data, want := range map[string]string{
		"ok\né caf\xE9":                 "not UTF-8: byte 0xE9 at line 2, column 6",
		"\xFF\xFEa\x00b":                "half a character at line 1, column 2",
		"\xFF\xFEa\x00\x3D\xD8":         "half a character at line 1, column 2",
		"\xFF\xFE\x00\x00a\x00\x00\x00": "UTF-32",
		"\x00\x00\xFE\xFF\x00\x00\x00a": "UTF-32",
		"h\x00i\x00":                    "UTF-16 without a byte order mark",
		"\x00h\x00i":                    "UTF-16 without a byte order mark",
		"\uFEFFcaf\xE9":                 "not UTF-8: byte 0xE9 at line 1, column 4",
	} {
		_, err := Decode("p.txt", []byte(data))
		assert.ErrorContains(t, err, "p.txt: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestRead(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config.json")
	var config struct{ Layers int }
	require.ErrorIs(t, ReadJSON(path, &config), os.ErrNotExist)
	require.ErrorContains(t, ReadJSON(dir, &config), "is a folder")

	require.NoError(t, os.WriteFile(path, asUTF16("\uFEFF{\r\n\"layers\": 3\r\n}\r\n", binary.LittleEndian), 0o600))
	require.NoError(t, ReadJSON(path, &config))
	assert.Equal(t, 3, config.Layers)

	require.NoError(t, os.Truncate(path, MaxSize+1))
	assert.ErrorContains(t, ReadJSON(path, &config), "larger than 256 MiB")
}

func TestJSONErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		" \n": "c.json is empty",
		"version https://git-lfs.github.com/spec/v1\n": "c.json is a Git LFS pointer",
		"\n<!DOCTYPE html><html>":                      "c.json is an HTML page",
		"{\n \"layers\": 3,\n}":                        "c.json is not valid JSON at line 3, column 1",
		"{\n \"layers\": ":                             "c.json is cut short: the JSON stops at line 2, column 12",
		"{\n \"layers\": \"3\"}":                       `line 2, column 14: "layers" must be a whole number`,
		`{"layers": tr`:                                "c.json is cut short",
		"[]":                                           "the file must be an object, not a JSON array",
	} {
		var config struct {
			Layers int `json:"layers"`
		}
		assert.ErrorContains(t, ParseJSON("c.json", text, &config), want)
	}
}
