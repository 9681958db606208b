package tokenizer

import (
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// awkwardText draws from every class that the patterns tell apart.
var awkwardText = rapid.Custom(func(t *rapid.T) string {
	fragments := append(strings.Split(" \n\r\t\u00a0\u0085\u2028'/.!stSTdm07٣½ǅʰ天\u0301🙂", ""), "'ll", "'RE", "  ", "the")
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(fragments), 0, 24).Draw(t, "fragments"), "")
})

func TestSplittersMatchTheirPatterns(t *testing.T) {
	for pattern, split := range patterns {
		re := regexp2.MustCompile(pattern)
		rapid.Check(t, func(t *rapid.T) {
			for range 20 {
				text := awkwardText.Draw(t, "text")
				var want, got []string
				for match, err := re.FindStringMatch(text); match != nil; match, err = re.FindNextMatch(match) {
					require.NoError(t, err)
					want = append(want, match.String())
				}
				for rest := text; rest != ""; rest = rest[split.first(rest):] {
					got = append(got, rest[:split.first(rest)])
				}
				require.Equal(t, want, got, pattern)
			}
		})
	}
}

func TestPatternsThatCouldBeSlowOrMisreadAreRefused(t *testing.T) {
	for _, pattern := range []string{`(a+)+b`, `a*b|a`, `\w+`, `a*`, `a(?=b)`, `[[:alpha:]]`, `[`, `.`} {
		_, err := compile(pattern)
		assert.ErrorContains(t, err, "is not supported", pattern)
	}
}
