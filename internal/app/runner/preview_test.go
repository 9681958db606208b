package runner

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// openTwice opens a checkpoint as it is, and as a preview has it.
func openTwice(t *testing.T, path string) (whole, hollow *model.Checkpoint) {
	open := func() *model.Checkpoint {
		c, err := model.OpenCheckpoint(path)
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		return c
	}
	whole, hollow = open(), open()
	for i, each := range hollow.Tensors {
		if each.Data != nil {
			hollow.Tensors[i].Data = io.NewSectionReader(bytes.NewReader(make([]byte, each.Data.Size())), 0, each.Data.Size())
		}
	}
	hollow.Hollow()
	return whole, hollow
}

// A loader that comes to need the values of a tensor must be given them by Hollow.
func TestWhatLoadsLoadsFromItsHeaders(t *testing.T) {
	var paths []string
	for _, architecture := range slices.Sorted(maps.Keys(model.Families)) {
		written, err := synth.WriteGGUF(filepath.Join(t.TempDir(), architecture+".gguf"), synth.New(synth.Tiny(architecture), synth.Options{}), 1)
		require.NoError(t, err)
		paths = append(paths, written...)
	}
	require.NoError(t, filepath.WalkDir("../../../conformance/testdata", func(path string, entry os.DirEntry, err error) error {
		if name := entry.Name(); tensor.Stem(name) != "expected" && filepath.Ext(name) == ".gguf" || name == "model.safetensors" || tensor.Stem(name) == "medusa_lm_head" {
			paths = append(paths, path)
		}
		return err
	}))
	var targets []*model.Model
	var others [][2]*model.Checkpoint
	for _, path := range paths {
		whole, hollow := openTwice(t, path)
		if m, err := model.Load(whole, ""); err == nil {
			_, err = model.Load(hollow, "")
			require.NoError(t, err, path)
			targets = append(targets, m)
		}
		if head.Detect(whole) != "" {
			others = append(others, [2]*model.Checkpoint{whole, hollow})
		}
	}
	kinds := map[head.Kind]bool{}
	for _, c := range others {
		kind := head.Detect(c[0])
		for _, target := range targets {
			if _, err := head.Load(c[0], kind, "", target); err == nil {
				_, err = head.Load(c[1], kind, "", target)
				require.NoError(t, err, c[0].Path)
				kinds[kind] = true
			}
		}
	}
	require.Greater(t, len(targets), len(model.Families))
	require.Subset(t, slices.Collect(maps.Keys(kinds)), []head.Kind{head.KindMedusa, head.KindEagle3, head.KindDFlash, head.KindMTP})
}
