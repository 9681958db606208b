package gguf

import (
	"errors"
	"fmt"
	"math"
)

// ErrMissing is wrapped by the error for a key that the file lacks.
var ErrMissing = errors.New("is missing")

// Metadata is a file's key-value pairs. A value is a bool, a string, a sized
// number such as uint32 or float32, or a slice of one of those.
//
// The accessors take any width of number, since converters differ in their
// choice. Their errors name the key, and leave the file to the caller.
type Metadata map[string]any

// Or calls an accessor, and gives fallback in place of a missing key:
//
//	heads, err := gguf.Or(file.Int, "llama.attention.head_count_kv", 32)
func Or[T any](get func(key string) (T, error), key string, fallback T) (T, error) {
	value, err := get(key)
	if errors.Is(err, ErrMissing) {
		return fallback, nil
	}
	return value, err
}

// Has reports whether key is present.
func (m Metadata) Has(key string) bool {
	_, ok := m[key]
	return ok
}

// String returns a string.
func (m Metadata) String(key string) (string, error) { return exactly[string](m, key, "a string") }

// Bool returns a boolean.
func (m Metadata) Bool(key string) (bool, error) { return exactly[bool](m, key, "a boolean") }

// Bools returns an array of booleans.
func (m Metadata) Bools(key string) ([]bool, error) {
	return exactly[[]bool](m, key, "an array of booleans")
}

// Strings returns an array of strings, which the caller must not change.
func (m Metadata) Strings(key string) ([]string, error) {
	return exactly[[]string](m, key, "an array of strings")
}

// Int returns an integer.
func (m Metadata) Int(key string) (int, error) {
	switch v := m[key].(type) {
	case uint8:
		return int(v), nil
	case int8:
		return int(v), nil
	case uint16:
		return int(v), nil
	case int16:
		return int(v), nil
	case uint32:
		return int(v), nil
	case int32:
		return int(v), nil
	case uint64:
		return int(min(v, math.MaxInt)), nil
	case int64:
		return int(v), nil
	}
	return 0, m.mismatch(key, "an integer")
}

// Float returns any number.
func (m Metadata) Float(key string) (float64, error) {
	switch v := m[key].(type) {
	case float32:
		return float64(v), nil
	case float64:
		return v, nil
	}
	if v, err := m.Int(key); err == nil {
		return float64(v), nil
	}
	return 0, m.mismatch(key, "a number")
}

// Ints returns an array of integers.
func (m Metadata) Ints(key string) ([]int, error) {
	switch v := m[key].(type) {
	case []uint8:
		return convert[int](v), nil
	case []int8:
		return convert[int](v), nil
	case []uint16:
		return convert[int](v), nil
	case []int16:
		return convert[int](v), nil
	case []uint32:
		return convert[int](v), nil
	case []int32:
		return convert[int](v), nil
	case []uint64:
		return convert[int](v), nil
	case []int64:
		return convert[int](v), nil
	}
	return nil, m.mismatch(key, "an array of integers")
}

// Floats returns an array of any numbers.
func (m Metadata) Floats(key string) ([]float32, error) {
	if v, ok := m[key].([]float64); ok {
		return convert[float32](v), nil
	}
	if v, err := m.Ints(key); err == nil {
		return convert[float32](v), nil
	}
	return exactly[[]float32](m, key, "an array of floats")
}

func exactly[T any](m Metadata, key, want string) (T, error) {
	value, ok := m[key].(T)
	if !ok {
		return value, m.mismatch(key, want)
	}
	return value, nil
}

func (m Metadata) mismatch(key, want string) error {
	if !m.Has(key) {
		return fmt.Errorf("metadata key %s %w", key, ErrMissing)
	}
	return fmt.Errorf("metadata key %s is %T, not %s", key, m[key], want)
}

type number interface {
	uint8 | int8 | uint16 | int16 | uint32 | int32 | uint64 | int64 | float32 | float64
}

func convert[To int | float32, From number | int](values []From) []To {
	converted := make([]To, len(values))
	for i, v := range values {
		converted[i] = To(v)
	}
	return converted
}
