package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/server"
)

// openStream returns once the server has taken a streamed request, which it does without the engine's help.
func (r *rig) openStream(ctx context.Context, t *testing.T, tokens int) io.Reader {
	body := fmt.Sprintf(`{"messages": [{"role": "user", "content": "hi"}], "max_tokens": %d, "ignore_eos": true, "stream": true}`, tokens)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+chatPath, strings.NewReader(body))
	require.NoError(t, err)
	response, err := r.http.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { response.Body.Close() })
	require.Equal(t, http.StatusOK, response.StatusCode)
	return response.Body
}

func readAll(t *testing.T, source io.Reader) string {
	data, err := io.ReadAll(source)
	require.NoError(t, err)
	return string(data)
}

// sendRaw writes the start of a request on a new connection to a rig in a bubble.
func (r *rig) sendRaw(t *testing.T, text string) net.Conn {
	conn, err := r.http.Transport.(*http.Transport).DialContext(t.Context(), "", "")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"+text)
	require.NoError(t, err)
	return conn
}

func TestAFullQueueAnswers429(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.MaxRequests, s.runner.Parallel = 2, 1 })
	release := r.puppet.hold(t)
	streams := []io.Reader{r.openStream(t.Context(), t, 5), r.openStream(t.Context(), t, 5)}

	response, body := r.do(t, http.MethodPost, chatPath, chatWith(`"n": 1`))
	assert.Equal(t, http.StatusTooManyRequests, response.StatusCode)
	assert.Equal(t, "1", response.Header.Get("Retry-After"))
	assert.Equal(t, "rate_limit_error", decodeFailure(t, body).Error.Type)
	response, _ = r.do(t, http.MethodGet, "/health", "")
	assert.Equal(t, http.StatusOK, response.StatusCode, "a busy server is healthy")

	release()
	for _, stream := range streams {
		assert.Contains(t, readAll(t, stream), "[DONE]")
	}
	post[any](t, r, chatPath, chatWith(`"n": 1`))
	r.awaitMetric(t, `lockstep_requests_total{path="/v1/chat/completions",status="429"} 1`)
	r.awaitMetric(t, `lockstep_first_token_seconds_count 3`)
}

func TestADisconnectCancelsTheReply(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		release := r.puppet.hold(t)
		ctx, disconnect := context.WithCancel(t.Context())
		r.openStream(ctx, t, -1)
		disconnect()
		synctest.Wait()
		release()
		r.awaitMetric(t, `lockstep_requests_total{path="/v1/chat/completions",status="499"} 1`)
		r.awaitMetric(t, "lockstep_replies_running 0")
		r.awaitMetric(t, "lockstep_cache_pages_in_use 0")
	})
}

func TestTheDrainLetsRepliesFinish(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.Drain = time.Hour })
	release := r.puppet.hold(t)
	stream := r.openStream(t.Context(), t, 5)
	r.stop()
	eventually(t, "the drain", func() bool { return strings.Contains(r.log.String(), "draining") })
	release()
	assert.Contains(t, readAll(t, stream), "[DONE]")
	<-r.stopped
}

func TestTheDrainEndsLongRepliesWithAnError(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		release := r.puppet.hold(t)
		stream := r.openStream(t.Context(), t, -1)
		r.stop()
		const longPass = 2 * time.Second // which begins just as the drain ends
		time.Sleep(server.DefaultConfig().Drain + longPass)
		release()
		body := readAll(t, stream)
		assert.Contains(t, body, `"code":"shutting_down"`)
		assert.NotContains(t, body, "[DONE]")
	})
}

func TestALostDeviceFailsHealth(t *testing.T) {
	r := newRig(t)
	r.puppet.fail(errors.New("the device is lost"))
	for _, c := range [][2]string{{http.MethodPost, chatPath}, {http.MethodGet, "/health"}, {http.MethodPost, chatPath}} {
		response, body := r.do(t, c[0], c[1], chatWith(`"n": 1`))
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		assert.Contains(t, decodeFailure(t, body).Error.Message, "the device is lost")
	}
}

func TestSlowSendersAreDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		start := time.Now()
		inHeaders, inBody := r.sendRaw(t, ""), r.sendRaw(t, "Content-Length: 100\r\n\r\n{")
		assert.Empty(t, readAll(t, inHeaders))
		assert.Equal(t, 10*time.Second, time.Since(start))
		assert.Contains(t, readAll(t, inBody), "408 Request Timeout")
		assert.Equal(t, 30*time.Second, time.Since(start))
	})
}

func TestAReplyMayOutlastTheClientTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		release := r.puppet.hold(t)
		stream := r.openStream(t.Context(), t, 5)
		time.AfterFunc(time.Hour, release)
		assert.Contains(t, readAll(t, stream), "[DONE]")

		time.AfterFunc(time.Hour, r.puppet.hold(t))
		post[any](t, r, chatPath, chatWith(`"stream": false`))
	})
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const body = `{"prompt": "a", "max_tokens": 50, "ignore_eos": true, "stream": true}`
		r.sendRaw(t, fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body))
		time.Sleep(29 * time.Second)
		assert.Empty(t, r.log.String())
		time.Sleep(2 * time.Second)
		assert.Contains(t, r.log.String(), "client_gone")
		assert.Zero(t, r.runner.Gauges().PagesInUse)
	})
}
