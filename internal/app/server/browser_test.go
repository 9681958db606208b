package server_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/need"
)

// browser is headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	lastID   int
	tabs     map[string]*tab // by session
}

// lanHost leads to loopback, but the browser does not know that: as on a LAN, its pages are no secure context.
const lanHost = "lan.internal"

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
		"--disable-background-networking", "--host-resolver-rules=MAP "+lanHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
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

	return &browser{t: t, commands: commands, replies: bufio.NewReader(replies), tabs: map[string]*tab{}}
}

type params = map[string]any

// browserMessage is the reply to a command, or an event.
type browserMessage struct {
	ID                    int
	Method, SessionID     string
	Result, Error, Params json.RawMessage
}

func (b *browser) receive(t *testing.T) (m browserMessage) {
	data, err := b.replies.ReadBytes(0)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data[:len(data)-1], &m))
	if p := b.tabs[m.SessionID]; p != nil && m.Method != "" {
		p.note(m)
	}
	return m
}

// tab is one page of a browser. It fails its test if the page throws, breaks its policy or calls another host.
type tab struct {
	t       *testing.T
	browser *browser
	session string
	url     string
	loads   int
	faults  []string
}

func (b *browser) open(t *testing.T, url string) *tab {
	p := &tab{t: t, browser: b, url: url}
	var made struct{ TargetID, SessionID string }
	p.query("Target.createTarget", params{"url": "about:blank", "newWindow": true}, &made)
	p.query("Target.attachToTarget", params{"targetId": made.TargetID, "flatten": true}, &made)
	p.session, b.tabs[made.SessionID] = made.SessionID, p
	t.Cleanup(func() {
		p.session = ""
		p.call("Target.closeTarget", params{"targetId": made.TargetID})
		assert.Empty(t, p.faults)
	})
	for _, domain := range []string{"Network", "Page", "Runtime", "Log"} {
		p.call(domain+".enable", params{})
	}
	p.call("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	p.load("Page.navigate", params{"url": url})
	return p
}

func (p *tab) note(event browserMessage) {
	var about struct {
		Request, Frame struct{ URL string }
		Entry          struct{ Source string }
	}
	require.NoError(p.t, json.Unmarshal(event.Params, &about))
	url := about.Request.URL
	switch {
	case event.Method == "Page.frameNavigated" && about.Frame.URL == p.url:
		p.loads++
	case event.Method == "Runtime.exceptionThrown", about.Entry.Source == "security",
		url != "" && url != "data:," && !strings.HasPrefix(url, p.url):
		p.faults = append(p.faults, string(event.Params))
	}
}

func (p *tab) query(method string, arguments params, result any) {
	p.t.Helper()
	b := p.browser
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": arguments}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	_, err := b.commands.WriteString(toJSON(p.t, command) + "\x00")
	require.NoError(p.t, err)
	for {
		if reply := b.receive(p.t); reply.ID == b.lastID {
			require.Empty(p.t, string(reply.Error))
			require.NoError(p.t, json.Unmarshal(reply.Result, result))
			return
		}
	}
}

func (p *tab) call(method string, arguments params) {
	p.t.Helper()
	p.query(method, arguments, new(any))
}

// load waits for the new document, since an evaluation fails if the old one goes while it is under way.
func (p *tab) load(method string, arguments params) {
	before := p.loads
	var outcome struct{ ErrorText string }
	p.query(method, arguments, &outcome)
	require.Empty(p.t, outcome.ErrorText)
	for p.loads == before {
		p.browser.receive(p.t)
	}
	p.await(`document.readyState === "complete"`)
}

func (p *tab) reload() { p.load("Page.reload", params{}) }

// evaluate returns the value of a JavaScript expression, in which $ and $$ find one element and all.
func (p *tab) evaluate(expression string) any {
	p.t.Helper()
	var outcome struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	p.query("Runtime.evaluate", params{"expression": expression, "returnByValue": true, "includeCommandLineAPI": true}, &outcome)
	require.Empty(p.t, string(outcome.ExceptionDetails))
	return outcome.Result.Value
}

func (p *tab) await(condition string) {
	p.t.Helper()
	eventually(p.t, condition, func() bool { return p.evaluate("Boolean("+condition+")") == true })
}

// shown returns the text of each element that matches a selector and can be seen.
func (p *tab) shown(selector string) (texts []string) {
	p.t.Helper()
	for _, text := range p.evaluate(`$$("` + selector + `").filter(e => e.checkVisibility()).map(e => e.textContent)`).([]any) {
		texts = append(texts, text.(string))
	}
	return texts
}

// click presses the mouse on an element that can be seen, and again at the same spot after each of the steps.
func (p *tab) click(selector string, steps ...func()) {
	p.t.Helper()
	at := p.evaluate(`{
		const e = $$("` + selector + `").find(e => e.checkVisibility());
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		[box.x + box.width / 2, box.y + box.height / 2]
	}`).([]any)
	for i, step := range append(steps, func() {}) {
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			p.call("Input.dispatchMouseEvent", params{"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": i + 1})
		}
		step()
	}
}

// fill types a text over what a field holds.
func (p *tab) fill(selector, text string) {
	p.evaluate(`$("` + selector + `").focus(); $("` + selector + `").select()`)
	p.call("Input.insertText", params{"text": text})
}

func (p *tab) enter() {
	p.call("Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13})
}
