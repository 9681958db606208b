package llamacpp

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALateReplyEndsWithItsLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cut, text := lineLimits{milliseconds: 250}.newCut(), ""
		for _, piece := range []string{"a\n", "b\n", "c", "d", "e\nf", "g"} {
			keep, over := cut(piece)
			if text += piece[:keep]; over {
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, "a\nb\ncde\n", text)
	})
}
