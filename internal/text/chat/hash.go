package chat

import "github.com/lockstep/lockstep/internal/file/manifest"

// Hash is 64 hex digits that follow the template's text, or empty for no template.
// Receipts hold it, so no line may change: docs/identity.md has the definition.
func (t *Template) Hash() string {
	if t == nil {
		return ""
	}
	var m manifest.Manifest
	m.Bytes("default", []byte(t.sources.plain))
	if t.sources.withTools != t.sources.plain {
		m.Bytes("tool_use", []byte(t.sources.withTools))
	}
	return m.Hash()
}
