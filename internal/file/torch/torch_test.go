package torch

import (
	"archive/zip"
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/safetensors"
	"github.com/lockstep/lockstep/internal/file/tensor/tensortest"
)

// PyTorch wrote the files in testdata, through scripts/file_fixtures.py.
func fixture(t testing.TB, name string) []byte { return tensortest.File(t, "testdata/"+name+".pt") }

func TestEachFormatEqualsTheSameTensorsAsSafetensors(t *testing.T) {
	want, err := tensortest.Read(t, safetensors.Parse, tensortest.File(t, "../safetensors/testdata/tensors.safetensors"))
	require.NoError(t, err)
	for _, name := range []string{"zip", "legacy", "training"} {
		got, err := tensortest.Read(t, Parse, fixture(t, name))
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
		tensortest.RefusesCuts(t, Parse, fixture(t, name))
	}
}

func TestANewerTypeKeepsItsName(t *testing.T) {
	got, err := tensortest.Read(t, Parse, fixture(t, "float8"))
	require.NoError(t, err)
	require.Equal(t, "torch.float8_e4m3fn", got["weight"].Type)
}

func TestAPickledModuleIsRefused(t *testing.T) {
	_, err := tensortest.Read(t, Parse, fixture(t, "module"))
	require.ErrorContains(t, err, "state_dict()")
}

// archive wraps a pickle, beside a storage "0" of four floats.
func archive(t testing.TB, method uint16, pickle string) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	for _, member := range [][2]string{{"a/data.pkl", pickle}, {"a/data/0", "sixteen bytes..."}} {
		content, err := w.CreateHeader(&zip.FileHeader{Name: member[0], Method: method})
		require.NoError(t, err)
		_, err = content.Write([]byte(member[1]))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return file.Bytes()
}

// vector pickles the item "w": a view of storage "0".
func vector(offset, length, stride byte) string {
	return "U\x01w" + "ctorch._utils\n_rebuild_tensor_v2\n(" + "(U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x04tQ" +
		string([]byte{'K', offset, 'K', length, 0x85, 'K', stride, 0x85}) + "tRs"
}

func TestCallsAndCyclesArePassedOver(t *testing.T) {
	call, cycle := "U\x01c"+"cbuiltins\nprint\nU\x05hello\x85Rs", "U\x04selfh\x00s"
	got, err := tensortest.Read(t, Parse, archive(t, zip.Store, "}q\x00"+call+cycle+vector(1, 2, 2)+"."))
	require.NoError(t, err)
	require.Equal(t, map[string]tensortest.Content{"w": {Type: "F32", Shape: []int{2}, Data: []byte("een s...")}}, got)
}

func TestDamagedPicklesAreRefused(t *testing.T) {
	for pickle, want := range map[string]string{
		"}" + vector(3, 2, 1) + ".":                                       "larger than its storage",
		"}" + vector(0, 3, 2) + ".":                                       "larger than its storage",
		"}" + vector(0, 200, 0) + ".":                                     "larger than its storage",
		"}" + strings.Replace(vector(0, 1, 1), "\x010", "\x011", 1) + ".": "has no data",
		"}" + strings.Replace(vector(0, 1, 1), "Float", "QInt8", 1) + ".": "torch.QInt8Storage",
		"ctorch._utils\n_rebuild_tensor_v2\n)R.":                          "impossible arguments",
		"\x8d\xff\xff\xff\xff\xff\xff\xff\xff":                            "ends early",
		".":                                                               "empty stack",
		"t":                                                               "no mark",
		"NN(00t":                                                          "too few values",
		"\xff":                                                            "unknown opcode",
		strings.Repeat("N0", maxSteps):                                    "steps",
		strings.Repeat("]", 1<<17) + strings.Repeat("a", 1<<17-1) + ".": "no dict of tensors",
	} {
		_, err := tensortest.Read(t, Parse, archive(t, zip.Store, pickle))
		require.ErrorContains(t, err, want, "%.80q", pickle)
	}
	_, err := tensortest.Read(t, Parse, archive(t, zip.Deflate, "}."))
	require.ErrorContains(t, err, "compressed")
}

func FuzzParse(f *testing.F) {
	tensortest.Fuzz(f, Parse, fixture(f, "zip"), fixture(f, "legacy"), fixture(f, "training"), fixture(f, "float8"),
		archive(f, zip.Store, "}"+vector(1, 2, 2)+"."))
}
