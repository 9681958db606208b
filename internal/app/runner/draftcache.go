package runner

import (
	"cmp"
	"encoding/json"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/file/diskcache"
	"github.com/lockstep/lockstep/internal/sys/host"
)

var draftFolder = diskcache.Folder{Name: "drafts", Size: 64 << 20, EntrySize: draft.MaxSavedBytes}

// draftCache keeps what the drafters learn on disk. It is an engine.Archive.
type draftCache struct {
	loader         *loader
	model          string // its sketch
	timings, table diskcache.Entry
}

// Load implements engine.Archive. The table depends on the model alone, so all devices and drafts share it.
func (c *draftCache) Load(device string, network draft.Kind) draft.Saved {
	l, d := c.loader, c.loader.Device
	split, _ := json.Marshal([]any{ // for the values behind the pointers
		d.DraftDevice, d.Layers, d.DraftLayers, d.SplitMode, d.TensorSplit, d.CPUExperts, d.DraftCPUExperts,
	})
	c.timings = draftFolder.Entry("timings", draft.SavedVersion, c.model, network, l.draftFile, device, cmp.Or(d.Threads, host.Threads()), split)
	c.table = draftFolder.Entry("table", draft.SavedVersion, c.model)
	return draft.Saved{Timings: c.timings.Load(), Table: c.table.Load()}
}

// Store implements engine.Archive.
func (c *draftCache) Store(saved draft.Saved) {
	c.timings.Store(saved.Timings)
	c.table.Store(saved.Table)
}
