package cli_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/testing/harmony"
)

func TestAReplyInChannelsIsShownWithoutItsHeaders(t *testing.T) {
	model := harmony.Model(t)
	flags := []string{
		"-m", model, "-t", "1", "-s", "1", "-n", "200", "--json-schema", `{"const": 4}`,
		"--logit-bias", fmt.Sprint('a', "+50"), "--logit-bias", fmt.Sprint(harmony.ID("<|end|>"), "+49"),
	}
	printed := succeed(t, "", append(flags, "-p", "Hi")...)
	assert.Equal(t, "4\n", printed.stdout)
	assert.Regexp(t, "(?m)^reasoning: a+$", printed.stderr)
	assert.Equal(t, "4", generate(t, model, "", append(flags[6:], "-p", "Hi")...).Text)
	assert.Equal(t, "4\n4\n", succeed(t, "Hi\nAgain\n", append([]string{"chat"}, flags...)...).stdout)
	assert.Equal(t, "4", generate(t, model, "", append(flags[6:], "--raw", "-p", "Hi")...).Text)
}
