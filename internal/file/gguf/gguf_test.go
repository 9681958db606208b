package gguf

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/file/tensor/tensortest"
)

var everyType = Metadata{
	"u8": uint8(1), "i8": int8(-2), "u16": uint16(3), "i16": int16(-4), "u32": uint32(5), "i32": int32(-6),
	"u64": uint64(7), "i64": int64(-8), "f32": float32(0.5), "f64": 0.25, "bool": true, "string": "é",
	"ints": []int32{1, -1}, "floats": []float32{1.5}, "strings": []string{"", "a"}, "bools": []bool{false}, "none": []uint8{},
}

func counting(name, typ string, size int, shape ...int) tensor.Tensor {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i + size)
	}
	return tensor.Tensor{Name: name, Type: typ, Shape: shape, Data: io.NewSectionReader(bytes.NewReader(data), 0, int64(size))}
}

func someTensors() []tensor.Tensor {
	return []tensor.Tensor{counting("matrix", "Q8_0", 3*68, 3, 64), counting("ids", "I64", 16, 2), counting("vector", "F32", 32, 8)}
}

func encode(t testing.TB, metadata Metadata, tensors ...tensor.Tensor) []byte {
	var file bytes.Buffer
	require.NoError(t, Write(&file, metadata, tensors))
	return file.Bytes()
}

func parseTensors(data []byte, file *mapped.File) ([]tensor.Tensor, error) {
	return parse(data, file, Metadata{})
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	for _, shards := range []int{1, 2, 5} { // with five, some hold no tensor
		paths, err := WriteFile(filepath.Join(t.TempDir(), "m.gguf"), everyType, someTensors(), shards)
		require.NoError(t, err)
		require.Len(t, paths, shards)
		f, err := Open(paths[shards-1])
		require.NoError(t, err)
		require.Equal(t, paths[0], f.Path)
		require.Subset(t, f.Metadata, everyType)
		require.Len(t, f.Set.Tensors, 3)
		require.Equal(t, encode(t, nil, someTensors()...), encode(t, nil, f.Set.Tensors...))
		require.NoError(t, f.Close())
	}
}

func TestVersionTwoAndWideAlignmentAreRead(t *testing.T) {
	want, err := tensortest.Read(t, parseTensors, encode(t, nil, someTensors()...))
	require.NoError(t, err)
	data := encode(t, Metadata{"general.alignment": uint32(256)}, someTensors()...)
	data[4] = 2
	got, err := tensortest.Read(t, parseTensors, data)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAccessorsTakeAnyWidthButNoOtherType(t *testing.T) {
	for key, want := range map[string]int{"u8": 1, "i8": -2, "u16": 3, "i16": -4, "u32": 5, "i32": -6, "u64": 7, "i64": -8} {
		got, err := everyType.Int(key)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	ints, err := everyType.Ints("ints")
	require.NoError(t, err)
	require.Equal(t, []int{1, -1}, ints)
	base, err := Or(everyType.Float, "absent", 1e4)
	require.NoError(t, err)
	require.Equal(t, 1e4, base)
	_, err = Or(everyType.Int, "string", 0)
	require.EqualError(t, err, "metadata key string is string, not an integer")
}

func TestAnUnsupportedTypeIsRefusedOnlyWhenUsed(t *testing.T) {
	paths, err := WriteFile(filepath.Join(t.TempDir(), "m.gguf"), nil, []tensor.Tensor{counting("w", "IQ1_S", 50, 256)}, 1)
	require.NoError(t, err)
	f, err := Open(paths[0])
	require.NoError(t, err)
	defer f.Close()
	_, err = f.Set.Tensors[0].Format()
	require.ErrorContains(t, err, "tensor w has type IQ1_S")
}

func TestDamagedHeadersAreRefused(t *testing.T) {
	patched := func(data []byte, at int, with ...byte) []byte {
		copy(data[at:], with)
		return data
	}
	one := func() []byte { return encode(t, nil, counting("w", "Q8_0", 34, 1, 32)) } // rank at 33, sizes at 37 and 45, offset at 57
	array := func() []byte { return encode(t, Metadata{"k": []string{"a"}}) }        // element type at 37, count at 41
	huge := le.AppendUint64(nil, math.MaxUint64)
	var overlapping []tensor.Tensor
	for i := range 100 {
		overlapping = append(overlapping, counting(fmt.Sprintf("%02d", i), "F32", 0, 0))
	}
	overlap := append(encode(t, nil, overlapping...), make([]byte, 4096)...)
	for i := range overlapping {
		patched(overlap, 24+34*i+14, 0, 4) // 1,024 floats each, all at offset 0
	}

	for _, c := range []struct {
		data []byte
		want string
	}{
		{patched(one(), 0, 'l', 'm', 'g', 'g'), "not a GGUF file"},
		{patched(one(), 4, 1), "version 1"},
		{patched(one(), 4, 0, 0, 0, 3), "big-endian"},
		{patched(one(), 8, huge...), "more than the file holds"},
		{patched(one(), 16, huge...), "more than the file holds"},
		{patched(one(), 24, huge...), "more than the file holds"},
		{patched(one(), 33, 9), "9 dimensions"},
		{patched(one(), 37, 33), "not whole Q8_0 blocks"},
		{patched(one(), 45, huge...), "a dimension of"},
		{patched(one(), 57, huge...), "past the end"},
		{patched(array(), 37, 9), "array of arrays"},
		{patched(array(), 37, 77), "unknown type 77"},
		{patched(array(), 41, huge...), "more than the file holds"},
		{bytes.Replace(encode(t, Metadata{"general.alignment": uint8(64)}), []byte{0, 64}, []byte{0, 0}, 1), "not a power of two"},
		{bytes.Replace(encode(t, Metadata{"k1": true, "k2": true}), []byte("k2"), []byte("k1"), 1), "appears twice"},
		{encode(t, nil, slices.Repeat(someTensors(), 2)...), "appears twice"},
		{overlap, "overlap"},
	} {
		_, err := tensortest.Read(t, parseTensors, c.data)
		require.ErrorContains(t, err, c.want)
	}
	tensortest.RefusesCuts(t, parseTensors, encode(t, everyType, someTensors()...))
}

func TestMixedUpShardsAreRefused(t *testing.T) {
	folder := t.TempDir()
	paths, err := WriteFile(filepath.Join(folder, "m.gguf"), everyType, someTensors(), 3)
	require.NoError(t, err)

	renamed := filepath.Join(folder, "renamed.gguf")
	require.NoError(t, os.Rename(paths[2], renamed))
	_, err = Open(renamed)
	require.ErrorContains(t, err, "one of 3 shards")

	require.NoError(t, os.Rename(paths[1], paths[2]))
	require.NoError(t, os.Rename(renamed, paths[1]))
	_, err = Open(paths[0])
	require.ErrorContains(t, err, paths[1]+": its header does not say that it is shard 2 of 3")
}

func TestAFailedWriteLeavesNoFile(t *testing.T) {
	folder := t.TempDir()
	_, err := WriteFile(filepath.Join(folder, "m.gguf"), nil, append(someTensors(), counting("bad", "F32", 3, 1)), 2)
	require.ErrorContains(t, err, "tensor bad has 3 bytes")
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Empty(t, left)
}

func FuzzParse(f *testing.F) {
	tensortest.Fuzz(f, parseTensors, encode(f, everyType, someTensors()...), encode(f, nil, someTensors()...))
}
