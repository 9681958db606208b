// Package need gives tests what they cannot bring along: a real model, or a
// driver. It is one of Lockstep's insides, with no compatibility promise.
package need

import (
	"os"
	"testing"

	"github.com/lockstep/lockstep/internal/file/hub"
)

func inCI() bool { return os.Getenv("CI") == "true" }

// Missing ends a test that lacks something. The test fails when CI=true, so
// that CI cannot pass by skipping, and is otherwise skipped.
func Missing(t testing.TB, why string) {
	t.Helper()
	if inCI() {
		t.Fatalf("CI=true, so this test may not be skipped: %s", why)
	}
	t.Skipf("skipped: %s", why)
}

// Model returns the folder of a model from the hub, given as ORG/REPO. It
// downloads the model only when CI=true; otherwise it must be in the cache.
func Model(t testing.TB, repository string) string {
	t.Helper()
	location, err := hub.Resolve(t.Context(), repository, hub.Options{Offline: true})
	if err == nil {
		return location.Path
	}
	if !inCI() {
		Missing(t, repository+" is not in the Hugging Face cache; CI=true downloads it")
	}
	if location, err = hub.Resolve(t.Context(), repository, hub.Options{}); err != nil {
		Missing(t, err.Error())
	}
	return location.Path
}
