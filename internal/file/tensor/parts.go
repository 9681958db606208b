package tensor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// partPattern matches what uploaders and the split command add to the name of a GGUF
// file that they cut into plain parts: .part1of2, -split-a, .part-aa, .aa or .001.
var partPattern = regexp.MustCompile(`(?is)^(.+\.gguf)(?:[-._](?:part|split)[-._]?(?:\d+(?:[-._]?of[-._]?(\d{1,3}))?|[a-z]{1,2})|\.(?:\d{2,3}|a?[a-z]))$`)

// IsPart reports whether a name is like model.gguf.part1of2. Unlike a shard, such a part has no header of its own.
func IsPart(name string) bool { return partPattern.MatchString(name) }

// cutFrom returns the name of the file that a part was cut from, and how many parts the name tells of.
func cutFrom(part string) (whole string, count int) {
	match := partPattern.FindStringSubmatch(part)
	if match == nil {
		return "", 0
	}
	count, _ = strconv.Atoi(match[2]) // zero if the name does not say
	return match[1], count
}

// RefuseParts says how to join a file, if path is one of its parts or the name that they were cut from.
func RefuseParts(path string) error {
	folder, _ := filepath.Split(path)
	entries, _ := os.ReadDir(cmp.Or(folder, ".")) // without them there is no advice
	var paths []string
	for _, entry := range entries {
		paths = append(paths, folder+entry.Name())
	}
	i := slices.IndexFunc(paths, func(other string) bool {
		whole, _ := cutFrom(other)
		return whole != "" && (other == path || whole == path)
	})
	if i < 0 {
		return nil
	}
	return fmt.Errorf("%s: the file has been cut into parts; %s", path, HowToJoin(paths[i], paths))
}

// HowToJoin gives the command that joins a part to its fellows among names.
func HowToJoin(part string, names []string) string {
	whole, count := cutFrom(part)
	parts := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		other, _ := cutFrom(name)
		return other != whole
	})
	slices.SortFunc(parts, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }) // 9 before 10
	for i := range parts {
		parts[i] = quoted(parts[i])
	}
	command := fmt.Sprintf("cat %s > %s", strings.Join(parts, " "), quoted(whole))
	if runtime.GOOS == "windows" {
		command = fmt.Sprintf("copy /b %s %s", strings.Join(parts, " + "), quoted(whole))
	}
	if len(parts) < max(count, 2) {
		return "get those that are missing, and join them all in order, as in: " + command
	}
	return "join the parts, and name the result: " + command
}

var plainPath = regexp.MustCompile(`^[\w./:-]+$`)

// quoted spells a path for this system's shell.
func quoted(path string) string {
	switch {
	case plainPath.MatchString(path):
		return path
	case runtime.GOOS == "windows":
		return `"` + path + `"`
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
