package lockstep_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
)

func TestAReceiptVerifiesOnAnotherDevice(t *testing.T) {
	made, err := open(t, lockstep.WithDraft(draftPath)).Complete(t.Context(),
		lockstep.Request{Prompt: "hello", MaxTokens: 30, Seed: new(uint64(7)), Receipt: true})
	require.NoError(t, err)

	plain := open(t, lockstep.WithDevice("cpu:scalar"))
	got, err := plain.Verify(t.Context(), made.Receipt)
	require.NoError(t, err)
	require.Equal(t, []any{made.Text, made.IDs, made.Message, made.FinishReason}, []any{got.Text, got.IDs, got.Message, got.FinishReason})

	_, err = plain.Verify(t.Context(), strings.Replace(made.Receipt, `"seed":7`, `"seed":8`, 1))
	require.ErrorIs(t, err, lockstep.ErrMismatch)
	_, err = plain.Verify(t.Context(), made.Receipt[:100])
	require.Error(t, err)
	require.NotErrorIs(t, err, lockstep.ErrMismatch)
}
