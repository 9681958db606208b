package api

import (
	"encoding/json"
	"net/http"
	"time"
)

// Comment is a ping that every reader of server-sent events skips.
const Comment = ": keep-alive\n\n"

// pingInterval is well under the minute after which proxies commonly drop a silent connection.
const pingInterval = 15 * time.Second

// StartEvents begins a stream of server-sent events.
func (x *Exchange) StartEvents() {
	x.Header().Set("Content-Type", "text/event-stream")
	x.Header().Set("Cache-Control", "no-cache")
	x.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	x.WriteHeader(http.StatusOK)
	x.streaming = true
}

// KeepAlive sends a ping whenever the stream has been silent for a while, as it is during a long prompt or call.
func (x *Exchange) KeepAlive(ping string) {
	x.streamLock.Lock()
	defer x.streamLock.Unlock()
	x.pinger = time.AfterFunc(pingInterval, func() {
		x.streamLock.Lock()
		defer x.streamLock.Unlock()
		if x.pinger != nil {
			_ = x.flush(ping) // if the client has gone, the request's context says so
		}
	})
}

func (x *Exchange) stopPings() {
	x.streamLock.Lock()
	defer x.streamLock.Unlock()
	if x.pinger != nil {
		x.pinger.Stop()
		x.pinger = nil
	}
}

// SendEvent sends a value as JSON, in an event that may have a name.
func (x *Exchange) SendEvent(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if name != "" {
		name = "event: " + name + "\n"
	}
	return x.SendFrame(name + "data: " + string(data) + "\n\n")
}

// SendFrame sends an event as it is to be written.
func (x *Exchange) SendFrame(frame string) error {
	x.streamLock.Lock()
	defer x.streamLock.Unlock()
	return x.flush(frame)
}

func (x *Exchange) flush(frame string) error {
	if _, err := x.Write([]byte(frame)); err != nil {
		return err
	}
	if x.control.Flush() != nil {
		return errClientGone
	}
	if x.pinger != nil {
		x.pinger.Reset(pingInterval)
	}
	return nil
}
