package draft

import (
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
)

// Past either bound, the scopes that have been quiet for longest are forgotten.
const (
	maxScopes      = 1024
	maxMemoryBytes = 128 << 20
)

// scopeMemory is what the requests of one scope have taught. It starts empty, and grows as it is filled.
type scopeMemory struct {
	scope    kv.Scope
	trust    map[bool]trust // by Tree.Greedy, as the latest request left it
	recycled successorTable
	replies  replyLog
}

func (m *scopeMemory) bytes() int { return m.recycled.bytes() + m.replies.bytes() }

func (m *scopeMemory) forget() { *m = scopeMemory{scope: m.scope, trust: map[bool]trust{}} }

// memories has those of the latest scopes, least recently used first.
type memories []*scopeMemory

// of returns a scope's memory, which may be new.
func (all *memories) of(scope kv.Scope) *scopeMemory {
	m := &scopeMemory{scope: scope, trust: map[bool]trust{}}
	if i := slices.IndexFunc(*all, func(m *scopeMemory) bool { return m.scope == scope }); i >= 0 {
		m = (*all)[i]
		*all = slices.Delete(*all, i, i+1)
	}
	*all = append(*all, m)
	return m
}

// trim restores the bounds. A running request keeps its memory until it ends.
func (all *memories) trim() {
	bytes := 0
	for i, m := range slices.Backward(*all) {
		if bytes += m.bytes(); bytes > maxMemoryBytes || len(*all)-i > maxScopes {
			*all = slices.Delete(*all, 0, i+1)
			return
		}
	}
}
