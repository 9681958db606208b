package cli

import (
	"errors"
	"os"
	"slices"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

func (s *settings) readPrediction(path string) error {
	if path == "" {
		return errEmpty
	}
	text, err := textfile.Read(path)
	if errors.Is(err, os.ErrNotExist) {
		return errors.New("there is no such file; name one that holds the text you expect")
	} else if err != nil {
		return err
	}
	s.prediction = new(asTyped(text))
	return runner.CheckPrediction(text)
}

// predict gives any --prediction to a request that has no prompt yet.
func (a *app) predict(r *runner.Runner, request *engine.Request) {
	if a.prediction != nil {
		if reason := r.Predict(request, *a.prediction); reason != "" {
			a.note("--prediction has no effect: " + reason)
		}
	} else if slices.Contains(a.config.Speculation.Kinds, draft.Prediction) {
		a.note("--spec-type prediction has no effect without --prediction")
	}
}
