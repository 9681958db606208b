package engine

import (
	"cmp"
	"slices"
)

const (
	// busyChunk bounds the rows of prompts in a pass while other replies are
	// streaming, each of which waits for the whole pass.
	busyChunk = 96
	// favoursPerChunk is the passes that the oldest prompt can be left out of, for each that it is in.
	favoursPerChunk = 4
	// A pass that cannot be interrupted has one of so many parts of a long prompt, and at least so many rows.
	promptParts, leastPart = 16, 128
)

// addPrompts gives the rest of a pass to the jobs that are reading, those with the least left first.
// The oldest is left out only so often, and then goes before all.
func (e *Engine) addPrompts() {
	defer func() { e.readers = slices.Delete(e.readers, 0, len(e.readers)) }()
	for _, j := range e.running {
		if !j.decoding() {
			e.readers = append(e.readers, j)
		}
	}
	if len(e.readers) == 0 {
		e.favours = 0
		return
	}
	rows := min(e.program.MaxRows, len(e.trees)+e.pace.chunk())
	if len(e.trees) > 0 {
		rows = min(rows, len(e.trees)+busyChunk)
	}
	oldest, rest := e.readers[0], e.readers
	if e.favours >= brief {
		e.addChunk(oldest, min(rows-len(e.batch.Rows), busyChunk))
		rest = rest[1:]
	}
	slices.SortStableFunc(rest, func(a, b *job) int { return cmp.Compare(a.unread(), b.unread()) })
	for _, j := range rest {
		if !e.standsAside(j) {
			e.addChunk(j, min(rows-len(e.batch.Rows), e.longestChunk(j)))
		}
	}
	if oldest.share.rows == 0 {
		e.favours = min(e.favours+1, brief)
	} else {
		e.favours = max(e.favours-favoursPerChunk, 0)
	}
}

// standsAside reports whether a long prompt would hold up a short job that is in the pass.
func (e *Engine) standsAside(j *job) bool {
	return j.unread() > chunkUnit &&
		slices.ContainsFunc(e.running, func(other *job) bool { return other.share.rows > 0 && j.Owner.yieldsTo(other.Owner) })
}

// longestChunk keeps a newcomer's wait to a small share of a long prompt's time. A device that is quick needs no such care.
func (e *Engine) longestChunk(j *job) int {
	if e.config.Once || len(j.tokens) <= giant*leastPart || e.interruptible(j) {
		return maxBatch
	}
	return max(leastPart, len(j.tokens)/promptParts, e.pace.rows/giant) / chunkUnit * chunkUnit
}

// interruptible reports whether a job's rows may be thrown away. Those of recurrent layers change their state in place.
func (e *Engine) interruptible(j *job) bool {
	return !e.recurrent && j.sequence.Len() >= j.undisturbedUntil
}

// loneReader returns the job whose prompt has the whole pass and does not end in it, if that pass may be interrupted.
func (e *Engine) loneReader() *job {
	for _, j := range e.running {
		if j.share.rows == len(e.batch.Rows) && !j.share.root && len(e.batch.Moves) == 0 && e.interruptible(j) {
			return j
		}
	}
	return nil
}

// wantedElsewhere reports whether a pass that is all one job's should end early. Any thread may ask.
func (e *Engine) wantedElsewhere(j *job) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.failure != nil || j.ctx.Err() != nil ||
		slices.ContainsFunc(e.arrivals, func(other *job) bool { return other.Owner != j.Owner })
}
