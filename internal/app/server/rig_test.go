package server_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// rig is a server on loopback, over a tiny random model.
type rig struct {
	url     string
	client  openai.Client
	http    *http.Client
	runner  *runner.Runner
	server  *server.Server
	puppet  *puppet
	log     lockedBuffer
	stop    context.CancelFunc
	stopped chan struct{}
}

// setup is what a test may change before its rig starts.
type setup struct {
	runner   runner.Config
	server   server.Config
	template string
	shape    model.Config
	context  int
	draft    bool           // a close copy of the model drafts, three tokens deep
	network  *memoryNetwork // in place of loopback
}

func withDraft(s *setup) { s.draft = true }

func newRig(t testing.TB, changes ...func(*setup)) *rig {
	t.Helper()
	r := &rig{puppet: new(puppet), stopped: make(chan struct{}), http: &http.Client{Transport: new(http.Transport)}}
	s := setup{server: server.DefaultConfig(), template: chat.ChatML, shape: synth.Tiny("llama")}
	s.shape.Layers = 1
	s.server.Alias, s.server.Log = "tiny", slog.New(slog.NewJSONHandler(&r.log, nil))
	s.server.ClientTimeout = time.Hour // inBubble tests the real one
	s.runner.Device.Threads, s.runner.Open = 1, r.puppet.open
	for _, change := range changes {
		change(&s)
	}
	s.writeFiles(t)

	var err error
	r.runner, err = runner.Open(t.Context(), s.runner)
	require.NoError(t, err)
	var listener net.Listener = s.network
	if s.network != nil {
		r.http.Transport = &http.Transport{DialContext: s.network.dial}
	} else {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
	}
	r.url, r.server = "http://"+listener.Addr().String(), server.New(r.runner, s.server)
	r.client = openai.NewClient(option.WithBaseURL(r.url+"/v1/"), option.WithAPIKey("key"),
		option.WithMaxRetries(0), option.WithHTTPClient(r.http))

	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	var served error
	go func() {
		defer close(r.stopped)
		served = r.server.Serve(ctx, listener)
	}()
	t.Cleanup(func() {
		r.http.CloseIdleConnections()
		r.stop()
		<-r.stopped
		require.NoError(t, errors.Join(served, r.runner.Close()))
	})
	return r
}

func (s *setup) writeFiles(t testing.TB) {
	if s.runner.Model != "" {
		return
	}
	dir := t.TempDir()
	write := func(name string, m *model.Model) string {
		paths, err := synth.WriteGGUF(filepath.Join(dir, name), m, 1)
		require.NoError(t, err)
		return paths[0]
	}
	s.shape.Context = cmp.Or(s.context, 1024)
	target := synth.New(s.shape, synth.Options{Seed: 1, Formats: synth.Uniform(quant.Q8_0)})
	s.runner.Model = write("target.gguf", target)
	if s.draft {
		s.runner.Draft = write("draft.gguf", synth.Perturbed(target, 2, 0.1))
		s.runner.Speculation.Depth, s.runner.Speculation.Fixed = 3, true
	}
	s.runner.TemplateFile = filepath.Join(dir, "template.jinja")
	require.NoError(t, os.WriteFile(s.runner.TemplateFile, []byte(s.template), 0o600))
}

// say has the model's next reply be this text.
func (r *rig) say(text string) { r.dictate(text, tokenizer.Options{}) }

// sayMarks is say, with the names of control tokens read as those tokens.
func (r *rig) sayMarks(text string) { r.dictate(text, tokenizer.Options{Control: true}) }

func (r *rig) dictate(text string, options tokenizer.Options) {
	vocabulary := r.runner.Tokenizer
	r.puppet.lock.Lock()
	defer r.puppet.lock.Unlock()
	r.puppet.script, r.puppet.start = append(vocabulary.Encode(text, options), vocabulary.EOS()), -1
}

// do sends a request with the given headers, as names and values, and returns the response with its body read.
func (r *rig) do(t require.TestingT, method, path, body string, headers ...string) (*http.Response, string) {
	request, err := http.NewRequest(method, r.url+path, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := r.http.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, string(data)
}

const chatPath, completionPath = "/v1/chat/completions", "/v1/completions"

// post sends a request that must succeed, and decodes its response.
func post[T any](t require.TestingT, r *rig, path, body string) (result T) {
	response, text := r.do(t, http.MethodPost, path, body)
	require.Equal(t, http.StatusOK, response.StatusCode, text)
	require.NoError(t, json.Unmarshal([]byte(text), &result))
	return result
}

// awaitMetric waits for a line to appear in /metrics.
func (r *rig) awaitMetric(t *testing.T, line string) {
	t.Helper()
	eventually(t, line, func() bool {
		_, metrics := r.do(t, http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, "\n"+line+"\n")
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "never came about: %s", what)
	}
}

type lockedBuffer struct {
	lock   sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.buffer.String()
}

// puppet is the CPU backend with strings attached: a test can dictate a reply, hold a pass up, or lose the device.
type puppet struct {
	ref.Backend
	ref.Machine

	lock    sync.Mutex
	gate    chan struct{} // if there is one, each pass waits for it to close
	script  []int32
	start   int // the position whose logits give the script's first token
	failure error

	pages     atomic.Int64 // for which there is memory; zero is all
	logitRows atomic.Int64 // that have run
}

func (p *puppet) open(settings device.Settings) (backend ref.Backend, err error) {
	p.Backend, err = device.OpenCPU(settings)
	return struct{ ref.Backend }{p}, err // the wrapper hides the machine's Close
}

func (p *puppet) Load(ctx context.Context, w ref.Workload) (_ ref.Machine, err error) {
	p.Machine, err = p.Backend.Load(ctx, w)
	return p, err
}

// hold stalls the engine until the function that it returns is called, or the test ends.
func (p *puppet) hold(t *testing.T) (release func()) {
	p.lock.Lock()
	defer p.lock.Unlock()
	gate := make(chan struct{})
	p.gate, release = gate, sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return release
}

func (p *puppet) fail(err error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.failure = err
}

func (p *puppet) Grow(program *ref.Program, part ref.Part, count int) error {
	if most := p.pages.Load(); most > 0 && int64(count) > most {
		return ref.ErrNoMemory
	}
	return p.Machine.Grow(program, part, count)
}

func (p *puppet) Run(program *ref.Program, batch *ref.Batch) ([]ref.Values, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	if gate := p.gate; gate != nil {
		p.lock.Unlock()
		<-gate
		p.lock.Lock()
	}
	if p.failure != nil {
		return nil, p.failure
	}
	p.logitRows.Add(int64(batch.Count(ref.Shape{Gathered: true})))
	outputs, err := p.Machine.Run(program, batch)
	if err != nil || p.script == nil {
		return outputs, err
	}
	gathered := 0
	for _, row := range batch.Rows {
		if !row.Logits {
			continue
		}
		if p.start < 0 {
			p.start = int(row.Position)
		}
		next := min(max(int(row.Position)-p.start, 0), len(p.script)-1)
		outputs[0].Row(gathered)[p.script[next]] = 1000
		gathered++
	}
	return outputs, nil
}
