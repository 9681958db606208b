package server_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/need"
)

// browser is a tab of headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	fetched  []string // every URL that the page has asked for
	shown    string   // the URL of the tab's document
}

func newBrowser(t *testing.T) *browser {
	if runtime.GOOS == "windows" {
		t.Skip("Go cannot hand Chromium its pipes on Windows")
	}
	program := ""
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && program == "" {
			program = path
		}
	}
	if program == "" {
		need.Missing(t, "chromium is not on PATH")
	}
	theirInput, commands, err := os.Pipe()
	require.NoError(t, err)
	replies, theirOutput, err := os.Pipe()
	require.NoError(t, err)
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	chromium := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	chromium.ExtraFiles = []*os.File{theirInput, theirOutput}
	require.NoError(t, chromium.Start())
	theirInput.Close()
	theirOutput.Close()
	t.Cleanup(func() {
		commands.Close() // Chromium leaves when its pipe closes
		replies.Close()
		_ = chromium.Wait()
		os.RemoveAll(profile) // its helpers may still be writing, which t.TempDir would count as a failure
	})

	b := &browser{t: t, commands: commands, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Network.enable", map[string]any{}, new(any))
	b.call("Page.enable", map[string]any{}, new(any))
	return b
}

func (b *browser) call(method string, params map[string]any, result any) {
	b.t.Helper()
	b.lastID++
	command := map[string]any{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	_, err := b.commands.WriteString(toJSON(b.t, command) + "\x00")
	require.NoError(b.t, err)
	for {
		if reply := b.receive(); reply.ID == b.lastID {
			require.Empty(b.t, string(reply.Error))
			require.NoError(b.t, json.Unmarshal(reply.Result, result))
			return
		}
	}
}

// browserMessage is the reply to a command, or an event.
type browserMessage struct {
	ID            int
	Method        string
	Result, Error json.RawMessage
	Params        struct{ Request, Frame struct{ URL string } }
}

func (b *browser) receive() (m browserMessage) {
	data, err := b.replies.ReadBytes(0)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(data[:len(data)-1], &m))
	switch m.Method {
	case "Network.requestWillBeSent":
		b.fetched = append(b.fetched, m.Params.Request.URL)
	case "Page.frameNavigated":
		b.shown = m.Params.Frame.URL
	}
	return m
}

// open waits for the new document, since an evaluation fails if the old one goes while it is under way.
func (b *browser) open(url string) {
	var outcome struct{ ErrorText string }
	b.call("Page.navigate", map[string]any{"url": url}, &outcome)
	require.Empty(b.t, outcome.ErrorText)
	for b.shown != url {
		b.receive()
	}
}

// evaluate returns the value of a JavaScript expression in the page.
func (b *browser) evaluate(expression string) any {
	b.t.Helper()
	var outcome struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", map[string]any{"expression": expression, "returnByValue": true}, &outcome)
	require.Empty(b.t, string(outcome.ExceptionDetails))
	return outcome.Result.Value
}

func (b *browser) await(condition string) {
	b.t.Helper()
	eventually(b.t, condition, func() bool { return b.evaluate("Boolean("+condition+")") == true })
}

// submit types a message and presses Enter.
func (b *browser) submit(text string) {
	b.evaluate(`document.getElementById("prompt").select()`)
	b.call("Input.insertText", map[string]any{"text": text}, new(any))
	b.call("Input.dispatchKeyEvent", map[string]any{"type": "keyDown", "key": "Enter"}, new(any))
}
