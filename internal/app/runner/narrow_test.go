package runner

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref/cpu"
)

func TestADraftIsNarrowedUnlessItsFormatIsNamed(t *testing.T) {
	if len(cpu.Tiers()) == 1 {
		t.Skip("this CPU has no SIMD tier")
	}
	write := func(layers int, format quant.Format) string {
		c := synth.Tiny("llama")
		c.Layers = layers
		paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "m.gguf"), synth.New(c, synth.Options{Formats: synth.Uniform(format)}), 1)
		require.NoError(t, err)
		return paths[0]
	}
	target, large, floats, bytes := write(3, quant.BF16), write(40, quant.BF16), write(1, quant.BF16), write(1, quant.Q8_0)
	for name, c := range map[string]struct {
		Config
		want string
	}{
		"floats":         {Config{Model: target, Draft: floats}, "Q4_0, for faster steps; the suffix :BF16"},
		"bytes":          {Config{Model: target, Draft: bytes}, "Q4_0, for faster steps; the suffix :Q8_0"},
		"cheap floats":   {Config{Model: large, Draft: floats}, "Q8_0, for faster steps; the suffix :BF16"},
		"cheap bytes":    {Config{Model: large, Draft: bytes}, ""},
		"named":          {Config{Model: target, Draft: bytes + ":Q8_0"}, ""},
		"narrow already": {Config{Model: target, Draft: write(1, quant.Q5_0)}, ""},
		"itself":         {Config{Model: target, Draft: target}, ""},
		"fixed":          {Config{Model: target, Draft: floats, Speculation: draft.Settings{Fixed: true}}, ""},
		"on the oracle":  {Config{Model: target, Draft: floats, Device: device.Settings{Device: "cpu:scalar"}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			c.Notice = func(line string) {
				if rest, found := strings.CutPrefix(line, "the draft is loaded as "); found {
					got = strings.TrimSuffix(rest, " keeps it as it is")
				}
			}
			r, err := Open(t.Context(), c.Config)
			require.NoError(t, err)
			defer r.Close()
			require.Equal(t, c.want, got)

			reply := func(s draft.Settings) engine.Result {
				stream, err := r.Submit(t.Context(), engine.Request{Prompt: []int32{1, 2, 3}, MaxTokens: 8, Sampling: sample.Defaults(), Digest: true, Speculation: &s})
				require.NoError(t, err)
				result, err := stream.Result()
				require.NoError(t, err)
				return result
			}
			drafted := reply(draft.Settings{Fixed: true})
			require.Positive(t, drafted.Stats.Drafted)
			require.Equal(t, reply(draft.Settings{Kinds: []draft.Kind{draft.None}}).Digest, drafted.Digest)
		})
	}
}

func TestNarrowingLeavesRoutersAndSmallFormatsInEveryFamily(t *testing.T) {
	mixed := func(_ model.Config, slot synth.Slot) quant.Format {
		if strings.HasPrefix(slot.Kind, "ffn_down") {
			return quant.Q5_0
		}
		return quant.Q8_0
	}
	for architecture := range model.Families {
		m := synth.New(synth.Tiny(architecture), synth.Options{Formats: mixed})
		before, stored := passBytes(m), map[*model.Linear]quant.Format{}
		for _, w := range m.Weights() {
			for _, part := range w.Parts {
				if w.Router || part.Matrix.Format == quant.Q5_0 {
					stored[part.Linear] = part.Matrix.Format
				}
			}
		}
		m.Narrow(quant.Q4_0)
		require.Equal(t, quant.Q4_0, m.Format(), architecture)
		require.Less(t, passBytes(m), 0.8*before, architecture)
		require.NotEmpty(t, stored, architecture)
		for linear, format := range stored {
			require.Equal(t, format, linear.Matrix.Format, architecture)
		}
	}
}
