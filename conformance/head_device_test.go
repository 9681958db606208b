package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// requireOraclesGuesses holds a reply, and every logit of the head, to the oracle's bits.
// The prompt is read in one pass, so a head fills its cache too.
func requireOraclesGuesses(t *testing.T, backend ref.Backend, name, suffix string, depth int) {
	req := request(somePrompt(12, headVocabulary), 8)
	oracle, tested := newHeadRig(t, ref.Scalar{}, name, suffix), newHeadRig(t, backend, name, suffix)
	oracle.Batch, tested.Batch = 16, 16
	oracle.Context, tested.Context = 320, 320 // one head's keys then fit the smallest binding
	require.NoError(t, tested.withScript(t, req, depth).differs(oracle.withScript(t, req, depth)))
	require.NotEmpty(t, oracle.guesses)
	require.Equal(t, oracle.guesses, tested.guesses)
}

// requireOraclesPause does the same for a head that has to set states aside.
func requireOraclesPause(t *testing.T, backend ref.Backend) {
	var guesses [][]headGuess
	for _, backend := range []ref.Backend{ref.Scalar{}, backend} {
		r := newHeadRig(t, backend, "eagle3-speculators", "")
		r.Draft, r.Speculation, r.Batch = &pausing{Network: r.Draft}, fixedDraft(1, 1), 16
		_, err := replyOnce(r.Config, request(somePrompt(15, headVocabulary), 20))
		require.NoError(t, err)
		guesses = append(guesses, r.take())
	}
	require.NotEmpty(t, guesses[0])
	require.Equal(t, guesses[0], guesses[1])
}

func TestHeadsOnEachCPUTier(t *testing.T) {
	simdTiers(t, func(t *testing.T, _ string, backend ref.Backend) {
		for _, name := range allHeads {
			for _, suffix := range []string{"", "Q8_0", "Q4_0"} {
				requireOraclesGuesses(t, backend, name, suffix, headSteps)
			}
		}
		requireOraclesPause(t, backend)
	})
}

func TestAnAssistantFindsTheCacheInAnySplit(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		for _, settings := range []device.Settings{
			{Device: api + "," + api, SplitMode: "row"},
			{Device: api + "," + api, SplitMode: "layer"}, // between the two layers that it reads
			{Device: api, Layers: new(4)},
		} {
			newGPURig(t, "").use(t, settings, func(backend ref.Backend) { requireOraclesGuesses(t, backend, "assistant", "", 2) })
		}
	})
}

func TestHeadsOnDevices(t *testing.T) {
	skipIfShort(t)
	const small = "max-alloc=64KiB,max-binding=24KiB,max-groups=64,group-size=64,local-memory=16KiB,buffers=4"
	eachAPI(t, func(t *testing.T, api string) {
		for about, c := range map[string]struct {
			settings       device.Settings
			limits, suffix string
			depth          int
		}{
			"trees":                      {device.Settings{Device: api}, "", "Q8_0", headSteps},
			"small limits, length 1":     {device.Settings{Device: api}, small, "", 1},
			"the head on the CPU":        {device.Settings{Device: api, DraftDevice: "cpu"}, "", "", 2},
			"the head alone on a device": {device.Settings{Device: "cpu", DraftDevice: api}, "", "", 2},
			"some layers":                {device.Settings{Device: api, Layers: new(4), DraftLayers: new(1)}, "", "", 2},
		} {
			t.Run(about, func(t *testing.T) {
				newGPURig(t, c.limits).use(t, c.settings, func(backend ref.Backend) {
					for _, name := range allHeads {
						requireOraclesGuesses(t, backend, name, c.suffix, c.depth)
					}
					requireOraclesPause(t, backend)
				})
			})
		}
	})
}
