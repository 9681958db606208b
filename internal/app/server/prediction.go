package server

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/draft"
)

// setPrediction reads OpenAI's predicted output. Its parts are pieces of one text.
func (r *request) setPrediction(v value) error {
	var kind string
	err := v.object(fields{
		"type": oneOf(&kind, "content"),
		"content": func(v value) error {
			parts, err := r.readParts(v)
			r.predicted = new(strings.Join(parts, ""))
			return err
		},
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return invalid(v.path+".type", `is missing; use "content"`)
	case r.predicted == nil:
		return invalid(v.path+".content", "is missing; give a string, or a list of text parts")
	}
	if err := runner.CheckPrediction(*r.predicted); err != nil {
		return invalid(v.path+".content", "%v", err)
	}
	return nil
}

// predict tokenizes any prediction once, for all of a job's choices.
func (s *Server) predict(j *job) {
	if j.predicted == nil {
		return
	}
	first := &j.replies[0].generation
	if reason := s.runner.Predict(first, *j.predicted); reason != "" {
		j.ignore("prediction", reason)
	}
	for _, r := range j.replies {
		r.generation.Prediction = first.Prediction
	}
}

// predictionCount is what usage reports of a reply's drafts: those from its prediction if it has one, or else all.
func (r *reply) predictionCount() draft.Count {
	if r.generation.Prediction == nil {
		return draft.Count{Drafted: r.stats.Drafted, Accepted: r.stats.Accepted}
	}
	if i := slices.IndexFunc(r.stats.ByDrafter, func(c draft.Count) bool { return c.Kind == draft.Prediction }); i >= 0 {
		return r.stats.ByDrafter[i]
	}
	return draft.Count{}
}
