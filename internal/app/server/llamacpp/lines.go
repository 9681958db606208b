package llamacpp

import (
	"time"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// lineLimits are how an editor keeps a suggestion short. Neither acts within the first line.
type lineLimits struct {
	indent       int // the reply ends before the text of a line with fewer spaces and tabs
	milliseconds int // after so many since the first token, the reply ends with its line
}

func (l lineLimits) newCut() turn.Cut {
	var first time.Time
	margin := -1 // of the present line, until it has more than blanks
	return func(piece string) (keep int, cut bool) {
		if first.IsZero() {
			first = time.Now()
		}
		for i, c := range piece {
			switch {
			case c == '\n' && l.milliseconds > 0 && time.Since(first).Milliseconds() > int64(l.milliseconds):
				return i + 1, true
			case c == '\n':
				margin = 0
			case margin < 0 || c == '\r':
			case c == ' ' || c == '\t':
				margin++
			case margin < l.indent:
				return i, true
			default:
				margin = -1
			}
		}
		return len(piece), false
	}
}
