package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// stage is an engine whose clock counts rows, and whose test acts as each pass begins.
type stage struct {
	*instant
	t      *testing.T
	engine *Engine
	rows   atomic.Int64
	passes int
	onPass func()
	grow   func(part ref.Part, count int) error
}

func newStage(t *testing.T, family string, change func(*Config)) *stage {
	config := instantConfig(t, 320, 1000)
	shape := synth.Tiny(family)
	shape.Vocabulary, shape.Context = 320, 2048
	s := &stage{instant: config.Backend.(*instant), t: t, onPass: func() {}, grow: func(ref.Part, int) error { return nil }}
	config.Backend, config.Target, config.Speculation.Kinds = s, synth.New(shape, synth.Options{}), []draft.Kind{draft.None}
	config.Now = func() time.Time { return time.Unix(0, s.rows.Load()*int64(4*time.Millisecond)) }
	if change != nil {
		change(&config)
	}
	s.engine = start(t, config)
	return s
}

func (s *stage) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	_, err := s.instant.Load(ctx, w)
	return s, err
}

func (s *stage) Grow(_ *ref.Program, part ref.Part, count int) error { return s.grow(part, count) }

func (s *stage) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	s.passes++
	if s.onPass(); b.Interrupt != nil && b.Interrupt() {
		return nil, ref.ErrInterrupted
	}
	s.rows.Add(int64(len(b.Rows)))
	return s.instant.Run(p, b)
}

// asking is a request whose prompt is one token over and over.
func asking(token int32, prompt, reply int) Request {
	r := Request{Prompt: make([]int32, prompt), MaxTokens: reply, Sampling: sample.Defaults()}
	for i := range r.Prompt {
		r.Prompt[i] = token
	}
	r.Sampling.IgnoreEOS = true
	return r
}

// submit sends so many choices of a request, which reach the loop together if it is called from there.
func (s *stage) submit(r Request, choices int) (streams []*Stream) {
	r.Owner = new(Owner)
	for r.Sampling.Choice = range choices {
		stream, err := s.engine.Submit(s.t.Context(), r)
		if err != nil {
			panic(err)
		}
		streams = append(streams, stream)
	}
	return streams
}

func (s *stage) await(streams []*Stream) {
	for _, stream := range streams {
		result, err := stream.Result()
		require.NoError(s.t, err)
		require.Equal(s.t, Length, result.Finish)
	}
}

// play has the loop itself send a long request, and returns the rows that have run by its end.
func (s *stage) play(long Request, choices int, onPass func()) int {
	sent := make(chan []*Stream, 1)
	s.onPass = func() {
		sent <- s.submit(long, choices)
		s.onPass = onPass
	}
	s.await(s.submit(asking(9, 1, 1), 1))
	s.await(<-sent)
	return int(s.rows.Load())
}

func TestAShortRequestWaitsLittle(t *testing.T) {
	scored, oneSlot := asking(1, 2000, 1), func(c *Config) { c.Parallel = 1 }
	scored.PromptLogprobs = true
	for name, c := range map[string]struct {
		family  string
		change  func(*Config)
		long    Request
		choices int
	}{
		"behind a prompt":                  {"llama", nil, asking(1, 2000, 1), 1},
		"behind a prompt that is scored":   {"llama", nil, scored, 1},
		"behind a recurrent prompt":        {"qwen35", nil, asking(1, 2000, 1), 1},
		"behind a prompt in the only slot": {"llama", oneSlot, asking(1, 2000, 1), 1},
		"behind a prompt with every page":  {"llama", func(c *Config) { c.Pages = 32 }, asking(1, 2000, 1), 1},
		"beside choices":                   {"llama", nil, asking(1, 10, 40), 64},
		"beside recurrent choices":         {"qwen35", nil, asking(1, 10, 40), 64},
		"beside choices with every page":   {"llama", func(c *Config) { c.Pages = 16 }, asking(1, 500, 40), 64},
		"beside choices in the only slot":  {"llama", oneSlot, asking(1, 10, 200), 8},
	} {
		t.Run(name, func(t *testing.T) {
			alone := newStage(t, c.family, c.change).play(c.long, c.choices, func() {})
			for _, arrival := range []int{alone / 20, alone / 2} {
				s, short, from, waited := newStage(t, c.family, c.change), []*Stream(nil), 0, 0
				together := s.play(c.long, c.choices, func() {
					switch rows := int(s.rows.Load()); {
					case short == nil && rows >= arrival:
						short, from = s.submit(asking(2, 8, 4), 1), rows
					case short != nil && short[0].done && waited == 0:
						waited = rows - from
					}
				})
				s.await(short)
				require.Positive(t, waited, "it ended last")
				require.Less(t, waited, alone/10)
				require.Less(t, together, alone+alone/20, "the long request's work was lost")
			}
		})
	}
}

