// Package server answers HTTP requests in several dialects, and serves a chat page.
//
// Every request passes the same guard, and then goes to a route of one of the folders below this one. Batching and
// the shared cache are the engine's; neither can change a reply.
//
// It is one of Lockstep's insides, with no compatibility promise.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server/anthropic"
	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/server/llamacpp"
	"github.com/lockstep/lockstep/internal/app/server/openai"
	"github.com/lockstep/lockstep/internal/app/server/responses"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Config is the operator's choices. Start from DefaultConfig.
type Config struct {
	Alias    string // the model's name in the API; empty for its own
	Defaults Defaults
	NoPage   bool

	APIKeys []string // any one is enough; none is needed if there are none
	Origins []string // other origins whose pages may call the API, or "*"
	Hosts   []string // domain names by which the server is reached, or "*"

	MaxRequests   int           // running or waiting
	ClientTimeout time.Duration // for a client to send its request, or to take one write
	Drain         time.Duration // for replies to end once the server is told to stop

	Log *slog.Logger
}

// Defaults fill in what a request leaves out.
type Defaults = api.Defaults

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
	config  Config
	service *api.Service
	routes  map[string]api.Route
	metrics *metrics
}

// New returns a server for a model, which stays the caller's to close.
func New(r *runner.Runner, config Config) *Server {
	service := &api.Service{
		Model: turn.NewModel(r), Name: cmp.Or(config.Alias, r.Name), Started: time.Now(), Defaults: config.Defaults,
		Timeout: config.ClientTimeout, Places: make(chan struct{}, config.MaxRequests), Benches: make(chan struct{}, api.Benches),
	}
	s := &Server{config: config, service: service, routes: map[string]api.Route{}, metrics: newMetrics(r, service)}
	routes := slices.Concat(
		openai.Routes(service.Name),
		responses.Routes(),
		anthropic.Routes(),
		llamacpp.Routes(),
		[]api.Route{
			{Method: http.MethodGet, Path: "/metrics", Handle: s.metrics.serve},
			{Method: http.MethodGet, Path: "/health", Public: true, Handle: health},
			{Method: http.MethodGet, Path: "/v1/health", Public: true, Handle: health},
		},
	)
	if !config.NoPage {
		routes = append(routes, pageRoutes()...)
	}
	for _, route := range routes {
		s.routes[route.Path] = route
	}
	return s
}

const maxHeaderBytes = 64 << 10

// Serve answers on a listener until ctx ends. Then it takes no more connections, gives the replies under way
// Config.Drain to finish, and ends the rest with an error that tells their clients to try again.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	requests, cutShort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutShort(api.ErrDraining)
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

	s.config.Log.Info("draining", "requests", len(s.service.Places))
	defer time.AfterFunc(s.config.Drain, func() {
		cutShort(api.ErrDraining)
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
	route := s.routes[r.URL.Path]
	x := s.service.NewExchange(w, r, route)
	path := cmp.Or(route.Path, "other") // a stranger's text belongs in neither a label nor the log
	x.Finish(s.config.Log, path, shielded(func() error { return s.dispatch(x, route) }))
	s.metrics.count(path, x)
}

func (s *Server) dispatch(x *api.Exchange, route api.Route) error {
	if err := s.checkHost(x.Request); err != nil {
		return err
	}
	if err := s.checkOrigin(x); err != nil {
		return err
	}
	switch method := x.Request.Method; {
	case route.Handle == nil:
		return api.Refuse(http.StatusNotFound, "not_found",
			"there is no such route; the API has /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages and /v1/models")
	case method == http.MethodOptions:
		return answerPreflight(x, route.Method)
	case method != route.Method && (method != http.MethodHead || route.Method != http.MethodGet):
		x.Header().Set("Allow", route.Method)
		return api.Refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+route.Method)
	}
	if !route.Public {
		if err := s.checkKey(x); err != nil {
			return err
		}
	}
	return route.Handle(x)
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

func health(x *api.Exchange) error {
	if err := x.Model.Health(); err != nil {
		return api.Unavailable(err)
	}
	return x.SendJSON(map[string]string{"status": "ok"})
}
