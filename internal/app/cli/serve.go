package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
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

func (a *app) serverFlags() []flag {
	c := &a.server
	return []flag{
		{"--host", "HOST", "the address to listen on (default 127.0.0.1)", parsed(&a.host, parseHost)},
		{"--port", "N", "(default 8080; 0 picks a free one)",
			parsed(&a.port, func(value string) (int, error) { return parseInteger(value, 0, 65535) })},
		{"-np --parallel", "N", "replies generated at once (default 8)", a.setParallel},
		{"--max-requests", "N", "requests running or waiting, beyond which the answer is 429 (default 64)",
			integer(&c.MaxRequests, 1)},
		{"--api-key", "KEY", "require this key (repeatable; default $" + ownKeyVariable + ")", a.addKey},
		{"--api-key-file", "FILE", "the same, for each line of a file; keys share no cached prompt or draft", a.readKeys},
		{"--alias -a", "NAME", "the model's name in the API", word(&c.Alias)},
		{"--allow-origin", "ORIGIN", "let pages from this origin call the API (repeatable), or *", a.allowOrigin},
		{"--allow-host", "NAME", "answer to this domain name too (repeatable), or *", words(&c.Hosts)},
		{"--drain", "SECONDS", "how long replies may go on after SIGTERM (default 5)", parsed(&c.Drain, seconds(0, 24*60*60))},
		{"--timeout -to", "SECONDS", "how long a client may take to send its request, or to take one write (default 30)",
			parsed(&c.ClientTimeout, seconds(1, math.MaxInt32))},
		{"--no-webui --no-ui", "", "serve no chat page", toggle(&c.NoPage)},
		{"--webui --ui", "", "", toggleOff(&c.NoPage)},
		{"--cors-origins", "LIST", "", a.allowOrigins},
	}
}

func (a *app) logFlags() []flag {
	return []flag{
		{"-v --verbose --log-verbose", "", "log GET requests too", when(func() { a.logLevel = slog.LevelDebug })},
		{"--log-disable", "", "log nothing", when(func() { a.logLevel = math.MaxInt })},
		{"-lv --verbosity --log-verbosity", "N", "", parsed(&a.logLevel, parseVerbosity)},
		{"--log-file", "FILE", "", word(&a.logFile)},
	}
}

// parseVerbosity reads llama.cpp's scale.
func parseVerbosity(value string) (slog.Level, error) {
	levels := []slog.Level{slog.LevelError, slog.LevelError, slog.LevelWarn, slog.LevelInfo, slog.LevelDebug}
	n, err := parseInteger(value, 0, math.MaxInt32)
	return levels[min(n, len(levels)-1)], err
}

func parseHost(value string) (string, error) {
	if strings.Contains(value, ",") || strings.HasSuffix(value, ".sock") {
		return "", errors.New("the server listens on one TCP address; give one, such as 127.0.0.1")
	}
	return parseWord(value)
}

func (s *settings) setParallel(value string) error {
	if value == "-1" { // llama.cpp's word for the default
		s.config.Parallel = 0
		return nil
	}
	return integer(&s.config.Parallel, 1)(value)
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

// allowOrigins takes llama.cpp's list, in which localhost means no origin but the server's own.
func (a *app) allowOrigins(list string) error {
	for origin := range strings.SplitSeq(list, ",") {
		if origin = strings.TrimSpace(origin); origin == "localhost" {
			continue
		}
		if err := a.allowOrigin(origin); err != nil {
			return err
		}
	}
	return nil
}

func seconds(least, most int) func(string) (time.Duration, error) {
	return func(value string) (time.Duration, error) {
		n, err := parseInteger(value, least, most)
		return time.Duration(n) * time.Second, err
	}
}

// serve takes its port before it loads the model, so that a port in use is a quick failure.
func (a *app) serve(ctx context.Context) error {
	config := a.server
	config.Defaults = server.Defaults{
		Seeded: a.seeded, MaxTokens: a.maxTokens, Stop: a.stop, System: a.system,
		Kwargs: a.kwargs, RawReasoning: a.rawReasoning,
	}
	log := a.Stderr
	if a.logFile != "" {
		file, err := os.OpenFile(a.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return fmt.Errorf("--log-file: %w; name a file that can be written", err)
		}
		defer file.Close()
		log = io.MultiWriter(file, log)
	}
	config.Log = slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: a.logLevel}))
	config.Hosts = append(config.Hosts, a.host)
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
	config.Defaults.Sampling = a.samplingFor(r)
	if err := a.tryKwargs(r); err != nil {
		return err
	}
	s := server.New(r, config)
	a.notef("serving %s on %s at http://%s", cmp.Or(config.Alias, r.Name), r.Device(), listener.Addr())
	return s.Serve(ctx, listener)
}
