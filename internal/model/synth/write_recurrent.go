package synth

import (
	"slices"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// recurrentKeys returns the keys that a model with recurrent layers adds or changes, without their prefix.
func recurrentKeys(c *model.Config) gguf.Metadata {
	r := c.Recurrence
	if r.Taps == 0 {
		return nil
	}
	recurrent, kvHeads := make([]bool, c.Layers), make([]int32, c.Layers)
	for layer, state := range c.States() {
		if recurrent[layer] = state.Kind == model.Recurrent; !recurrent[layer] {
			kvHeads[layer] = int32(state.KVHeads)
		}
	}
	if r.KeyHeads == 0 {
		return gguf.Metadata{"shortconv.l_cache": uint32(r.Taps), "attention.head_count_kv": kvHeads}
	}
	pairs := int32(c.Rope.Turning(c.HeadDim))
	return gguf.Metadata{
		"ssm.conv_kernel": uint32(r.Taps), "ssm.group_count": uint32(r.KeyHeads), "ssm.state_size": uint32(r.KeyDim),
		"ssm.time_step_rank": uint32(r.ValueHeads), "ssm.inner_size": uint32(r.Values()),
		"attention.recurrent_layers": recurrent,
		"full_attention_interval":    uint32(slices.Index(append(recurrent, false), false) + 1), // older readers know only this
		"rope.dimension_sections":    []int32{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0},
	}
}

// logOfRate is how a folder keeps a delta net's rate of decay.
func logOfRate(rate float32) float32 { return float32(exact.Log(float64(-rate))) }
