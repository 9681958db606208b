package lockstep_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
)

// lineFeeds is a request whose reply is known.
func lineFeeds() lockstep.Request {
	r := lockstep.Request{Prompt: "hello", MaxTokens: 17, Sampling: lockstep.Greedy()}
	r.Sampling.LogitBias = map[int32]float64{'\n': 1000}
	return r
}

func TestOnlyTheSameSaltShares(t *testing.T) {
	model, request := open(t), lineFeeds()
	for i, salt := range []string{"", "a", "a"} {
		request.CacheSalt = salt
		result, err := model.Complete(t.Context(), request)
		require.NoError(t, err)
		assert.Equal(t, i == 2, result.Stats.CachedTokens > 0)
		assert.Equal(t, i == 2, strings.Contains(result.Stats.Summary, "suffix 15/15"), result.Stats.Summary)
	}
}

func TestPrediction(t *testing.T) {
	request := lineFeeds()
	request.Prediction = strings.Repeat("\n", 17)
	result, err := open(t).Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, 1, result.Stats.TargetPasses)

	var notice string
	plain := open(t, lockstep.WithSpeculation(lockstep.Speculation{Drafters: "none"}), lockstep.WithNotices(func(line string) { notice = line }))
	_, err = plain.Complete(t.Context(), request)
	require.NoError(t, err)
	assert.Contains(t, notice, "the prediction has no effect")

	request.Prediction = strings.Repeat("a", 2<<20)
	_, err = plain.Complete(t.Context(), request)
	assert.ErrorContains(t, err, "limit of 1 MiB")
}

func TestDraftsGoToDiskOnlyIfAsked(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("LOCKSTEP_CACHE", cache)
	filesAfter := func(options ...lockstep.Option) []string {
		model := open(t, options...)
		_, err := model.Complete(t.Context(), lineFeeds())
		require.NoError(t, err)
		require.NoError(t, model.Close())
		files, err := filepath.Glob(filepath.Join(cache, "*", "*"))
		require.NoError(t, err)
		return files
	}
	assert.Empty(t, filesAfter())
	assert.Len(t, filesAfter(lockstep.WithDraftCache()), 2)
}
