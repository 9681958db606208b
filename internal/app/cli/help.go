package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// Version is the release. A build sets it with -ldflags "-X github.com/lockstep/lockstep/internal/app/cli.Version=...".
var Version string

func versionLine(program string) string {
	version := Version
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	if version == "" {
		version = "(devel)"
	}
	return fmt.Sprintf("%s %s (%s %s/%s)", program, version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// help prints a command's flags, or with no name the commands and every flag.
func (a *app) help(name string) error {
	var text strings.Builder
	commands := a.commands()
	if i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); i >= 0 {
		fmt.Fprintf(&text, "%s %s: %s\n\nUsage: %[1]s %[2]s %[4]s\n",
			a.Name, name, commands[i].summary, strings.TrimSpace(commands[i].operand+" [FLAGS]"))
	} else if name != "" {
		return a.unknownCommand(name)
	} else {
		fmt.Fprintf(&text, "Lockstep runs language models with speculative decoding, and the same bits everywhere.\n\n"+
			"Usage: %s [COMMAND] [FLAGS]\n       %[1]s -p \"Why is the sky blue?\"\n\nCommands:\n", a.Name)
		for _, c := range commands {
			writeEntry(&text, c.name+" "+c.operand, c.summary)
		}
	}
	title := ""
	for _, group := range a.flagGroups() {
		if name != "" && !group.appliesTo(name) && (name != "bench" || !group.appliesTo(benchPrompts)) {
			continue
		}
		if group.title != title {
			title = group.title
			fmt.Fprintf(&text, "\n%s:\n", title)
		}
		for _, f := range group.flags {
			if f.usage != "" {
				writeEntry(&text, strings.ReplaceAll(f.spellings, " ", ", ")+" "+f.value, f.usage)
			}
		}
	}
	return a.print(text.String())
}

// writeEntry writes a term, and its meaning wrapped in a second column.
func writeEntry(text *strings.Builder, term, meaning string) {
	const column, width = 34, 100
	line := "  " + strings.TrimSpace(term)
	for i, word := range strings.Fields(meaning) {
		if i == 0 && len(line) >= column || len(line)+1+len(word) > width {
			text.WriteString(line + "\n")
			line = ""
		}
		line = fmt.Sprintf("%-*s %s", column, line, word)
	}
	text.WriteString(line + "\n")
}
