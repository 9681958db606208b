package model_test

import (
	"bytes"
	"io"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// hash leaves m as it was.
func hash(t *testing.T, m *model.Model) string {
	sources := map[*model.Matrix]model.Source{}
	eachField(reflect.ValueOf(m).Elem(), "", func(_ string, field reflect.Value) {
		if x, _ := field.Interface().(*model.Matrix); x != nil {
			sources[x] = x.Source
		}
	})
	sum, err := m.StartHashing().Finish(t.Context(), 2)
	require.NoError(t, err)
	for x, source := range sources {
		x.Source = source
	}
	return sum
}

// eachField visits the fields below v that are not structs, in lists too.
func eachField(v reflect.Value, path string, visit func(path string, field reflect.Value)) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			eachField(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		for i := range v.Len() {
			eachField(v.Index(i), path, visit)
		}
	default:
		visit(path, v)
	}
}

// Receipts hold these, so they never change.
func TestHashesArePinned(t *testing.T) {
	pinned := map[string]string{
		"gemma2":     "fc99234535902dacc6d085ddb00621206f66954ea1620ca0f8424c495f029a8b",
		"gemma3":     "0f07a91f5df5a7a2740c613827657da782e230b1d2a889409235a38abda773a8",
		"gemma4":     "70a9d6d0d67290edeca74e6d10e40c13fc85619bb7922db72248497e64c0aadc",
		"gpt-oss":    "65f18c4bf0e35d34ffb6011dba29831b51f44efb4e35b42871fcadb397b6dd52",
		"granite":    "81c2be8a7244f292e2440c11304734b35b1cd1df664192e1ba63046ab22e2720",
		"granitemoe": "a9532866dd81e689739f5002441baa456b9a11ab3e527cbffdec4849bf771bbd",
		"lfm2":       "ecea81c96e9c2b286eee10d7fa2284c60db2775ecd5c86fb0a5a93be39adcde0",
		"llama":      "a7ff7d00d93dabf861662cf98771024f93d9d6b307afa359792a07e41d0b90f2",
		"mistral3":   "a7ff7d00d93dabf861662cf98771024f93d9d6b307afa359792a07e41d0b90f2",
		"phi3":       "0f6e3685863126d9003d7a2f6e28bec78571790ecad1ff88e9b389e9ff1f9a87",
		"qwen2":      "f7bb468e05df63b489bbf1ab3b885e7e2b18b97665c5cc30c4b7a787f5428713",
		"qwen3":      "5355c4a0e4abab980f87ad1ef53b38a3ae2bcfa1fb6dcf7034222cfa25c62e95",
		"qwen35":     "c6fd8d6d859663dbd19e4a3abf6517e822b286a88241ed71e98b4eef6980bcbc",
		"qwen35moe":  "fb077533f950c05ff555804dd9885dba3e2e91024c422fb71583245e6bcfc2e2",
		"qwen3moe":   "d196cc2cc17bcb1ff173723c8c25735b979878e2262e50d222b6f67b232c7775",
		"smollm3":    "0530f97b90bdae6cd0d3f0ee6fa39a036dd6f28fb255674ca2fb8cc450a55705",
	}
	for _, architecture := range slices.Sorted(maps.Keys(model.Families)) {
		assert.Equal(t, pinned[architecture], hash(t, small(architecture, quant.Q8_0, false)), architecture)
	}
}

