package lockstep_test

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// A tiny model with random weights, and a draft for it.
var targetPath, draftPath string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "lockstep")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	targetPath, draftPath = filepath.Join(dir, "target.gguf"), filepath.Join(dir, "draft.gguf")
	target := synth.New(synth.Tiny("qwen3"), synth.Options{})
	if _, err := synth.WriteGGUF(targetPath, target, 1); err != nil {
		panic(err)
	}
	if _, err := synth.WriteGGUF(draftPath, synth.Perturbed(target, 1, 0.1), 1); err != nil {
		panic(err)
	}
	m.Run()
}

func open(t *testing.T, options ...lockstep.Option) *lockstep.Model {
	model, err := lockstep.Open(t.Context(), targetPath, append(options, lockstep.WithThreads(1))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func TestAReportedSeedRepeatsTheReplyAnywhere(t *testing.T) {
	request := lockstep.Request{Prompt: "hello", MaxTokens: 30, Digest: true, Sampling: lockstep.DefaultSampling()}
	request.Sampling.IgnoreEOS = true
	plain := open(t, lockstep.WithDevice("cpu:scalar"), lockstep.WithSpeculation(lockstep.Speculation{Drafters: "none"}))
	want, err := plain.Complete(t.Context(), request)
	require.NoError(t, err)
	require.Len(t, want.IDs, 30)
	require.Len(t, want.Digest, 64)
	require.Equal(t, "length", want.FinishReason)

	fast := open(t, lockstep.WithDraft(draftPath), lockstep.WithSpeculation(lockstep.Speculation{Fixed: true}))
	require.Equal(t, plain.Fingerprint(), fast.Fingerprint())
	request.Seed = &want.Seed
	var group sync.WaitGroup
	for range 10 {
		group.Go(func() {
			if got, err := fast.Complete(t.Context(), request); assert.NoError(t, err) {
				assert.Positive(t, got.Stats.Accepted)
				got.Stats = want.Stats
				assert.Equal(t, want, got)
			}
		})
	}
	group.Wait()
}

func TestTokensJoinToTheResult(t *testing.T) {
	request := lockstep.Request{Prompt: "hi", Seed: new(uint64(1)), JSONSchema: `{"enum": ["north", "south"]}`, TopLogprobs: 3}
	var text strings.Builder
	var result *lockstep.Result
	for token, err := range open(t).Generate(t.Context(), request) {
		require.NoError(t, err)
		require.Nil(t, result, "only the last token has the result")
		require.Len(t, token.Top, 3)
		text.WriteString(token.Text)
		result = token.Result
	}
	require.Equal(t, text.String(), result.Text)
	var answer string
	require.NoError(t, json.Unmarshal([]byte(result.Message.Content), &answer))
	require.Contains(t, []string{"north", "south"}, answer)
}

func TestEachKindOfPrompt(t *testing.T) {
	model := open(t)
	ids := func(r lockstep.Request) []int32 {
		r.MaxTokens = 1
		result, err := model.Complete(t.Context(), r)
		require.NoError(t, err)
		return result.PromptIDs
	}
	tokenizer, err := lockstep.OpenTokenizer(t.Context(), targetPath)
	require.NoError(t, err)
	require.Equal(t, tokenizer.Encode("a b"), ids(lockstep.Request{Prompt: "a b", Raw: true}))
	require.Equal(t, []int32{3, 4}, ids(lockstep.Request{PromptIDs: []int32{3, 4}}))
	templated := ids(lockstep.Request{Prompt: "a b"})
	require.Equal(t, templated, ids(lockstep.Request{Messages: []lockstep.Message{{Role: "user", Content: "a b"}}}))
	require.Equal(t, "user\na b\nassistant\n", tokenizer.Decode(templated))
}

func TestFailuresAreErrors(t *testing.T) {
	model := open(t, lockstep.WithContext(64))
	for want, request := range map[string]lockstep.Request{
		"the request is empty":          {},
		"PromptIDs is the whole prompt": {Prompt: "a", PromptIDs: []int32{1}},
		"a Raw prompt has no chat":      {Prompt: "a", Raw: true, Tools: "[]"},
		"no room in a context of 64":    {PromptIDs: make([]int32, 64)},
		`has the role "User"`:           {Messages: []lockstep.Message{{Role: "User", Content: "a"}}},
		"schema":                        {Prompt: "a", JSONSchema: "{"},
		"temp":                          {Prompt: "a", Sampling: &lockstep.Sampling{Temperature: math.NaN()}},
	} {
		_, err := model.Complete(t.Context(), request)
		require.ErrorContains(t, err, want)
	}
	for want, option := range map[string]lockstep.Option{
		"CPU backends only": lockstep.WithDevice("vulkan"),
		"missing.gguf":      lockstep.WithDraft("missing.gguf"),
		"needs a draft":     lockstep.WithSpeculation(lockstep.Speculation{Drafters: "draft"}),
		"-c -1":             lockstep.WithContext(-1),
	} {
		_, err := lockstep.Open(t.Context(), targetPath, option, lockstep.WithOffline())
		require.ErrorContains(t, err, want)
	}
}

func TestCancellingAndClosing(t *testing.T) {
	model := open(t)
	endless := lockstep.Request{Prompt: "a", Sampling: lockstep.Greedy()}
	endless.Sampling.IgnoreEOS = true
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range model.Generate(ctx, endless) {
		errs = append(errs, err)
		cancel()
	}
	require.Equal(t, []error{nil, context.Canceled}, errs)

	require.NoError(t, model.Close())
	_, err := model.Complete(t.Context(), endless)
	require.ErrorIs(t, err, lockstep.ErrClosed)
}
