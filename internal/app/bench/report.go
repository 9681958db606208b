package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/lockstep/lockstep/ref"
)

// Report is what `lockstep bench` prints. Its JSON names are a compatibility promise.
type Report struct {
	Model   string `json:"model"`
	Device  string `json:"device"`
	Threads int    `json:"threads"`

	LoadSeconds       float64 `json:"load_seconds"`
	FirstTokenSeconds float64 `json:"first_token_seconds"` // from the start of loading
	WeightBytes       int64   `json:"weight_bytes"`
	CacheBytes        int64   `json:"cache_bytes"`       // in use when the peak was read
	PeakMemoryBytes   int64   `json:"peak_memory_bytes"` // after a prefill and the largest pass

	PrefillTokens int `json:"prefill_tokens"`
	Speed
	WeightsRead float64 `json:"decode_bytes_per_second"`
	Bandwidth   float64 `json:"stream_bytes_per_second,omitempty"` // the host's, so on a CPU only

	PeakMultiplyAdds   float64     `json:"peak_multiply_adds_per_second,omitempty"` // of integers, on a tier with SIMD kernels only
	PrefillUtilization Utilization `json:"prefill_utilization,omitzero"`

	MTPStep *Pass `json:"mtp_step,omitempty"` // of the model's MTP layer, with the cut vocabulary

	Peer    *Peer    `json:"peer,omitempty"`
	Kernels string   `json:"kernels,omitempty"` // a GPU's table of times
	Notes   []string `json:"notes,omitempty"`
}

// Speed holds the figures that a peer has too.
type Speed struct {
	Prefill float64 `json:"prefill_tokens_per_second"`
	Decode  float64 `json:"decode_tokens_per_second"`
	Depths  []Depth `json:"depths,omitempty"`
	Passes  []Pass  `json:"passes"`
}

// Depth is the speed of decoding after so many tokens.
type Depth struct {
	Depth  int     `json:"depth"`
	Decode float64 `json:"decode_tokens_per_second"`
}

// Pass is the time of one pass over some rows.
type Pass struct {
	Rows         int     `json:"rows"`
	Milliseconds float64 `json:"milliseconds"`
	Cost         float64 `json:"cost"` // in passes of one row
	Utilization
}

// Utilization holds a pass against the machine's two limits. The larger share says which
// of them binds it. A pair is zero where its limit is unknown, or does not apply.
type Utilization struct {
	Bytes       float64 `json:"bytes_per_second,omitempty"` // of weights
	StreamShare float64 `json:"share_of_stream,omitempty"`

	MultiplyAdds float64 `json:"multiply_adds_per_second,omitempty"` // of integers
	PeakShare    float64 `json:"share_of_peak,omitempty"`
}

// Peer holds the peer's figures, each at its best setting. Its passes give
// logits for the last row only.
type Peer struct {
	Program string `json:"program"`
	Speed
	decodeFlags []string
}

// Table spells the report for a person.
func (r *Report) Table() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s on %s, %d threads\n", r.Model, r.Device, r.Threads)
	fmt.Fprintf(&text, "load %.2f s, first token at %.2f s\n", r.LoadSeconds, r.FirstTokenSeconds)
	fmt.Fprintf(&text, "peak memory %s, with %s of weights and %s of cache\n", ref.Size(r.PeakMemoryBytes), ref.Size(r.WeightBytes), ref.Size(r.CacheBytes))
	fmt.Fprintf(&text, "decoding reads %.1f GB/s", r.WeightsRead/1e9)
	if r.Bandwidth > 0 {
		fmt.Fprintf(&text, "; the limit, a streaming read, is %.1f GB/s", r.Bandwidth/1e9)
	}
	if r.showsPeak() {
		fmt.Fprintf(&text, "\nthe other limit, the peak of integer multiply-adds, is %.1f GMAC/s", r.PeakMultiplyAdds/1e9)
	}
	text.WriteString("\n\n")

	var peer Speed
	header := "tokens/s\tlockstep\t\n"
	if r.Peer != nil {
		peer, header = r.Peer.Speed, "tokens/s\tlockstep\tpeer\tratio\t\n"
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, header)
	rate := func(name string, ours, theirs float64) {
		if fmt.Fprintf(table, "%s\t%.2f\t", name, ours); theirs > 0 {
			fmt.Fprintf(table, "%.2f\t%.2f\t", theirs, ours/theirs)
		}
		fmt.Fprintln(table)
	}
	rate(fmt.Sprint("prefill of ", r.PrefillTokens), r.Prefill, peer.Prefill)
	rate("decoding", r.Decode, peer.Decode)
	for _, d := range r.Depths {
		var theirs float64
		if len(peer.Depths) > 0 && peer.Depths[0].Depth == d.Depth {
			theirs = peer.Depths[0].Decode
		}
		rate(fmt.Sprint("at depth ", d.Depth), d.Decode, theirs)
	}

	if fmt.Fprint(table, "\nrows\tms\tcost\t"); r.Peer != nil {
		fmt.Fprint(table, "peer ms\tpeer cost\t")
	}
	for _, p := range r.Passes {
		fmt.Fprintf(table, "\n%d\t%.2f\t%.2f\t", p.Rows, p.Milliseconds, p.Cost)
		if i := slices.IndexFunc(peer.Passes, func(q Pass) bool { return q.Rows == p.Rows }); i >= 0 {
			fmt.Fprintf(table, "%.2f\t%.2f\t", peer.Passes[i].Milliseconds, peer.Passes[i].Cost)
		} else if r.Peer != nil {
			fmt.Fprint(table, "\t\t")
		}
	}
	fmt.Fprintln(table)
	r.writeUtilization(table)
	_ = table.Flush() // a strings.Builder cannot fail

	if step := r.MTPStep; step != nil {
		fmt.Fprintf(&text, "\na step of the MTP layer takes %.2f ms, and costs %.3f of a pass\n", step.Milliseconds, step.Cost)
	}
	if r.Kernels != "" {
		text.WriteString("\n" + r.Kernels)
	}
	for _, note := range r.Notes {
		text.WriteString("\nnote: " + note + "\n")
	}
	return text.String()
}

// showsPeak reports whether every pass can be held against the peak. One with many float weights cannot.
func (r *Report) showsPeak() bool {
	return r.PrefillUtilization.PeakShare > 0 && !slices.ContainsFunc(r.Passes, func(p Pass) bool { return p.PeakShare == 0 })
}

// writeUtilization adds a table of each pass against the limits, if there are any.
func (r *Report) writeUtilization(table io.Writer) {
	if r.PrefillUtilization == (Utilization{}) {
		return
	}
	arithmetic := r.showsPeak()
	if fmt.Fprint(table, "\nrows\tGB/s\tof stream\t"); arithmetic {
		fmt.Fprint(table, "GMAC/s\tof peak\t")
	}
	line := func(name any, u Utilization) {
		if fmt.Fprintf(table, "\n%v\t%.1f\t%.0f%%\t", name, u.Bytes/1e9, 100*u.StreamShare); arithmetic {
			fmt.Fprintf(table, "%.1f\t%.0f%%\t", u.MultiplyAdds/1e9, 100*u.PeakShare)
		}
	}
	for _, p := range r.Passes {
		line(p.Rows, p.Utilization)
	}
	line("prefill", r.PrefillUtilization)
	fmt.Fprintln(table)
}
