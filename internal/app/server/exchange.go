package server

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

// exchange is one request and its response.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	control *http.ResponseController
	timeout time.Duration
	start   time.Time

	status    int
	streaming bool
	eventLock sync.Mutex // the choices of a request write to one stream

	facts    []any    // for the log, as keys and values; never the user's or the model's text
	noEffect []string // fields that were accepted and changed nothing, with the reasons
}

func newExchange(w http.ResponseWriter, r *http.Request, timeout time.Duration) *exchange {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return &exchange{
		ResponseWriter: w, request: r, control: http.NewResponseController(w), timeout: timeout, start: time.Now(),
	}
}

func (x *exchange) WriteHeader(status int) {
	x.status = status
	x.ResponseWriter.WriteHeader(status)
}

// Write gives the client a time limit for each write. A whole reply can have none, since it may take long to generate.
func (x *exchange) Write(data []byte) (int, error) {
	if x.status == 0 {
		x.status = http.StatusOK
	}
	_ = x.control.SetWriteDeadline(time.Now().Add(x.timeout)) // a writer without deadlines has no slow client
	n, err := x.ResponseWriter.Write(data)
	if err != nil {
		return n, errClientGone
	}
	return n, nil
}

func (x *exchange) send(status int, contentType string, body []byte) error {
	x.Header().Set("Content-Type", contentType)
	x.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.WriteHeader(status)
	_, err := x.Write(body)
	return err
}

func (x *exchange) sendJSON(status int, value any) error {
	var body bytes.Buffer
	if err := json.NewEncoder(&body).Encode(value); err != nil {
		return err
	}
	return x.send(status, "application/json", body.Bytes())
}

// startEvents begins a stream of server-sent events.
func (x *exchange) startEvents() {
	x.Header().Set("Content-Type", "text/event-stream")
	x.Header().Set("Cache-Control", "no-cache")
	x.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	x.WriteHeader(http.StatusOK)
	x.streaming = true
}

func (x *exchange) sendEvent(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	x.eventLock.Lock()
	defer x.eventLock.Unlock()
	if _, err := x.Write(slices.Concat([]byte("data: "), data, []byte("\n\n"))); err != nil {
		return err
	}
	if x.control.Flush() != nil {
		return errClientGone
	}
	return nil
}

// fail tells the client of an error, if it is there to be told.
func (x *exchange) fail(err error) {
	e := classify(err)
	body := map[string]*apiError{"error": e}
	switch {
	case x.streaming:
		_ = x.sendEvent(body)
	case x.status == 0:
		_ = x.sendJSON(e.status, body)
	}
	x.status = e.status
}

// log writes the request's line. A refusal's message may quote the request, so only its code is logged.
func (x *exchange) log(logger *slog.Logger, path string, err error) {
	level := slog.LevelInfo
	facts := append([]any{"path", path, "status", x.status, "seconds", time.Since(x.start).Seconds()}, x.facts...)
	if x.noEffect != nil {
		facts = append(facts, "no_effect", x.noEffect)
	}
	switch {
	case x.status >= http.StatusInternalServerError:
		level, facts = slog.LevelError, append(facts, "error", err)
	case err != nil:
		facts = append(facts, "error", classify(err).Code)
	case x.request.Method != http.MethodPost:
		level = slog.LevelDebug // probes and scrapes would drown the rest
	}
	logger.Log(x.request.Context(), level, "request", facts...)
}
