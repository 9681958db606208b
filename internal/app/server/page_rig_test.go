package server_test

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// chatPage is the page of a rig, behind a proxy that can answer chat requests in the rig's place.
type chatPage struct {
	*tab
	rig      *rig
	standIn  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int32
	lastBody atomic.Pointer[[]byte]
}

func (b *browser) openChat(t *testing.T, host string, changes ...func(*setup)) *chatPage {
	p := &chatPage{rig: newRig(t, changes...)}
	behind, err := url.Parse(p.rig.url)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	proxy.Transport = p.rig.http.Transport
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var handler http.Handler = proxy
		if r.URL.Path == chatPath {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			p.lastBody.Store(&body)
			if standIn := p.standIn.Load(); standIn != nil {
				handler = standIn
			}
			p.requests.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(front.CloseClientConnections)
	b.t.Cleanup(front.Close) // no later case may get this port, and with it this one's storage
	p.tab = b.open(t, strings.Replace(front.URL, "127.0.0.1", host, 1)+"/")
	return p
}

// answerWith has a handler answer chat requests, or the rig again if it is nil.
func (p *chatPage) answerWith(handler http.HandlerFunc) {
	p.standIn.Store(nil)
	if handler != nil {
		p.standIn.Store(&handler)
	}
}

// feed answers with a stream that carries whatever is sent to the channel, until that is closed.
func (p *chatPage) feed() chan<- string {
	parts := make(chan string, 16)
	p.answerWith(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			select {
			case part, more := <-parts:
				if !more {
					return
				}
				_, _ = io.WriteString(w, part)
				_ = http.NewResponseController(w).Flush()
			case <-r.Context().Done():
				return
			}
		}
	})
	return parts
}

const streamEnd = "data: [DONE]\n\n"

// token is the event of a token's text, in a field of the delta.
func (p *chatPage) token(field, text, source string) string {
	return "data: " + toJSON(p.t, params{"choices": []params{{"delta": params{field: text}, "source": source}}}) + "\n\n"
}

func (p *chatPage) text(text string) string { return p.token("content", text, "target") }

// sent returns the contents of the last request's messages.
func (p *chatPage) sent() (contents []string) {
	var request struct{ Messages []struct{ Content string } }
	require.NoError(p.t, json.Unmarshal(*p.lastBody.Load(), &request))
	for _, message := range request.Messages {
		contents = append(contents, message.Content)
	}
	return contents
}

// exchange sends a message, and has the model give a reply.
func (p *chatPage) exchange(message, reply string) {
	p.rig.say(reply)
	p.submit(message)
	p.awaitEnd()
}

func (p *tab) submit(message string) {
	p.fill("#prompt", message)
	p.enter()
}

func (p *tab) awaitEnd() { p.await(`$("#stop").hidden`) }

func (p *tab) awaitText(text string) {
	p.t.Helper()
	p.await(`$$(".text").at(-1)?.textContent === ` + toJSON(p.t, text))
}

func (p *tab) typed() any   { return p.evaluate(`$("#prompt").value`) }
func (p *tab) focused() any { return p.evaluate(`document.activeElement.id`) }

// says returns all the text that can be seen in the elements that match a selector.
func (p *tab) says(selector string) string { return strings.Join(p.shown(selector), "") }
