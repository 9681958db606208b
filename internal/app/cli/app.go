package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	urfave "github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/lockstep/lockstep/internal/app/runner"
)

// app is one run of the program.
type app struct {
	Program
	Console
	settings

	stopReply atomic.Pointer[context.CancelFunc] // while it is set, Ctrl-C calls it and the program goes on

	stderrLock sync.Mutex
	download   download
}

// command is a job that the first word of the command line names.
type command struct {
	name    string
	operand string // what may follow the name, for the help
	summary string
	action  func(context.Context) error
}

// commands lists the default command first.
func (a *app) commands() []command {
	return []command{
		{"run", "[MODEL]", "answer one prompt (the default command)", a.run},
		{"chat", "[MODEL]", "hold a conversation in the terminal", a.chat},
		{"serve", "[MODEL]", "serve OpenAI's, Anthropic's and llama-server's APIs, and a chat page", a.serve},
		{"verify", "RECEIPT", "check that the model gives the reply in a receipt", a.verify},
		{"tokenize", "[MODEL]", "print a prompt's token ids as a JSON array", a.tokenize},
		{"pull", "MODEL", "download a model unless it would not load, and print where it is", a.pull},
		{"models", "", "list the downloaded models, with their sizes and whether each loads", a.models},
		{"rm", "MODEL", "delete a downloaded model, and say what that frees", a.rm},
		{"devices", "", "list the backends and devices, and say why any is missing", a.devices},
		{"check", "[MODEL]", "hold this machine's devices to the oracle, bit for bit", a.check},
		{"bench", "[MODEL]", "measure speed; with --prompts, what each drafter gains", a.bench},
		{"help", "[COMMAND]", "list the commands, or a command's flags", nil},
	}
}

// start applies the flags and operands, and runs the command. It is implied if the command line named none.
func (a *app) start(ctx context.Context, c command, implied bool, given []argument, operands []string) error {
	has := func(name string) bool {
		return slices.ContainsFunc(given, func(g argument) bool { return g.flag.is(name) })
	}
	switch {
	case has("--version"):
		return a.print(versionLine(a.Name) + "\n")
	case c.name == "help":
		return a.help(strings.Join(operands, " "))
	case has("--help") && implied:
		return a.help("")
	case has("--help"):
		return a.help(c.name)
	case implied && len(operands) > 0:
		return a.unknownCommand(operands[0])
	case c.name == "verify" && len(operands) != 1:
		return usagef("verify takes one receipt, as in: %s verify receipt.json -m MODEL", a.Name)
	case c.name == "verify":
		a.receiptFile = operands[0]
	case len(operands) > 1 || len(operands) == 1 && (c.operand == "" || has("--model")):
		return usagef("%s does not know what to do with %q; put a prompt in quotes after -p, and name one model",
			c.name, operands[len(operands)-1])
	case len(operands) == 1:
		if err := modelName(&a.config.Model)(operands[0]); err != nil {
			return usagef("the model's name after %s is empty; give one, or leave it out", c.name)
		}
	}
	if has("--list-devices") {
		c = command{name: "devices", action: a.devices}
	}
	job := c.name
	if job == "bench" && has("--prompts") {
		job = benchPrompts
		a.sampling.Temperature, a.seeded = 0, true
	}
	if err := a.readEnvironment(job, given, operands); err != nil {
		return err
	}
	if err := a.apply(given, job); err != nil {
		return err
	}
	if a.dryRun {
		return a.printPlan(ctx)
	}
	return c.action(ctx)
}

// apply turns the flags into settings, in the order given.
func (a *app) apply(given []argument, job string) error {
	a.given = given
	for _, g := range given {
		if !g.group.appliesTo(job) {
			a.notef("%s has no effect on %s; it is for %s", g.spelling, job, strings.Join(g.group.commands, ", "))
		} else if err := a.explain(g.spelling, " "+abridge(g.value), g.flag.set(g.value)); err != nil {
			return err
		}
	}
	if a.hubFile != "" && a.config.Model == "" {
		return usagef("--hf-file needs its repository; give -hf ORG/REPO")
	}
	if err := cmp.Or(a.sampling.Validate(), a.schema.check()); err != nil {
		return usageError{err}
	}
	for _, note := range a.sampling.Notes() {
		a.note(note)
	}
	a.resolve()
	if a.escape {
		a.readEscapes()
	}
	if job != "serve" && a.config.Parallel == 0 {
		a.config.Parallel = 1 // one reply at a time needs cache for no more
	}
	a.config.Once = job == "run"
	a.config.Open, a.config.Progress = a.Open, a.showProgress
	a.config.Notice, a.config.Device.Notice, a.config.Device.Progress = a.note, a.note, a.status
	return nil
}

// explain turns what a setter returned for a flag or a variable into a note, or into an error that names it.
func (a *app) explain(name, shownValue string, err error) error {
	switch {
	case err == nil:
	case errors.As(err, new(noEffect)):
		a.notef("%s has no effect: %v", name, err)
	case errors.As(err, new(refusal)):
		return usagef("%s is refused: %w", name, err)
	default:
		return usagef("%s%s: %w", name, shownValue, err)
	}
	return nil
}

func (a *app) unknownCommand(word string) error {
	var commands []*urfave.Command
	for _, c := range a.commands() {
		commands = append(commands, &urfave.Command{Name: c.name})
	}
	const cure = "put a prompt in quotes after -p and a model after -m, or see --help"
	if nearest := urfave.SuggestCommand(commands, word); len(nearest) > len("h") { // the library's alias for help
		return usagef("there is no command %s; did you mean %s? If not, %s", abridge(word), nearest, cure)
	}
	return usagef("there is no command %s; %s", abridge(word), cure)
}

func (a *app) printPlan(ctx context.Context) error {
	plan, err := runner.Plan(ctx, a.config)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(map[string]string{"plan": plan})
	}
	return a.print(strings.TrimRight(plan, "\n") + "\n")
}

// note tells the user something, in one line on stderr.
func (a *app) note(line string) { a.status(a.Name + ": " + line) }

func (a *app) notef(format string, args ...any) { a.note(fmt.Sprintf(format, args...)) }

// status writes a line on stderr, below any progress bar.
func (a *app) status(line string) {
	a.stderrLock.Lock()
	defer a.stderrLock.Unlock()
	a.download.end()
	fmt.Fprintln(a.Stderr, harmless(line))
}

func (a *app) print(text string) error {
	if _, err := io.WriteString(a.Stdout, text); err != nil {
		return outputError{err}
	}
	return nil
}

func (a *app) printJSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return a.print(text.String())
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// await returns what a blocking read gives, unless ctx ends first. The read is then left to the process's exit.
func await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}
