package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Exchange is one request and its response.
type Exchange struct {
	http.ResponseWriter
	*Service
	Request *http.Request
	Key     string // that tells its client from others
	Start   time.Time
	Notes   Notes

	// FailureEvent gives an error the form of a stream's last event. Nil sends the route's Failure, with no name.
	FailureEvent func(*Error) (name string, event any)

	Status  int
	Replies []*turn.Reply // once they have been generated
	ID      string        // of the response, for the log

	route   Route
	control *http.ResponseController
	seed    uint64
	leave   func() // gives up the place that a large body has taken, or is nil

	streamLock sync.Mutex
	streaming  bool
	pinger     *time.Timer
}

// NewExchange begins a request to a route, which is zero if the path has none. It must be finished.
func (s *Service) NewExchange(w http.ResponseWriter, r *http.Request, route Route) *Exchange {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return &Exchange{ResponseWriter: w, Service: s, Request: r, Start: time.Now(), route: route, control: http.NewResponseController(w)}
}

func (x *Exchange) ownName(field string) string { return cmp.Or(x.route.Names[field], field) }

func (x *Exchange) WriteHeader(status int) {
	x.Status = status
	x.ResponseWriter.WriteHeader(status)
}

// Write gives the client a time limit for each write. A whole reply can have none, since it may take long to generate.
func (x *Exchange) Write(data []byte) (int, error) {
	if x.Status == 0 {
		x.Status = http.StatusOK
	}
	_ = x.control.SetWriteDeadline(time.Now().Add(x.Timeout)) // a writer without deadlines has no slow client
	n, err := x.ResponseWriter.Write(data)
	if err != nil {
		return n, errClientGone
	}
	return n, nil
}

// Send writes a whole response.
func (x *Exchange) Send(status int, contentType string, body []byte) error {
	x.Header().Set("Content-Type", contentType)
	x.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.WriteHeader(status)
	_, err := x.Write(body)
	return err
}

// SendJSON writes a whole response that has succeeded.
func (x *Exchange) SendJSON(value any) error { return x.sendJSON(http.StatusOK, value) }

func (x *Exchange) sendJSON(status int, value any) error {
	var body bytes.Buffer
	if err := json.NewEncoder(&body).Encode(value); err != nil {
		return err
	}
	return x.Send(status, "application/json", body.Bytes())
}

// Finish tells the client of any error, if it is there to be told, and writes the request's line in the log.
func (x *Exchange) Finish(logger *slog.Logger, path string, err error) {
	if x.leave != nil {
		x.leave()
	}
	x.stopPings()
	var failure *Error
	if err != nil {
		failure = x.classify(err)
		x.fail(failure)
	}
	x.log(logger, path, failure)
}

func (x *Exchange) fail(e *Error) {
	var body any = map[string]*Error{"error": e}
	if x.route.Failure != nil {
		body = x.route.Failure(e)
	}
	switch {
	case x.streaming && x.FailureEvent != nil:
		_ = x.SendEvent(x.FailureEvent(e))
	case x.streaming:
		_ = x.SendEvent("", body)
	case x.Status == 0:
		_ = x.sendJSON(e.Status, body)
	}
	x.Status = e.Status
}

// log never writes the user's or the model's text. A refusal's message may quote the request, so it is left out.
func (x *Exchange) log(logger *slog.Logger, path string, failure *Error) {
	level := slog.LevelInfo
	facts := []any{"path", path, "status", x.Status, "seconds", time.Since(x.Start).Seconds()}
	if x.Replies != nil {
		u := turn.Total(x.Replies...)
		facts = append(facts, "id", x.ID, "seed", x.seed, "prompt_tokens", u.Prompt, "cached_tokens", u.Cached,
			"completion_tokens", u.Completion, "accepted_tokens", u.Accepted)
	}
	if x.Notes.Lines != nil {
		facts = append(facts, "no_effect", x.Notes.Lines)
	}
	switch {
	case x.Status >= http.StatusInternalServerError:
		level, facts = slog.LevelError, append(facts, "error", failure)
	case failure != nil && x.Status == http.StatusBadRequest:
		facts = append(facts, "error", failure.Code, "field", *cmp.Or(failure.Param, new("body")))
	case failure != nil:
		facts = append(facts, "error", failure.Code)
	case x.Request.Method != http.MethodPost:
		level = slog.LevelDebug // probes and scrapes would drown the rest
	}
	logger.Log(x.Request.Context(), level, "request", facts...)
}
