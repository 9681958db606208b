package check_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/conformance"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/ref"
)

func TestTheBestLogitsAreChecked(t *testing.T) {
	backend := conformance.Reducing{Backend: ref.Scalar{}}
	require.NoError(t, check.Best().Compare(t.Context(), backend.Load, 1))

	backend.Watch = func(_ *ref.Program, _ *ref.Batch, outputs []ref.Values) { outputs[0].Columns[2*ref.BestCount-1]++ }
	var difference *check.Difference
	require.ErrorAs(t, check.Best().Compare(t.Context(), backend.Load, 1), &difference)
	assert.Equal(t, [2]int{1, ref.BestCount - 1}, [2]int{difference.Row, difference.Column})
}
