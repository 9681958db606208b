package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

const apiKeyVariable = "LOCKSTEP_API_KEY"

func (a *app) serverFlags() []flag {
	c := &a.server
	return []flag{
		{"--host", "HOST", "the address to listen on (default 127.0.0.1)", word(&a.host)},
		{"--port", "N", "(default 8080; 0 picks a free one)",
			parsed(&a.port, func(value string) (int, error) { return parseInteger(value, 0, 65535) })},
		{"-np --parallel", "N", "replies generated at once (default 8)", integer(&a.config.Parallel, 1)},
		{"--max-requests", "N", "requests running or waiting, beyond which the answer is 429 (default 64)",
			integer(&c.MaxRequests, 1)},
		{"--api-key", "KEY", "require this key (repeatable; default $" + apiKeyVariable + ")", a.addKey},
		{"--api-key-file", "FILE", "the same, for each line of a file; keys share no cached prompt or draft", a.readKeys},
		{"--alias -a", "NAME", "the model's name in the API", word(&c.Alias)},
		{"--allow-origin", "ORIGIN", "let pages from this origin call the API (repeatable), or *", a.allowOrigin},
		{"--allow-host", "NAME", "answer to this domain name too (repeatable), or *", words(&c.Hosts)},
		{"--drain", "SECONDS", "how long replies may go on after SIGTERM (default 5)", parsed(&c.Drain, parseSeconds)},
	}
}

// addKey takes a comma as part of the key, unlike llama.cpp: to split a key would let in whoever guessed a piece.
func (a *app) addKey(key string) error {
	if strings.Contains(key, ",") {
		a.note("--api-key with a comma is one key; for several, repeat the flag or use --api-key-file")
	}
	return words(&a.server.APIKeys)(key)
}

func (a *app) readKeys(path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	before := len(a.server.APIKeys)
	for line := range strings.Lines(asTyped(text)) {
		if key := strings.TrimSpace(line); key != "" && !strings.HasPrefix(key, "#") {
			a.server.APIKeys = append(a.server.APIKeys, key)
		}
	}
	if len(a.server.APIKeys) == before {
		return errors.New("the file has no key; give one on each line")
	}
	return nil
}

func (a *app) allowOrigin(value string) error {
	value = strings.TrimSuffix(value, "/")
	if u, err := url.Parse(value); value != "*" && (err != nil || u.Scheme == "" || u.Host == "" || u.Path != "") {
		return errors.New("give a scheme and a host, as in http://localhost:3000")
	}
	a.server.Origins = append(a.server.Origins, value)
	return nil
}

func parseSeconds(value string) (time.Duration, error) {
	seconds, err := parseInteger(value, 0, 24*60*60)
	return time.Duration(seconds) * time.Second, err
}

// serve takes its port before it loads the model, so that a port in use is a quick failure.
func (a *app) serve(ctx context.Context) error {
	config := a.server
	config.Defaults = server.Defaults{
		Sampling: a.sampling, Seeded: a.seeded, MaxTokens: a.maxTokens, Stop: a.stop, System: a.system,
	}
	config.Log = slog.New(slog.NewJSONHandler(a.Stderr, nil))
	config.Hosts = append(config.Hosts, a.host)
	if key := os.Getenv(apiKeyVariable); key != "" && config.APIKeys == nil {
		config.APIKeys = []string{key}
	}
	address := net.JoinHostPort(strings.Trim(a.host, "[]"), strconv.Itoa(a.port))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w; choose another --port or --host", address, cmp.Or(errors.Unwrap(err), err))
	}
	defer listener.Close()
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() && config.APIKeys == nil {
		a.notef("anyone who can reach %s can use the model; --api-key keeps them out", address)
	}
	r, err := runner.Open(ctx, a.config)
	if err != nil {
		return err
	}
	defer r.Close()
	s := server.New(r, config)
	a.notef("serving %s on %s at http://%s", cmp.Or(config.Alias, r.Name), r.Device(), listener.Addr())
	return s.Serve(ctx, listener)
}
