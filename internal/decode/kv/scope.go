package kv

import (
	"crypto/sha256"
	"fmt"
)

// Scope names the requests that may share what they leave behind. The time of
// a reply shows what was cached, so no text of one scope may speed up another's.
type Scope [sha256.Size]byte

// NewScope returns the scope of an API key and a salt. With neither, it is the zero Scope.
func NewScope(key, salt string) Scope {
	if key == "" && salt == "" {
		return Scope{}
	}
	return sha256.Sum256(fmt.Appendf(nil, "%d %s%s", len(key), key, salt))
}
