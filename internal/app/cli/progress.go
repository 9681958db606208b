package cli

import (
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/lockstep/lockstep/internal/file/hub"
)

// download is the file whose progress is on show.
type download struct {
	file   string
	bar    *progressbar.ProgressBar // nil unless a bar holds the terminal's last line
	tenths int64                    // the last progress written to a log
}

// showProgress draws a bar on a terminal. Elsewhere it writes a line for each tenth of a large file.
func (a *app) showProgress(p hub.Progress) {
	const worthShowing = 1 << 20
	if p.Total > 0 && p.Total < worthShowing {
		return
	}
	a.stderrLock.Lock()
	defer a.stderrLock.Unlock()
	d := &a.download
	if p.File != d.file {
		d.end()
		*d = download{file: p.File, tenths: -1}
	}
	if !isTerminal(a.Stderr) {
		if tenths := p.Done * 10 / max(p.Total, p.Done, 1); tenths > d.tenths {
			d.tenths = tenths
			fmt.Fprintf(a.Stderr, "downloading %s: %3d%% of %.1f MB\n", harmless(p.File), tenths*10, float64(p.Total)/1e6)
		}
		return
	}
	if d.bar == nil {
		if p.Done == p.Total {
			return
		}
		d.bar = progressbar.NewOptions64(max(p.Total, 1),
			progressbar.OptionSetWriter(a.Stderr),
			progressbar.OptionSetDescription(harmless(p.File)),
			progressbar.OptionSetWidth(16),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionShowTotalBytes(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionOnCompletion(func() { fmt.Fprintln(a.Stderr) }),
		)
	}
	_ = d.bar.Set64(p.Done) // a bar that cannot be drawn is no reason to stop
	if p.Done == p.Total {
		d.bar = nil
	}
}

// end leaves an unfinished bar where it stands, and moves to a new line.
func (d *download) end() {
	if d.bar != nil {
		_ = d.bar.Exit()
		d.bar = nil
	}
}
