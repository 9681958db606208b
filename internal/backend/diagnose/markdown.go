package diagnose

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/ref"
)

// preamble starts the report in Markdown.
func (o Options) preamble() string {
	var text strings.Builder
	fmt.Fprintf(&text, "# Lockstep device report\n\n- %s\n- arithmetic %d, on %s/%s, with %d threads\n",
		o.Version, ref.ArithmeticVersion, runtime.GOOS, runtime.GOARCH, o.threads())
	if o.Model != nil {
		fmt.Fprintf(&text, "- checked on a model: %s\n", describeModel(o.Model))
	}
	if o.Settings.Limits != "" {
		fmt.Fprintf(&text, "- limits lowered to `%s`\n", o.Settings.Limits)
	}
	fmt.Fprintf(&text, "- to check: %s\n", strings.Join(o.Devices, ", "))
	return text.String() + block("## Drivers and limits", anonymous(o.Listing))
}

// section is a device's part of the report.
func (f *findings) section() string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n## %s\n", f.device)
	if len(f.failures) == 0 {
		text.WriteString("\nPassed: every op gives the oracle's bits.\n")
	}
	text.WriteString(block("**FAILED**", anonymous(strings.Join(f.failures, "\n"))))
	if len(f.ops) > 0 {
		text.WriteString("\n| Op | Verdict |\n|---|---|\n")
	}
	for _, op := range slices.Sorted(maps.Keys(f.ops)) {
		fmt.Fprintf(&text, "| %s | %v |\n", op, f.ops[op])
	}
	if f.unmeasured != nil {
		text.WriteString(block("Its speed was not measured:", anonymous(f.unmeasured.Error())))
	} else if len(f.speed.Passes) > 0 {
		text.WriteString(speedTables(f.speed))
	}
	return text.String()
}

func speedTables(s check.Speed) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n### Speed\n\nOn %s, with %s (%s of weights).\n\n", s.Device, check.SpeedShape, ref.Size(s.Weights))
	text.WriteString("| Rows | ms a pass | Tokens/s | GB/s of weights |\n|--:|--:|--:|--:|\n")
	for _, p := range s.Passes {
		fmt.Fprintf(&text, "| %d | %.2f | %.1f | %.2f |\n", p.Rows, p.Seconds*1e3, p.Rate(), float64(s.Weights)/p.Seconds/1e9)
	}
	return text.String() + block("### Variants chosen", s.Variants) + block("### Kernels in a pass of one row", s.Profile)
}

// block sets plain text under a title, unless there is none.
func block(title, text string) string {
	if text = strings.TrimRight(text, "\n"); text == "" {
		return ""
	}
	return "\n" + title + "\n\n```text\n" + strings.ReplaceAll(text, "```", "'''") + "\n```\n"
}
