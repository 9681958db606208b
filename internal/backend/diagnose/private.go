package diagnose

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

var (
	// pathPattern is a word that starts at a root, a drive, a share or a dot.
	pathPattern = regexp.MustCompile(`(^|[\s"'(\[=<,:])((?:[A-Za-z]:[\\/]|\\\\|(?:~|\.\.?)?/)[^\s"':,)\]>]+)`)
	// systemPath is the same on everyone's machine.
	systemPath = regexp.MustCompile(`(?i)^(/(usr/(local/)?lib\w*|lib\w*|opt/homebrew/lib|vendor|system)/|[a-z]:\\windows\\)`)
)

// anonymous takes paths, and the user's and the machine's names, out of what drivers and loaders have said.
func anonymous(text string) string {
	// These go first, the longest first, as they may be relative or have spaces.
	home, _ := os.UserHomeDir()
	known := []string{home}
	for _, variable := range []string{"LOCKSTEP_VULKAN_LIBRARY", "LOCKSTEP_OPENCL_LIBRARY", "LOCKSTEP_CACHE"} {
		known = append(known, os.Getenv(variable))
	}
	slices.SortFunc(known, func(a, b string) int { return len(b) - len(a) })
	for _, path := range known {
		if len(path) > 1 && !systemPath.MatchString(path) {
			text = regexp.MustCompile(regexp.QuoteMeta(path)+`[^\s"':,)]*`).ReplaceAllLiteralString(text, "[path]")
		}
	}
	text = pathPattern.ReplaceAllStringFunc(text, func(match string) string {
		parts := pathPattern.FindStringSubmatch(match)
		if systemPath.MatchString(parts[2]) {
			return match
		}
		return parts[1] + "[path]"
	})

	machine, _ := os.Hostname()
	for _, name := range []string{machine, os.Getenv("USER"), os.Getenv("USERNAME"), filepath.Base(home)} {
		if len(name) > 2 {
			text = regexp.MustCompile(`\b`+regexp.QuoteMeta(name)+`\b`).ReplaceAllLiteralString(text, "[name]")
		}
	}
	return text
}
