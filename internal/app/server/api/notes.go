package api

import (
	"fmt"
	"regexp"
	"slices"
)

// Notes lists the fields of a request that were accepted and changed nothing, with the reasons.
type Notes struct {
	Lines []string
	seen  []string // those lines without their indices
}

const maxNotes = 64

var index = regexp.MustCompile(`\[\d+]`)

// Add notes a field. Of those that differ only in their place in a list, the first stands for all.
func (n *Notes) Add(field, reason string) {
	if len(n.Lines) > maxNotes {
		return
	}
	line := fmt.Sprintf("%.80s: %s", field, reason)
	kind := index.ReplaceAllString(line, "")
	if slices.Contains(n.seen, kind) {
		return
	}
	if len(n.Lines) == maxNotes {
		line = "and more"
	}
	n.Lines, n.seen = append(n.Lines, line), append(n.seen, kind)
}
