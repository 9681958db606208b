// Package server answers OpenAI's chat and completion API over HTTP, and serves a chat page.
//
// A request passes the guard, is parsed, takes a place in the bounded queue, and becomes one engine request for each
// choice. Batching and the shared cache are the engine's; neither can change a reply.
//
// It is one of Lockstep's insides, with no compatibility promise.
package server

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Config is the operator's choices. Start from DefaultConfig.
type Config struct {
	Alias    string // the model's name in the API; empty for its own
	Defaults Defaults

	APIKeys []string // any one is enough; none is needed if there are none
	Origins []string // other origins whose pages may call the API, or "*"
	Hosts   []string // domain names by which the server is reached, or "*"

	MaxRequests   int           // running or waiting
	ClientTimeout time.Duration // for a client to send its request, or to take one write
	Drain         time.Duration // for replies to end once the server is told to stop

	Log *slog.Logger
}

// Defaults fill in what a request leaves out.
type Defaults struct {
	Sampling  sample.Settings
	Seeded    bool // use Sampling.Seed, and not a random seed for each request
	MaxTokens int  // negative for no limit
	Stop      []string
	System    *string // for conversations that have no system message
}

// DefaultConfig returns the settings of a server that is given no flags, except that it logs nothing.
func DefaultConfig() Config {
	return Config{
		Defaults:    Defaults{Sampling: sample.Defaults(), MaxTokens: -1},
		MaxRequests: 64, ClientTimeout: 30 * time.Second, Drain: 5 * time.Second,
		Log: slog.New(slog.DiscardHandler),
	}
}

// Server serves one model.
type Server struct {
	config      Config
	runner      *runner.Runner
	name        string
	fingerprint string
	started     time.Time
	routes      map[string]route
	places      chan struct{} // holds a value for each request that is running or waiting
	metrics     *metrics
}

// route is what a path does. An error that its handler returns becomes the response.
type route struct {
	method string
	public bool // it needs no API key
	handle func(*exchange) error
}

// New returns a server for a model, which stays the caller's to close.
func New(r *runner.Runner, config Config) *Server {
	s := &Server{
		config: config, runner: r, name: cmp.Or(config.Alias, r.Name), fingerprint: r.Fingerprint(), started: time.Now(),
		places: make(chan struct{}, config.MaxRequests),
	}
	s.metrics = newMetrics(s)
	s.routes = map[string]route{
		"/v1/chat/completions": {http.MethodPost, false, s.chatCompletions},
		"/v1/completions":      {http.MethodPost, false, s.completions},
		"/v1/models":           {http.MethodGet, false, s.listModels},
		"/v1/models/" + s.name: {http.MethodGet, false, s.describeModel},
		"/metrics":             {http.MethodGet, false, s.metrics.serve},
		"/health":              {http.MethodGet, true, s.health},
		"/":                    {http.MethodGet, true, pageFile("index.html", "text/html")},
		"/chat.css":            {http.MethodGet, true, pageFile("chat.css", "text/css")},
		"/chat.js":             {http.MethodGet, true, pageFile("chat.js", "text/javascript")},
	}
	return s
}

// Serve answers on a listener until ctx ends. Then it takes no more connections, gives the replies under way
// Config.Drain to finish, and ends the rest with an error that tells their clients to try again.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	requests, cutShort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutShort(errDraining)
	web := &http.Server{
		Handler:           s,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: s.config.ClientTimeout / 3,
		ReadTimeout:       s.config.ClientTimeout,
		WriteTimeout:      2 * s.config.ClientTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(fmt.Errorf("the server stopped: %w", err), web.Close())
	case <-ctx.Done():
	}

	s.config.Log.Info("draining", "requests", len(s.places))
	defer time.AfterFunc(s.config.Drain, func() {
		cutShort(errDraining)
		s.config.Log.Warn("the drain is over; ending the replies that remain")
	}).Stop()
	const farewell = 3 * time.Second // for the pass under way, which may take two, and to send the errors
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.Drain+farewell)
	defer cancel()
	if web.Shutdown(deadline) != nil {
		return web.Close()
	}
	return nil
}

// ServeHTTP answers one request, and logs and counts it.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(w, r, s.config.ClientTimeout)
	err := shielded(func() error { return s.dispatch(x) })
	if err != nil {
		x.fail(err)
	}
	path := r.URL.Path
	if _, known := s.routes[path]; !known {
		path = "other" // a stranger's text belongs in neither a label nor the log
	}
	s.metrics.countRequest(path, x.status)
	x.log(s.config.Log, path, err)
}

func (s *Server) dispatch(x *exchange) error {
	if err := s.checkHost(x.request); err != nil {
		return err
	}
	if err := s.checkOrigin(x); err != nil {
		return err
	}
	route, known := s.routes[x.request.URL.Path]
	switch method := x.request.Method; {
	case !known:
		return refuse(http.StatusNotFound, "not_found",
			"there is no such route; the API is /v1/chat/completions, /v1/completions and /v1/models")
	case method == http.MethodOptions:
		return answerPreflight(x, route.method)
	case method != route.method && (method != http.MethodHead || route.method != http.MethodGet):
		x.Header().Set("Allow", route.method)
		return refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+route.method)
	}
	if !route.public {
		if err := s.checkKey(x); err != nil {
			return err
		}
	}
	return route.handle(x)
}

// shielded turns a panic into an error, so that a fault in one request ends no other.
func shielded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return work()
}

func (s *Server) health(x *exchange) error {
	if err := s.runner.Health(); err != nil {
		return unavailable(err)
	}
	return x.sendJSON(http.StatusOK, map[string]string{"status": "ok"})
}

func (s *Server) modelObject() map[string]any {
	return map[string]any{
		"id": s.name, "object": "model", "created": s.started.Unix(), "owned_by": "lockstep",
		"max_model_len": s.runner.Context(),
	}
}

func (s *Server) describeModel(x *exchange) error { return x.sendJSON(http.StatusOK, s.modelObject()) }

func (s *Server) listModels(x *exchange) error {
	return x.sendJSON(http.StatusOK, map[string]any{"object": "list", "data": []any{s.modelObject()}})
}

//go:embed page
var page embed.FS

// pageFile serves a part of the chat page, under a policy that lets it load and call nothing but this server.
func pageFile(name, mediaType string) func(*exchange) error {
	return func(x *exchange) error {
		content, err := page.ReadFile("page/" + name)
		if err != nil {
			return err
		}
		x.Header().Set("Content-Security-Policy",
			"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		return x.send(http.StatusOK, mediaType+"; charset=utf-8", content)
	}
}