func TestALongPromptAloneHasWholePasses(t *testing.T) {
	s := newStage(t, "llama", nil)
	require.Equal(t, 1+2000, s.play(asking(1, 2000, 1), 1, func() {}))
	require.Equal(t, 1+8, s.passes)
}

func TestALongRequestNeverStarves(t *testing.T) {
	for name, change := range map[string]func(*Config){
		"for rows": nil, "for a slot": func(c *Config) { c.Parallel = 1 }, "for pages": func(c *Config) { c.Pages = 32 },
	} {
		for _, family := range []string{"llama", "gemma3", "qwen35"} {
			s, sent := newStage(t, family, change), 0
			var shorts [3]*Stream
			var over atomic.Bool
			s.play(asking(1, 2000, 40), 1, func() {
				for i, short := range shorts {
					if (short == nil || short.done) && s.passes < 5000 && !over.Load() {
						sent++
						shorts[i] = s.submit(asking(int32(2+sent%300), 8, 4), 1)[0]
					}
				}
			})
			over.Store(true)
			s.await(s.submit(asking(1, 1, 1), 1)) // after which no pass sends any
			require.NoError(t, s.engine.Close())
			require.Less(t, s.passes, 1000, "%s, %s", family, name)
			require.Greater(t, sent, 2*len(shorts), "%s, %s", family, name)
		}
	}
}

func TestAFailedAllocationFailsOneRequest(t *testing.T) {
	s := newStage(t, "llama", nil)
	s.grow = func(_ ref.Part, count int) error {
		if count > 8 {
			return ref.ErrNoMemory
		}
		return nil
	}
	bystander := s.submit(asking(1, 100, 300), 1)
	for _, r := range []Request{asking(2, 513, 1), asking(3, 400, 200)} {
		_, err := s.submit(r, 1)[0].Result()
		require.ErrorIs(t, err, ErrNoMemory)
		require.ErrorContains(t, err, "513 tokens")
	}
	s.await(bystander)
	for token := range int32(5) { // what is cached makes way
		s.await(s.submit(asking(token, 400, 100), 2))
	}
	require.NoError(t, s.engine.Health())
}

func TestADeviceThatIsLostAsItsCacheGrowsFailsEverything(t *testing.T) {
	s, lost := newStage(t, "llama", nil), errors.New("device lost")
	s.grow = func(ref.Part, int) error { return lost }
	_, err := s.submit(asking(1, 1, 1), 1)[0].Result()
	require.ErrorIs(t, err, lost)
	require.ErrorIs(t, s.engine.Health(), lost)
}

// endless is a grammar that works for as long as it may.
type endless struct {
	sample.Constraint
	meter *sample.Meter
}

func (endless) Metered(meter *sample.Meter) sample.Constraint { return endless{meter: meter} }

func (g endless) Few(dst []int32) ([]int32, bool) {
	for g.meter.Spend(allowance / 2) {
		time.Sleep(time.Microsecond)
	}
	return dst, true
}

func TestACostlyDrawSlowsOnlyItsOwnRequest(t *testing.T) {
	s, costly := newStage(t, "llama", func(c *Config) { c.Parallel = 1 }), asking(1, 3, 5)
	costly.Grammar = endless{}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled, err := s.engine.Submit(ctx, costly)
	require.NoError(t, err)
	closed := s.submit(costly, 3)

	biased := asking(2, 3, 5) // which is costly too, but ends
	biased.Sampling.LogitBias = make([]sample.Bias, 20*allowance)
	s.await(s.submit(biased, 1))
	s.await(s.submit(asking(2, 3, 50), 2))

	cancel()
	_, err = cancelled.Result()
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, s.engine.Close())
	for _, stream := range closed {
		_, err = stream.Result()
		require.ErrorIs(t, err, ErrClosed)
	}
}
