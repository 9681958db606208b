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
	const reply = "<think>\na+\n</think>\n\n4"
	assert.Regexp(t, "^"+reply+"\n$", succeed(t, "", append(flags, "-p", "Hi")...).stdout)
	assert.Regexp(t, "^"+reply+"$", generate(t, model, "", append(flags[6:], "-p", "Hi")...).Text)
	assert.Regexp(t, "^"+reply+"\n+("+reply+"|4)\n+$", succeed(t, "Hi\nAgain\n", append([]string{"chat"}, flags...)...).stdout)
	assert.Equal(t, "4", generate(t, model, "", append(flags[6:], "--raw", "-p", "Hi")...).Text)
}
