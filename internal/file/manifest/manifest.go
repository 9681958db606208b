// Package manifest hashes a set of named values, in the form that docs/identity.md
// defines. Users store those hashes, so the form never changes. It is one of
// Lockstep's insides, with no compatibility promise.
package manifest

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Digest is a SHA-256 hash.
type Digest [sha256.Size]byte

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// Sum hashes data.
func Sum(data []byte) Digest { return sha256.Sum256(data) }

// Manifest is lines of a name and a value. A value that is zero or empty has
// no line, so a setting that is added later leaves older models' hashes alone.
type Manifest struct{ lines []string }

// Text adds a value that has no line end.
func (m *Manifest) Text(name, value string) {
	if value != "" {
		m.lines = append(m.lines, name+" "+value+"\n")
	}
}

func (m *Manifest) number(name, format string, value any, zero bool) {
	if !zero {
		m.Text(name, fmt.Sprintf(format, value))
	}
}

// Int adds a number in decimal.
func (m *Manifest) Int(name string, value int) { m.number(name, "%d", value, value == 0) }

// Flag adds true as 1.
func (m *Manifest) Flag(name string, value bool) { m.number(name, "%d", 1, !value) }

// Float adds a number's bits as a float64, which holds any float32 exactly.
func (m *Manifest) Float(name string, value float64) {
	m.number(name, "%016x", math.Float64bits(value), value == 0)
}

// Bytes adds the hash of data.
func (m *Manifest) Bytes(name string, data []byte) {
	if len(data) > 0 {
		m.Text(name, Sum(data).String())
	}
}

// List adds the hash of some numbers, little-endian.
func List[T int32 | uint32 | float32](m *Manifest, name string, values []T) {
	data, _ := binary.Append(nil, binary.LittleEndian, values) // their size is fixed
	m.Bytes(name, data)
}

// String is the text that is hashed: the lines, sorted.
func (m *Manifest) String() string { return strings.Join(slices.Sorted(slices.Values(m.lines)), "") }

// Hash is 64 hex digits.
func (m *Manifest) Hash() string { return Sum([]byte(m.String())).String() }
