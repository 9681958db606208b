// Package cli is the command line that cmd/ref and cmd/lockstep share.
//
// It is one of Lockstep's insides, with no compatibility promise.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	urfave "github.com/urfave/cli/v3"

	"github.com/lockstep/lockstep/internal/backend/device"
)

// Program is what differs between the executables.
type Program struct {
	Name string
	Open device.Opener
	// GPUs names and describes the GPU devices. It is nil in a program without drivers.
	GPUs func(device.Settings) (names []string, listing string, err error)
}

// Console is a process's link to its user.
type Console struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal // Ctrl-C and SIGTERM; may be nil
}

// Exit statuses. Those for signals are what a shell reports for a process that the signal killed.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
	exitClosedPipe  = 141
	exitTerminated  = 143
)

// Main runs the process's command line and exits.
func (p Program) Main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	enableEscapes()
	os.Exit(p.Run(context.Background(), os.Args[1:], Console{os.Stdin, os.Stdout, os.Stderr, signals}))
}

// Run runs one command line, without the program's name, and returns the exit status.
func (p Program) Run(ctx context.Context, args []string, console Console) int {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &app{Program: p, Console: console, settings: defaultSettings()}
	done := make(chan error, 1)
	go func() { done <- a.execute(ctx, args) }()
	for {
		select {
		case err := <-done:
			if errors.Is(err, context.Canceled) && ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return a.report(err)
		case received := <-console.Signals:
			if ctx.Err() != nil {
				return a.report(signalError{received}) // the user will not wait for a clean stop
			}
			if stop := a.stopReply.Load(); stop != nil && received == os.Interrupt {
				(*stop)()
			} else {
				cancel(signalError{received})
			}
		}
	}
}

// execute parses the command line and runs its command.
func (a *app) execute(ctx context.Context, args []string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v; please report it, with the command line and --version", cause)
		}
	}()
	groups := a.flagGroups()
	args = normalize(args, groups)
	var given []argument
	node := func(name string, c command) *urfave.Command {
		return &urfave.Command{
			Name: name, HideHelp: true, HideVersion: true,
			Action: func(ctx context.Context, parsed *urfave.Command) error {
				return a.blameVariables(a.start(ctx, c, parsed == parsed.Root(), given, parsed.Args().Slice()))
			},
			OnUsageError: func(_ context.Context, _ *urfave.Command, err error, _ bool) error {
				return explainParseError(err, args, groups)
			},
			ExitErrHandler: func(context.Context, *urfave.Command, error) {},
		}
	}
	root := node(a.Name, a.commands()[0])
	root.Flags = parserFlags(groups, &given)
	for _, c := range a.commands() {
		root.Commands = append(root.Commands, node(c.name, c))
	}
	return root.Run(ctx, append([]string{a.Name}, args...))
}

// signalError is the cause of a command that a signal ended.
type signalError struct{ signal os.Signal }

func (e signalError) Error() string {
	if e.signal == os.Interrupt {
		return "interrupted"
	}
	return e.signal.String()
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// report prints a failure, once, and returns the exit status.
func (a *app) report(err error) int {
	switch {
	case err == nil:
		return 0
	case isClosedPipe(err):
		return exitClosedPipe
	}
	a.notef("%v", err)
	switch {
	case errors.Is(err, signalError{os.Interrupt}):
		return exitInterrupted
	case errors.As(err, &signalError{}):
		return exitTerminated
	case errors.As(err, &usageError{}):
		return exitUsage
	}
	return exitFailure
}

// outputError is a failure to write to stdout.
type outputError struct{ error }

func (e outputError) Error() string { return "cannot write the output: " + e.error.Error() }

// isClosedPipe reports whether whoever read stdout has had enough, as head does.
func isClosedPipe(err error) bool {
	output, ok := errors.AsType[outputError](err)
	if !ok {
		return false
	}
	const brokenPipe, pipeClosing = syscall.Errno(109), syscall.Errno(232) // Windows' codes
	return errors.Is(output.error, syscall.EPIPE) ||
		runtime.GOOS == "windows" && (errors.Is(output.error, brokenPipe) || errors.Is(output.error, pipeClosing))
}
