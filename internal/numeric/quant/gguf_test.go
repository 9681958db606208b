package quant_test

import (
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// The gguf Python package wrote the file, through scripts/file_fixtures.py.
func TestFormatsAgreeWithThePythonPackage(t *testing.T) {
	file, err := gguf.Open("testdata/formats.gguf")
	require.NoError(t, err)
	defer file.Close()
	bytes := func(name, typ string) []byte {
		tensor, ok := file.Set.Find(name)
		require.True(t, ok, name)
		require.Equal(t, typ, tensor.Type)
		data, err := io.ReadAll(tensor.Data)
		require.NoError(t, err)
		return data
	}
	floats := func(name string) []float32 {
		values := make([]float32, 512)
		_, err := binary.Decode(bytes(name, "F32"), binary.LittleEndian, values)
		require.NoError(t, err)
		return values
	}

	original := floats("floats")
	for _, format := range quant.All {
		name, values := format.String(), make([]float32, 512)
		format.Dequantize(values, bytes(name, name))
		require.Equal(t, floats(name+".values"), values, name)

		if format.CanQuantize() {
			rounded := make([]byte, format.Bytes(512))
			format.Quantize(rounded, original)
			require.Equal(t, bytes(name+".rounded", name), rounded, name)
		}
	}
}
