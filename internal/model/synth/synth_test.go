package synth_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// logits runs the oracle over a fixed prompt of so many tokens.
func logits(t *testing.T, m *model.Model, tokens int) (rows [][]float32) {
	cache := ref.NewCache(&m.Config, 1)
	p := &ref.Program{Cache: cache, MaxRows: tokens, MaxGathered: tokens}
	ref.Forward(p, m, ref.Taps{})
	machine, err := ref.Scalar{}.Load(t.Context(), ref.Workload{Target: []*ref.Program{p}})
	require.NoError(t, err)
	defer machine.Close()
	batch := &ref.Batch{Sequences: [][]int32{{0}}}
	for i := range int32(tokens) {
		batch.Rows = append(batch.Rows, ref.Row{Token: i * 37 % int32(m.Vocabulary), Position: i, Logits: true})
	}
	batch.Walks = ref.LoneWalk(batch.Rows)
	outputs, err := machine.Run(p, batch)
	require.NoError(t, err)
	for i := range tokens {
		rows = append(rows, slices.Clone(outputs[0].Row(i)))
	}
	return rows
}

func best(row []float32) int { return slices.Index(row, slices.Max(row)) }

// confidence is the mean probability of the likeliest token.
func confidence(rows [][]float32) (mean float64) {
	for _, row := range rows {
		var sum float64
		for _, logit := range row {
			sum += math.Exp(float64(logit - row[best(row)]))
		}
		mean += 1 / sum / float64(len(rows))
	}
	return mean
}

func TestLogitsAreNeitherFlatNorCertain(t *testing.T) {
	architectures := []string{"llama", "qwen2", "qwen3"}
	for i, format := range quant.All {
		c := synth.Tiny(architectures[i%3])
		c.Width, c.FeedForward = 256, 256
		m := synth.New(c, synth.Options{Formats: synth.Uniform(format), Tied: i%2 == 0})
		require.Equal(t, format, m.Blocks[0].Down.Matrix.Format)
		require.InDelta(t, 0.4, confidence(logits(t, m, 12)), 0.3, "%v, tied: %v", format, i%2 == 0)
	}
}

func TestARelatedDraftIsRightSomeOfTheTime(t *testing.T) {
	for _, tied := range []bool{false, true} {
		m := synth.New(synth.Tiny("llama"), synth.Options{Tied: tied})
		target := logits(t, m, 64)
		agreement := func(draft *model.Model) (agreed int) {
			for i, row := range logits(t, draft, 64) {
				if best(row) == best(target[i]) {
					agreed++
				}
			}
			return agreed
		}
		require.Equal(t, 64, agreement(synth.Perturbed(m, 1, 0)))
		require.InDelta(t, 42, agreement(synth.Perturbed(m, 1, 0.1)), 20)
		require.InDelta(t, 42, agreement(synth.Quantized(m, quant.Q4_0)), 20)
		require.Less(t, agreement(synth.New(m.Config, synth.Options{Seed: 1, Tied: tied})), 8)
	}
}

func TestRowsDoNotDependOnHowTheyAreRead(t *testing.T) {
	m := synth.New(synth.Tiny("qwen3"), synth.Options{Formats: synth.Uniform(quant.Q5_1)})
	for _, matrix := range []*model.Matrix{m.Output, synth.Perturbed(m, 1, 0.1).Output} {
		whole, row := make([]byte, matrix.Bytes()), make([]byte, matrix.RowBytes())
		require.NoError(t, matrix.Read(whole, 0))
		require.Zero(t, testing.AllocsPerRun(10, func() { _ = matrix.Read(row, 7) }))
		require.Equal(t, whole[7*len(row):][:len(row)], row)
	}
}

