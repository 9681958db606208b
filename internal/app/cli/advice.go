package cli

import (
	"slices"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// samplingFor returns the flags' sampling, and under --model-defaults the model's where no flag or variable speaks.
func (a *app) samplingFor(r *runner.Runner) sample.Settings {
	return r.Sampling(a.sampling, a.modelDefaults, func(name string) bool {
		sets := func(f flag) bool { return f.is(name) || name == "--samplers" && f.is("--sampling-seq") }
		return slices.ContainsFunc(a.given, func(g argument) bool { return sets(g.flag) }) ||
			slices.ContainsFunc(a.variables, func(v variable) bool { return sets(v.flag) })
	})
}
