package conformance

import (
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// witness is a drafter that notes every request, without keeping it alive.
// A request's tree leads to its sampler, its text and its stream.
type witness struct {
	scripted
	trees []weak.Pointer[draft.Tree]
}

func (w *witness) End(t *draft.Tree) { w.trees = append(w.trees, weak.Make(t)) }

func TestAnIdleEngineHoldsNoRequest(t *testing.T) {
	eachHead(t, append([]string{"draft model"}, headFamilies...), func(t *testing.T, name string) {
		synctest.Test(t, func(t *testing.T) {
			config := quickConfig(headVocabulary)
			if config.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.2)); name != "draft model" {
				config = newHeadRig(t, quickBackend(), name, "").Config
			}
			const requests = 4
			gate, seen := make(chan error), new(witness)
			config.Backend, config.Parallel, config.Guessers = gated(gate), requests, []draft.Guesser{seen}
			config.Speculation = fixedDraft(2, 2, config.Draft.Kind(), draft.Ngram, draft.Recycle, scriptedKind)
			e, err := engine.New(t.Context(), config)
			require.NoError(t, err)
			defer e.Close()

			for i := range requests {
				_, err := e.Submit(t.Context(), request(somePrompt(5+i, headVocabulary), 5+2*i))
				require.NoError(t, err)
			}
			close(gate)
			synctest.Wait()
			runtime.GC()
			require.Len(t, seen.trees, requests)
			for i, tree := range seen.trees {
				require.True(t, tree.Value() == nil, "request %d is still in memory", i)
			}
		})
	})
}
