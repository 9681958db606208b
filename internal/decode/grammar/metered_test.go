package grammar

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

func TestGivingUpLeavesAGrammarAsItWas(t *testing.T) {
	vocabulary := NewVocabulary(256, func(token int32) []byte { return []byte{byte(token)} }, func(int32) bool { return false }, nil)
	form := Schema([]byte(`{"type": "string", "pattern": "^(.*[a-m].{0,20}){40}$"}`))
	free, err := Compile(form, vocabulary)
	require.NoError(t, err)
	start, err := Compile(form, vocabulary)
	require.NoError(t, err)

	meter, refusals := new(sample.Meter), 0
	state := start.Metered(meter)
	for _, c := range `"abcdefghijkl` {
		var got []int32
		var next sample.Constraint
		for allowance := 1; next == nil || meter.Spent(); allowance *= 3 {
			meter.Left = allowance
			got, _ = state.Few(nil)
			if next = state.Advance(c); meter.Spent() {
				refusals++
			}
		}
		want, _ := free.Few(nil)
		require.Equal(t, want, got)
		state, free = next, free.Next(c)
		require.Len(t, state.(metered).state.threads, len(free.threads))
	}
	require.Greater(t, refusals, 50)

	start.machine.mutex.Lock()
	defer start.machine.mutex.Unlock()
	meter.Left = 1 << 20
	require.False(t, state.Allows('a'))
	require.True(t, meter.Spent(), "it gives up, and does not wait for another reply")
}
