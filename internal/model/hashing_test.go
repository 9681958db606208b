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
		"gemma2":     "2899aad659178ac645894652a186618d6e898c6955f9f499d286616554da3a25",
		"gemma3":     "aedebd68d6df4002e232a279747ebeefcc2a2917d649fcf59c20ebe3f7a385a6",
		"gemma4":     "403a67428f4c89900111ee6f69db4c697db08df5cbd675702801d94b3e30f281",
		"gpt-oss":    "8c00209310667c9f48f28a3882206095b7837118160ed21a8d7f91e5c5fdf450",
		"granite":    "f98d6c41ee5c3ef33ac905c411a04c57a25ef6d48d70bb844d595af256da11f3",
		"granitemoe": "e40777e5de26b2a3e3b8fbbb9f2b700469d00c21f7020fb7623166fca77b4179",
		"lfm2":       "de3ad6b1996c385d419f87a94fb302b98fa4f4ef74de4e1bfae6f6fc98c8d0e1",
		"llama":      "e006465cbc0743d6fe357910ed276e57dbfbd71357f551eb567fa7e64360919b",
		"mistral3":   "e006465cbc0743d6fe357910ed276e57dbfbd71357f551eb567fa7e64360919b",
		"phi3":       "c57d4ef933180e3e91a4e85fd99f01edaa58cd0326e0a61a6f8a2f021dae229f",
		"qwen2":      "a9fecb8527268429a6968973c974d7ed02db28584c0d9acfe6d83f0b4718f85e",
		"qwen3":      "ce26e0467598b1e540a075106f6a9f2992b13041f8b7a5cdcfc0d13a6ebb0c8e",
		"qwen35":     "e1f5bfdf128c23a3e061156855da2ab592ab4051e30fb750f8fe9b1027967392",
		"qwen35moe":  "0e31f955582f9bf5d18e9628bcefb74934426e882561fade5f1dafe4d247ac8c",
		"qwen3moe":   "5861c1973dfadfc5cf4683f1453300628daa878fa617b797cd80a463e6fe2c6b",
		"smollm3":    "6a0e83d07aa47db7cef0c8b7672d7ecb69d95b1a067499c9d60d5d090a7c087c",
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
