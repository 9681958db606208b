package lockstep_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers lists the folders from the bottom up, as docs/design.md does.
var layers = [][]string{
	{"internal/sys"},
	{"internal/numeric"},
	{"kernels"},
	{"internal/file"},
	{"internal/text"},
	{"internal/model"},
	{"ref"},
	{"internal/decode"},
	{"ref/cpu", "internal/backend"},
	{"internal/app"},
	{"."},
	{"accel", "kernels/gpu"},
	{"gen"},
	{"conformance", "internal/testing"},
	{"cmd", "scripts"},
}

// layerOf goes by the nearest listed folder that holds a package.
func layerOf(t *testing.T, folder string) int {
	for within := folder; ; within = path.Dir(within) {
		if i := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, within) }); i >= 0 {
			return i
		}
		require.NotEqual(t, ".", path.Dir(within), "%s is in no layer; add it here and to docs/design.md", folder)
	}
}

// It reads the files of every system. Tests may import from any layer.
func TestImportsPointDown(t *testing.T) {
	const module = "github.com/lockstep/lockstep"
	checked := 0
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				imported := path.Join(".", rest)
				assert.LessOrEqual(t, layerOf(t, imported), layerOf(t, path.Dir(name)), "%s imports %s, which is above it", name, imported)
				assert.False(t, strings.HasPrefix(name, "gen/") && strings.HasPrefix(imported, "kernels/"),
					"%s imports %s, so broken kernels could not be generated again", name, imported)
				if path.Dir(path.Dir(name)) == "internal/app/server" {
					assert.True(t, imported == "internal/app/turn" || imported == "internal/file/textfile" || path.Dir(imported) == "internal/app/server",
						"%s imports %s, and so goes round the one way in", name, imported)
				}
				checked++
			}
		}
		return nil
	}))
	require.Positive(t, checked)
}
