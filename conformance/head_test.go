package conformance

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/ref"
)

// outsideTables gives, for each layout, the table in expected.safetensors that it must yield.
var outsideTables = map[string]string{
	"medusa": "medusa", "medusa-whole": "medusa", "medusa-legacy": "medusa-legacy", "medusa-vllm": "medusa-vllm",
	"eagle":            "eagle",
	"eagle3-safeailab": "eagle3", "eagle3-specforge": "eagle3", "eagle3-angelslim": "eagle3-angelslim",
	"eagle3-speculators": "eagle3-speculators", "eagle3-gguf": "eagle3-speculators", "eagle3-deep": "eagle3-deep",

	"dflash": "dflash", "dflash-window": "dflash-window", "dflash-gguf": "dflash-window", "dflash-speculators": "dflash-speculators",
	"dflash2": "dflash2", "dflash2-gguf": "dflash2", "dflash2-speculators": "dflash2-speculators",
	"dspark-deepspec": "dspark", "dspark-speculators": "dspark-speculators", "dspark-gguf": "dspark-speculators",

	"qwen35": "qwen35", "qwen35.gguf": "qwen35", "qwen35moe": "qwen35moe", "mtp-qwen35moe.gguf": "qwen35moe",
	"assistant": "gemma4", "assistant.gguf": "gemma4",
}

// headTolerance allows for the F16 cache and tables, in logits that spread over about ±5.
const headTolerance = 0.03

// headError drafts over the outside text, and returns the greatest distance from the outside logits.
func headError(t *testing.T, r *headRig, name string) (worst float64) {
	text, req := outsideText(t, outsideTables[name])
	table := outsideTable(t, outsideTables[name])

	require.Equal(t, text[headPrompt:], r.withScript(t, req, headSteps).Tokens)
	var byStep [headSteps]int
	previous, partlyAccepted := len(text), 0
	for _, guess := range r.take() {
		known, step := len(guess.text), len(guess.path)
		if !slices.Equal(guess.path, text[known:known+step]) {
			continue
		}
		if accepted := known - previous - 1; accepted > 0 && accepted < headSteps {
			partlyAccepted++
		}
		previous = known
		byStep[step]++
		for token, want := range table[(step*len(text)+known-2)*headVocabulary:][:headVocabulary] {
			worst = max(worst, math.Abs(float64(guess.logits[token]-want)))
		}
	}
	require.GreaterOrEqual(t, min(slices.Min(byStep[:]), partlyAccepted), 3, "by step %v, after a partial acceptance %d", byStep, partlyAccepted)
	return worst
}

func TestHeadsAgreeWithOutsideImplementations(t *testing.T) {
	for name := range outsideTables {
		t.Run(name, func(t *testing.T) {
			worst := headError(t, newHeadRig(t, quickBackend(), name, ""), name)
			t.Logf("the logits differ by up to %.4f", worst)
			assert.Less(t, worst, headTolerance)
		})
	}
}

// swappedJoins lays the parts of a draft's joins, or of the target's, in reverse.
type swappedJoins struct {
	ref.Backend
	target bool
}

func (s swappedJoins) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	programs := w.Draft
	if s.target {
		programs = w.Target
	}
	for _, p := range programs {
		for _, op := range p.Ops {
			if join, ok := op.(*ref.Join); ok {
				slices.Reverse(join.Parts)
			}
		}
	}
	return s.Backend.Load(ctx, w)
}

// shiftedStates hands a head each state of the target as if it were the next position's.
var shiftedStates = planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	shifted := *b
	if isTarget(p) {
		shifted.Rows = slices.Clone(b.Rows)
		for i := range shifted.Rows {
			shifted.Rows[i].Keep = b.Rows[(i+1)%len(b.Rows)].Keep
		}
	}
	return m.Run(p, &shifted)
}}

func isTarget(p *ref.Program) bool {
	_, embeds := p.Ops[0].(*ref.Embed)
	return embeds && p.Cache != nil && !isBlock(p)
}

func TestHeadComparisonCatchesPlantedFaults(t *testing.T) {
	for fault, c := range map[string]struct {
		heads []string
		plant func(*headRig)
	}{
		"wrong tap":        {headFamilies, func(r *headRig) { r.head.Link().Taps[len(r.head.Link().Taps)-1]-- }},
		"shifted position": {headFamilies, func(r *headRig) { r.Backend = shiftedStates }},
		"swapped inputs":   {headFamilies[1:4], func(r *headRig) { r.Backend = swappedJoins{r.Backend, false} }},
		"swapped taps":     {headFamilies[2:], func(r *headRig) { r.Backend = swappedJoins{r.Backend, true} }},
		"causal block":     {headFamilies[4:], func(r *headRig) { r.Backend = inBlocks(func(row *ref.Row) { row.Ahead = 0 }) }},
		"unshifted filter": {headFamilies[4:5], func(r *headRig) { r.Backend = inBlocks(func(row *ref.Row) { row.Recall = row.Keep }) }},
	} {
		t.Run(fault, func(t *testing.T) {
			eachHead(t, c.heads, func(t *testing.T, name string) {
				r := newHeadRig(t, quickBackend(), name, "")
				c.plant(r)
				assert.Greater(t, headError(t, r, name), 10*headTolerance)
			})
		})
	}
}

func TestHeadsQuantizeAtLoad(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		var sizes []int64
		for _, suffix := range []string{"", "Q8_0", "Q4_0"} {
			r := newHeadRig(t, quickBackend(), name, suffix)
			r.withScript(t, request(somePrompt(5, headVocabulary), 12), 2)
			require.NotEmpty(t, r.take())
			programs, _ := r.Draft.Record(draft.Limits{Rows: 8, Context: 64, Requests: 1})
			sizes = append(sizes, ref.FootprintOf(programs).Weights)
		}
		assert.IsDecreasing(t, sizes)
	})
}
