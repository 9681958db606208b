package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// The suite draws families at random. These tests leave no pairing to chance.

func eachFamily(t *testing.T, test func(t *testing.T, family string)) {
	for _, family := range families {
		t.Run(family, func(t *testing.T) { test(t, family) })
	}
}

func TestEveryFamilyUnderEveryDrafter(t *testing.T) {
	require.LessOrEqual(t, len(families), speculationCases)
	eachFamily(t, func(t *testing.T, family string) {
		config := tinyConfig(quickBackend(), tinyOf(family, 50, 7))
		config.Draft = draftFor(config, config.Target)
		e, r := startEngine(t, config), request(somePrompt(55, 50), 90)
		own := e.equalsPlain(r, fixedDraft(4, 1, draft.Model)).Stats
		require.Positive(t, own.Accepted)
		require.Equal(t, own.Drafted, own.Accepted, "a model that drafts for itself is always right")

		e.script.wrongEvery, e.script.decoys = 3, 1
		for _, kind := range []draft.Kind{draft.Model, draft.Ngram, draft.Recycle} {
			require.Positive(t, e.equalsPlain(r, fixedDraft(3, 3, kind, scriptedKind)).Stats.Accepted)
		}
	})
}

func TestEveryFamilyAsAHeadsTarget(t *testing.T) {
	eachFamily(t, func(t *testing.T, family string) {
		sizes := model.Config{Vocabulary: headVocabulary, Width: 32, FeedForward: 32, Layers: 8, Heads: 2, KVHeads: 1, HeadDim: 16}
		target := synth.New(shapeOf(family, sizes), synth.Options{})
		for _, name := range headFamilies {
			r := headRigFor(t, quickBackend(), target, name, "")
			r.withScript(t, request(somePrompt(55, headVocabulary), 20), headSteps)
			require.NotEmpty(t, r.take())
		}
	})
}

func TestEveryFamilyOnEachCPUTier(t *testing.T) {
	simdTiers(t, func(t *testing.T, _ string, backend ref.Backend) {
		for _, family := range families {
			require.NoError(t, withFamilies(newNoise(1), family, family, 70, 1, 9).compare(lastIsDraft{backend}), family)
		}
	})
}

func TestEveryFamilyInSplits(t *testing.T) {
	needGPUs(t, gpuPools...)
	skipIfShort(t)
	for about, settings := range map[string]device.Settings{
		"by layer": {Device: "vulkan,opencl", TensorSplit: "1,1"},
		"by row":   {Device: "opencl,vulkan", SplitMode: "row"},
		"with CPU": {Device: "vulkan", Layers: new(2), DraftDevice: "opencl"},
	} {
		t.Run(about, func(t *testing.T) {
			rig := newGPURig(t, "").alter(soil)
			rig.Unchecked = true
			rig.use(t, settings, func(backend ref.Backend) {
				for _, family := range families {
					require.NoError(t, withFamilies(newNoise(1), family, family, 0, 17, 1, 9).compare(lastIsDraft{backend}), family)
				}
			})
		})
	}
}
