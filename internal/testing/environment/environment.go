// Package environment keeps the developer's variables out of the tests of the command line.
package environment

import (
	"os"
	"regexp"
	"strings"
)

var read = regexp.MustCompile(`^(LLAMA_.*|LOCKSTEP_API_KEY|MODEL_ENDPOINT|MTMD_BACKEND_DEVICE|AIP_MODE)$`)

// Clear unsets the variables that set a server up, or earn a note.
func Clear() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); read.MatchString(name) {
			_ = os.Unsetenv(name)
		}
	}
}