// The counts are the published ones, in billions.
func TestShapesHaveTheirModelsParameters(t *testing.T) {
	billions := map[string]float64{
		"qwen2.5-0.5b": 0.494, "qwen3-0.6b": 0.596, "qwen3-1.7b": 1.72, "qwen3-4b": 4.02,
		"llama-3.2-1b": 1.236, "llama-3.2-3b": 3.21, "llama-3.1-8b": 8.03, "llama-3.1-70b": 70.55,
		"gemma-3-1b": 1.0, "gemma-3-4b": 3.88, "qwen3.5-4b": 4.21,
		"granite-3.1-1b-a400m": 1.335, "qwen3-30b-a3b": 30.53, "gpt-oss-20b": 20.91,
	}
	for _, name := range synth.Shapes() {
		m, err := synth.Shape(name + ":F16")
		require.NoError(t, err)
		require.NoError(t, m.Check())
		var bytes int64
		for _, tensor := range synth.Tensors(m) {
			bytes += tensor.Data.Size()
		}
		require.InEpsilon(t, billions[name]*2e9, bytes, 0.002, name)
	}
	for spec, says := range map[string]string{"gpt-5": "qwen3-0.6b", "qwen3-4b:IQ1_S": "Q4_K_M", "qwen3-30b-a3b-49l": "from 1 to 48", "qwen3.5-4b-3l": "from 4 to 32"} {
		_, err := synth.Shape(spec)
		require.ErrorContains(t, err, says)
	}
}

func TestQ4KMMixesFormatsAsLlamaCppDoes(t *testing.T) {
	m, err := synth.Shape("qwen2.5-0.5b:Q4_K_M") // rows of 896 are not whole blocks of 256
	require.NoError(t, err)
	require.Equal(t, quant.Q8_0, m.Output.Format)
	for layer, b := range m.Blocks {
		want := []quant.Format{quant.Q5_0, quant.Q5_0, quant.Q4_K}
		if slices.Contains([]int{0, 1, 2, 5, 8, 11, 14, 17, 20, 21, 22, 23}, layer) {
			want = []quant.Format{quant.Q5_0, quant.Q8_0, quant.Q6_K}
		}
		require.Equal(t, want, []quant.Format{b.Up.Matrix.Format, b.Value.Matrix.Format, b.Down.Matrix.Format}, layer)
	}
}

func TestAHybridHasLlamaCppsFormats(t *testing.T) {
	m, err := synth.Shape("qwen3.5-4b")
	require.NoError(t, err)
	for layer, want := range map[int]quant.Format{0: quant.Q6_K, 4: quant.Q4_K, 6: quant.Q6_K} {
		b, x := m.Blocks[layer], m.Blocks[layer].Mixer
		require.Equal(t, []quant.Format{want, quant.Q4_K, quant.Q4_K, quant.Q4_K},
			[]quant.Format{x.In.Matrix.Format, x.OutGate.Matrix.Format, x.Beta.Matrix.Format, b.Out.Matrix.Format})
	}
}

func TestAMixtureHasLlamaCppsFormats(t *testing.T) {
	for spec, want := range map[string][]quant.Format{
		"qwen3-30b-a3b-8l":         {quant.Q4_K, quant.F32, quant.Q4_K, quant.Q6_K},
		"gpt-oss-20b-8l:MXFP4_MOE": {quant.Q8_0, quant.F32, quant.MXFP4, quant.MXFP4},
	} {
		m, err := synth.Shape(spec)
		require.NoError(t, err)
		require.Len(t, m.Blocks, 8)
		b, e := m.Blocks[0], m.Blocks[0].Experts
		require.Equal(t, want, []quant.Format{b.Query.Matrix.Format, e.Router.Matrix.Format, e.Up.Matrix.Format, e.Down.Matrix.Format})
	}
}

func TestAWrittenModelHasATokenizerOfItsSize(t *testing.T) {
	m := synth.New(synth.Tiny("llama"), synth.Options{Formats: synth.Q4KM})
	paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "m.gguf"), m, 2)
	require.NoError(t, err)
	f, err := model.Open(paths[1], "")
	require.NoError(t, err)
	defer f.Close()
	require.Equal(t, logits(t, m, 4), logits(t, f.Model, 4))
	words, err := tokenizer.FromGGUF(f.GGUF)
	require.NoError(t, err)
	require.Equal(t, m.Vocabulary, words.Size())
}