// A field that is added later fails here, until it has a line in the manifest or a reason to have none.
func TestEveryFieldIsHashedOrHasAReasonNotToBe(t *testing.T) {
	left := []string{
		".Config.Architecture", ".Config.Context", ".Blocks.Index", ".MTPLayers", ".Notes", // the pass does not read them
		".Config.Rope.Lead", ".Config.PerLayer.Rope.Lead", // only a drafter's

		// The tensors' presence and shapes give these.
		".Config.Vocabulary", ".Config.Width", ".Config.FeedForward", ".Config.LayerEmbeddingWidth", ".Config.DenseLayers",
		".Config.Mixture.Experts", ".Config.Mixture.FeedForward", ".Config.Mixture.Shared",
		".Config.Recurrence.Channels", ".Config.PerLayer.FeedForward", ".Config.PerLayer.KeyAsValue",
	}
	c := synth.Tiny("llama")
	c.Layers, c.QueryScale.Growth, c.Recurrence.Taps = 3, 1, 2
	c.PerLayer = []model.Layer{{}, {Rope: model.Rope{Base: 10}}, {State: model.State{Kind: model.Recurrent}}}
	m := &model.Model{Config: c, Blocks: make([]model.Block, 1), Embedding: synth.Matrix("table", quant.F32, 3, 4, 0, 1)}
	before, followed := hash(t, m), map[string]bool{}
	eachField(reflect.ValueOf(m).Elem(), "", func(path string, field reflect.Value) {
		old := reflect.ValueOf(field.Interface())
		switch field.Kind() {
		case reflect.Bool:
			field.SetBool(true)
		case reflect.Int:
			field.SetInt(field.Int() + 3)
		case reflect.Float32, reflect.Float64:
			field.SetFloat(field.Float() + 2)
		case reflect.String:
			field.SetString("qwen3")
		case reflect.Slice:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		default:
			field.Set(reflect.ValueOf(synth.Matrix("other", quant.F32, 3, 4, 0, 1)))
		}
		followed[path] = followed[path] || hash(t, m) != before
		field.Set(old)
	})
	for field := range reflect.TypeFor[model.Recurrence]().Fields() {
		left = append(left, ".Config.PerLayer.State.Recurrence."+field.Name) // Config.Layer fills it in
	}
	for path, is := range followed {
		assert.Equal(t, !slices.Contains(left, path), is, path)
	}
}

func TestOneBitOfAnyTensorChangesTheHash(t *testing.T) {
	for architecture := range model.Families {
		m := small(architecture, quant.Q8_0, false)
		f := open(t, writeGGUF(t, m, nil, unchanged), "")
		seen := map[string]bool{hash(t, f.Model): true}
		for i, stored := range f.Tensors {
			data := contents(t, stored)
			at := i * 7919 % len(data)
			if stored.Type == "F32" {
				at = at&^3 + 2 // above the bits that a decay rate loses
			}
			data[at] ^= 1
			f.Tensors[i] = tensor.Tensor{Name: stored.Name, Type: stored.Type, Shape: stored.Shape, Data: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}
			if other, err := model.Load(f.Checkpoint, ""); err != nil {
				require.ErrorContains(t, err, "rope_freqs") // which in Gemma 4 has only two values
			} else {
				sum := hash(t, other)
				require.False(t, seen[sum], "%s: %s", architecture, stored.Name)
				seen[sum] = true
			}
			f.Tensors[i] = stored
		}
	}
}

func TestTheHashLeavesOutWhatAffectsNothing(t *testing.T) {
	m := small("llama", quant.F16, true)
	reversed := func(tensors []tensor.Tensor) []tensor.Tensor {
		slices.Reverse(tensors)
		return tensors
	}
	for _, path := range []string{
		writeGGUF(t, m, object{"general.name": "other", "general.license": "mit", "llama.context_length": uint32(99)}, reversed),
		writeFolder(t, m, object{"torch_dtype": "float16"}, reversed, 3),
	} {
		require.Equal(t, hash(t, m), hash(t, open(t, path, "").Model))
	}
}

func TestRowsThatAreReadAgainMustBeTheSame(t *testing.T) {
	m := small("gemma4", quant.F16, false)
	want := hash(t, m)
	all := []*model.Matrix{m.Embedding, m.LayerEmbeddings.Table.Matrix, m.Blocks[0].Up.Matrix}
	var stored [][]byte
	for _, x := range all {
		data := make([]byte, x.Bytes())
		require.NoError(t, x.Read(data, 0))
		*x, stored = *model.InMemory(x.Name, x.Format, x.Rows, x.Cols, data), append(stored, data)
	}
	hashing := m.StartHashing()
	for _, x := range all { // in no order, and not in whole leaves
		require.NoError(t, x.Read(make([]byte, 40*x.RowBytes()), 24))
		require.NoError(t, x.Read(make([]byte, 48*x.RowBytes()), 0))
	}
	got, err := hashing.Finish(t.Context(), 3)
	require.NoError(t, err)
	require.Equal(t, want, got)

	for i, x := range all {
		stored[i][37*x.RowBytes()] ^= 1
		require.ErrorIs(t, x.Read(make([]byte, x.Bytes()), 0), mapped.ErrChanged)
	}
	for _, table := range all[:2] {
		row := make([]byte, table.RowBytes())
		require.ErrorIs(t, table.Read(row, 37), mapped.ErrChanged)
		require.Zero(t, testing.AllocsPerRun(10, func() { err = table.Read(row, 36) }))
		require.NoError(t, err)
	}
}
