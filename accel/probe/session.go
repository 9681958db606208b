package probe

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// idleLimit is how long a child waits for another request. It holds some of its GPU's memory meanwhile.
const idleLimit = 5 * time.Second

// A session asks a child, which it starts when there is none.
type session struct {
	Driver
	installation string

	mutex sync.Mutex
	child *child
}

func (d Driver) newSession() *session {
	return &session{Driver: d, installation: installation(d.API())}
}

// ask returns nil if the child answers a request in time.
func (s *session) ask(request []byte, limit time.Duration) *ending {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.child == nil {
		c, err := start(string(s.API()))
		if err != nil {
			return &ending{}
		}
		s.child, c.idle = c, time.AfterFunc(idleLimit, s.stop)
	}
	c := s.child
	c.idle.Stop()
	if e := c.ask(request, limit); e != nil {
		s.child = nil
		return e
	}
	c.idle.Reset(idleLimit)
	return nil
}

func (s *session) stop() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.child != nil {
		s.child.idle.Stop()
		s.child.kill()
		s.child = nil
	}
}

// A child is this program again, in Serve.
type child struct {
	command  *exec.Cmd
	requests io.Writer
	idle     *time.Timer

	answers chan struct{}
	exited  chan struct{}

	mutex sync.Mutex
	heard ending
}

func start(api string) (*child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{command: exec.Command(program), answers: make(chan struct{}, 1), exited: make(chan struct{})}
	output, printed := io.Pipe()
	c.command.Env = append(os.Environ(), childVariable+"="+api, "GOTRACEBACK=none")
	c.command.Stdout, c.command.Stderr = printed, printed
	c.command.WaitDelay = time.Second // a driver's own children may keep the pipe open
	if c.requests, err = c.command.StdinPipe(); err != nil {
		return nil, err
	}
	if err := c.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = c.command.Wait() // ProcessState has the outcome
		printed.Close()
	}()
	go func() {
		defer close(c.exited)
		for lines := bufio.NewReader(output); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			c.hear(strings.TrimSpace(string(line)))
		}
	}()
	return c, nil
}

// crashLine is how Go's runtime begins to report a fault in C.
var crashLine = regexp.MustCompile(`^(SIG[A-Z]+: .*|Exception 0x\w+)`)

func (c *child) hear(line string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch e := &c.heard; {
	case line == greeting:
		e.started = true
	case line == answer:
		e.lastWords = ""
		c.answers <- struct{}{}
	case line != "" && e.fault == "":
		if e.fault = crashLine.FindString(line); e.fault == "" {
			e.lastWords = line
		}
	}
}

func (c *child) ask(request []byte, limit time.Duration) *ending {
	go func() { _, _ = c.requests.Write(request) }() // if that fails, the child has exited
	var state *os.ProcessState
	select {
	case <-c.answers:
		return nil
	case <-c.exited:
		state = c.command.ProcessState
	case <-time.After(limit):
		c.kill()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.heard.state = state
	c.heard.started = c.heard.started || state == nil // a library that is preloaded may hang before Serve
	return new(c.heard)
}

// kill does not wait long, since a process that is stuck in the kernel's half of a driver never ends.
func (c *child) kill() {
	_ = c.command.Process.Kill()
	select {
	case <-c.exited:
	case <-time.After(2 * time.Second):
	}
}

// An ending is how a child came to give no answer.
type ending struct {
	started   bool
	state     *os.ProcessState // nil if it ran out of time
	fault     string
	lastWords string // the driver's
}

func (e *ending) describe(s step, limit time.Duration) string {
	if e.state == nil {
		return fmt.Sprintf("the driver hung while %s (no answer in %v; %s sets the limit)", s, limit, timeoutVariable)
	}
	how := cmp.Or(e.fault, e.state.String())
	if e.lastWords != "" {
		how += fmt.Sprintf(", after %.200q", e.lastWords)
	}
	return fmt.Sprintf("the driver crashed while %s (%s)", s, how)
}

// interrupted reports whether the user or the system ended the child, and not its driver.
func (e *ending) interrupted() bool {
	if e.state == nil {
		return false
	}
	const windowsControlC = 0xc000013a
	status, _ := e.state.Sys().(syscall.WaitStatus)
	switch status.Signal() {
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL:
		return true
	}
	return uint32(e.state.ExitCode()) == windowsControlC
}
