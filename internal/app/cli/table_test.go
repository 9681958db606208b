package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoTwoFlagsShareAName(t *testing.T) {
	seen := map[string]bool{}
	for _, f := range parserFlags(new(app).flagGroups(), nil) {
		for _, name := range f.Names() {
			assert.False(t, seen[name], name)
			seen[name] = true
		}
	}
}

func TestEveryVariableHasAFlagOfServe(t *testing.T) {
	var groups []flagGroup
	for _, group := range new(app).flagGroups() {
		if group.appliesTo("serve") {
			groups = append(groups, group)
		}
	}
	var want, got []string
	for entry := range strings.FieldsSeq(llamaVariables) {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "LLAMA_") {
			name = llamaPrefix + name
		}
		want = append(want, name)
		t.Setenv(name, "1")
	}
	for _, v := range setVariables(groups) {
		got = append(got, v.name)
	}
	require.Equal(t, want, got)
	for spelling, others := range rivals {
		for _, spelling := range append(others, spelling) {
			assert.True(t, findFlag(groups, spelling[2:]).is(spelling), spelling)
		}
	}
}

func TestTimeoutIsTheClients(t *testing.T) {
	a := new(app)
	require.NoError(t, findFlag(a.flagGroups(), "timeout").set("600"))
	assert.Equal(t, 10*time.Minute, a.server.ClientTimeout)
}
