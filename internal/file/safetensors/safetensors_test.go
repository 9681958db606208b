package safetensors

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor/tensortest"
)

// The safetensors package wrote the file, through scripts/file_fixtures.py.
const fixture = "testdata/tensors.safetensors"

func TestAFileFromPythonIsRead(t *testing.T) {
	got, err := tensortest.Read(t, Parse, tensortest.File(t, fixture))
	require.NoError(t, err)
	require.Len(t, got, 12)
	stepped, err := binary.Append(nil, binary.LittleEndian, []float32{7, 9, 11, 19, 21, 23})
	require.NoError(t, err)
	require.Equal(t, tensortest.Content{Type: "F32", Shape: []int{2, 3}, Data: stepped}, got["stepped"])
	require.Equal(t, tensortest.Content{Type: "BOOL", Shape: []int{2}}, got["mask"])
	require.Equal(t, "BF16", got["brain"].Type)
}

func withHeader(header string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"sixteen bytes..."...)
}

func TestDamagedHeadersAreRefused(t *testing.T) {
	for header, want := range map[string]string{
		`[]`:           "not a safetensors file",
		`{"w":`:        "header is damaged",
		`{"w":null}`:   `entry for tensor "w"`,
		`{"w":"text"}`: `entry for tensor "w"`,
		`{"w":{"dtype":"F32","shape":[2],"data_offsets":[8,0]}}`:                                `entry for tensor "w"`,
		`{"w":{"dtype":"F32","shape":[2],"data_offsets":[-8,0]}}`:                               `entry for tensor "w"`,
		`{"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}`:                                "has 8 bytes",
		`{"w":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}}`:                            "impossible shape",
		`{"w":{"dtype":"F32","shape":[1073741824,1073741824,1073741824],"data_offsets":[0,0]}}`: "impossible shape",
		`{"w":{"dtype":"F8_E4M3","shape":[17],"data_offsets":[0,17]}}`:                          "past the end",
	} {
		_, err := tensortest.Read(t, Parse, withHeader(header))
		require.ErrorContains(t, err, want, header)
	}
	tensortest.RefusesCuts(t, Parse, tensortest.File(t, fixture))
}

func FuzzParse(f *testing.F) {
	tensortest.Fuzz(f, Parse, tensortest.File(f, fixture), withHeader(`{"w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}}`))
}
