package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v3"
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

// helpTemplate takes the place of the library's, which sorts the groups and their flags by the alphabet.
const helpTemplate = `{{.Head}}
{{range .Sections}}
{{.Title}}:
{{range .Entries}}  {{if lt (len .Term) 32}}{{printf "%-32s" .Term}}{{else}}{{.Term}}{{nindent 34 ""}}{{end}} {{wrap .Meaning 35}}
{{end}}{{end}}`

type (
	helpPage struct {
		Head     string
		Sections []helpSection
	}
	helpSection struct {
		Title   string
		Entries []helpEntry
	}
	helpEntry struct{ Term, Meaning string }
)

func (p *helpPage) add(title, term, meaning string) {
	if n := len(p.Sections); n == 0 || p.Sections[n-1].Title != title {
		p.Sections = append(p.Sections, helpSection{Title: title})
	}
	last := &p.Sections[len(p.Sections)-1]
	last.Entries = append(last.Entries, helpEntry{strings.TrimSpace(term), meaning})
}

// help prints a command's flags, or with no name the commands and every flag.
func (a *app) help(name string) error {
	var page helpPage
	commands := a.commands()
	if i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); i >= 0 {
		page.Head = fmt.Sprintf("%s %s: %s\n\nUsage: %[1]s %[2]s %[4]s",
			a.Name, name, commands[i].summary, strings.TrimSpace(commands[i].operand+" [FLAGS]"))
	} else if name != "" {
		return a.unknownCommand(name)
	} else {
		page.Head = fmt.Sprintf("Lockstep runs language models with speculative decoding, and the same bits everywhere.\n\n"+
			"Usage: %s [COMMAND] [FLAGS]\n       %[1]s -p \"Why is the sky blue?\"", a.Name)
		for _, c := range commands {
			page.add("Commands", c.name+" "+c.operand, c.summary)
		}
	}
	for _, group := range a.flagGroups() {
		if name != "" && !group.appliesTo(name) && (name != "bench" || !group.appliesTo(benchPrompts)) {
			continue
		}
		for _, f := range group.flags {
			if f.usage != "" {
				page.add(group.title, strings.ReplaceAll(f.spellings, " ", ", ")+" "+f.value, f.usage)
			}
		}
	}
	var text strings.Builder
	urfave.HelpPrinterCustom(&text, helpTemplate, page, map[string]any{"wrapAt": func() int { return 100 }})
	return a.print(text.String())
}
