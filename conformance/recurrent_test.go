package conformance

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

func hybrid(family string) *model.Model {
	m := tinyOf(family, 50, 7)
	m.Context = 1024
	return m
}

func eachHybrid(t *testing.T, test func(t *testing.T, target *model.Model)) {
	for _, family := range []string{"qwen35", "lfm2"} {
		t.Run(family, func(t *testing.T) { test(t, hybrid(family)) })
	}
}

// The draft is a hybrid too, so its trees grow over several passes.
func TestARecurrentStateChangesNoReply(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		target := hybrid(rapid.SampledFrom([]string{"qwen35", "lfm2", "qwen35moe"}).Draw(t, "family"))
		target.PerLayer[1].Window = rapid.SampledFrom([]int{0, 0, 40}).Draw(t, "window")
		requireWavesEqualPlain(t, target)
	})
}

func TestSuiteCatchesOneStepOfAWalkLeftOut(t *testing.T) {
	for _, kind := range []ref.StepKind{ref.Replay, ref.Save} {
		skips := planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
			faulty := *b
			faulty.Walks = slices.Clone(b.Walks)
			for w, walk := range b.Walks {
				if i := slices.IndexFunc(walk, func(s ref.Step) bool { return s.Kind == kind }); i >= 0 && walk[0].Place != ref.Nowhere {
					faulty.Walks[w] = slices.Delete(slices.Clone(walk), i, i+1)
				}
			}
			return m.Run(p, &faulty)
		}}
		eachHybrid(t, func(t *testing.T, target *model.Model) {
			c := speculationCase{config: tinyConfig(nil, target), request: request(somePrompt(5, 50), 12), noise: -1, script: &scripted{wrongEvery: 3}}
			c.config.Speculation = fixedDraft(3, 1, scriptedKind)
			require.NoError(t, c.compare(ref.Scalar{}))
			require.Error(t, c.compare(skips))
		})
	}
}

// requireCheckpointsResume holds a chat with trees. Its second turn goes on from the
// reply, and its third has lost the end of the first prompt and the start of the reply.
func requireCheckpointsResume(t *testing.T, backend ref.Backend, target *model.Model) {
	const depth, length = 4, 100
	alone, config := keepingAll(t, target), tinyConfig(backend, target)
	config.Speculation = fixedDraft(depth, 2, scriptedKind)
	e := startEngine(t, config)
	defer e.Close() // before its backend
	e.script.wrongEvery, e.script.decoys = 4, 1
	turn := func(prompt []int32) reply {
		r := request(prompt, 20)
		alone.ForgetPrompts()
		want := alone.reply(plain(r))
		e.script.add(r, want)
		got := e.reply(r)
		require.NoError(t, got.differs(want))
		require.Positive(t, got.Stats.Accepted)
		return got
	}
	first := somePrompt(length, 50)
	answer := turn(first).Tokens
	require.GreaterOrEqual(t, turn(slices.Concat(first, answer, first[:3])).Stats.CachedTokens, length+19-depth)
	require.Equal(t, length-16, turn(slices.Concat(first[:length-2], answer[10:], first[:3])).Stats.CachedTokens)
}

func TestALaterTurnResumesFromACheckpoint(t *testing.T) {
	eachHybrid(t, func(t *testing.T, target *model.Model) { requireCheckpointsResume(t, quickBackend(), target) })
}

func TestTheFewestStatesStillServe(t *testing.T) {
	var notices []string
	config := tinyConfig(quickBackend(), hybrid("qwen35"))
	config.Context, config.Pages, config.Parallel = 1024, 16, 6
	config.Notice = func(line string) { notices = append(notices, line) }
	e, alone, text := startEngine(t, config), keepingAll(t, config.Target), somePrompt(120, 50)
	require.Len(t, notices, 1)
	require.Contains(t, notices[0], "running 4 requests at once, and not 6")

	var streams []*engine.Stream
	for i := range config.Parallel {
		stream, err := e.Submit(t.Context(), request(text[i:], 20))
		require.NoError(t, err)
		streams = append(streams, stream)
	}
	for i, stream := range streams {
		got, err := collect(stream)
		require.NoError(t, err)
		require.NoError(t, got.differs(alone.reply(plain(request(text[i:], 20)))))
	}
	e.ForgetPrompts()
	for length := 40; length <= 120; length += 20 { // each turn has lost the last reply
		cached := e.reply(request(text[:length], 10)).Stats.CachedTokens
		require.True(t, length == 40 || cached >= length-20-16, "%d of %d", cached, length)
	}
}

func TestDeviceCheckpoints(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		for _, layers := range []int{3, 2} { // then with the recurrent layer alone on the CPU
			rig := newGPURig(t, "").alter(soil)
			rig.use(t, device.Settings{Device: api, Layers: &layers}, func(backend ref.Backend) { requireCheckpointsResume(t, backend, hybrid("qwen35")) })
		}
	})
}

func TestAPreemptedHybridLosesNothing(t *testing.T) {
	eachHybrid(t, func(t *testing.T, target *model.Model) { requirePreemption(t, target, 12) })
}

func TestForksOfAHybridReadTheirPromptOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		config := tinyConfig(gated(gate), hybrid("qwen35"))
		config.Parallel = 4
		e, alone, long := startEngine(t, config), keepingAll(t, config.Target), somePrompt(400, 50)
		var streams []*engine.Stream
		lengths := []int{400, 230, 400, 400}
		for _, length := range lengths {
			stream, err := e.Submit(t.Context(), request(long[:length], 4))
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		close(gate)
		for i, cached := range []int{0, 228, 384, 384} {
			got, err := collect(streams[i])
			require.NoError(t, err)
			require.Equal(t, cached, got.Stats.CachedTokens)
			alone.ForgetPrompts()
			require.NoError(t, got.differs(alone.reply(plain(request(long[:lengths[i]], 4)))))
		}
	})
}

func TestAHybridDraftsForItselfWithoutAMiss(t *testing.T) {
	eachHybrid(t, func(t *testing.T, target *model.Model) {
		config := tinyConfig(quickBackend(), target)
		config.Draft, config.Speculation = draftFor(config, target), fixedDraft(3, 3, draft.Model)
		e, prompt := startEngine(t, config), somePrompt(300, 50)
		for range 2 { // then from checkpoints of its own
			got := e.reply(request(prompt, 201))
			require.Equal(t, 50, got.Stats.TargetPasses)
			prompt = slices.Concat(prompt, got.Tokens)
		}
	})
}

// A head needs the state before the token at which two texts part, so a checkpoint must not lie just there.
func TestHeadsResumeWithAHybridTarget(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		sizes := model.Config{Vocabulary: headVocabulary, Width: 32, FeedForward: 32, Layers: 8, Heads: 2, KVHeads: 1, HeadDim: 16}
		r := headRigFor(t, quickBackend(), synth.New(shapeOf("qwen35", sizes), synth.Options{}), name, "")
		r.Speculation = fixedDraft(3, 2)
		e, alone, opening := startEngine(t, r.Config), keepingAll(t, r.Target), somePrompt(70, headVocabulary)
		for i, cached := range []int{0, 0, 69} {
			prompt := slices.Concat(opening, slices.Repeat([]int32{int32(i)}, 40))
			got := e.reply(request(prompt, 10))
			alone.ForgetPrompts()
			require.NoError(t, got.differs(alone.reply(plain(request(prompt, 10)))))
			require.NotEmpty(t, r.take())
			require.Equal(t, cached, got.Stats.CachedTokens)
		}
	})
}
