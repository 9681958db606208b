package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
)

// attempt sends a completion request, and returns its status and its choices. It is safe in any goroutine.
func (r *rig) attempt(body string) (status int, choices string, err error) {
	response, err := r.http.Post(r.url+completionPath, "application/json", strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, "", err
	}
	var reply struct{ Choices json.RawMessage }
	err = json.Unmarshal(data, &reply)
	return response.StatusCode, string(reply.Choices), err
}

// abandon asks for an endless stream, and hangs up after some bytes of it.
func (r *rig) abandon(prompt string, bytes int64) error {
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	body := fmt.Sprintf(`{"prompt": %q, "stream": true, "ignore_eos": true}`, prompt)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+completionPath, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := r.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, bytes))
	return err
}

func alone(s *setup) { s.runner.Parallel, s.runner.Speculation.Kinds = 1, []draft.Kind{draft.None} }

// prefixed returns a prompt that shares pages with others.
func prefixed(shared, own int) string { return strings.Repeat("0123456789", shared) + fmt.Sprint(own) }

func TestLoadNeverChangesAReply(t *testing.T) {
	cramped := func(s *setup) { s.runner.Parallel, s.runner.Context, s.runner.Batch = 3, 192, 24 }
	quiet, busy := newRig(t, cramped, alone), []*rig{newRig(t, cramped), newRig(t, cramped, withDraft)}
	rapid.Check(t, func(t *rapid.T) {
		r := busy[rapid.IntRange(0, 1).Draw(t, "server")]
		var clients []func()
		for range rapid.IntRange(1, 4).Draw(t, "clients") {
			prompt := prefixed(rapid.IntRange(0, 14).Draw(t, "shared"), rapid.IntRange(0, 3).Draw(t, "own"))
			if rapid.IntRange(0, 3).Draw(t, "patience") == 0 {
				bytes := rapid.Int64Range(0, 1000).Draw(t, "bytes")
				clients = append(clients, func() { assert.NoError(t, r.abandon(prompt, bytes)) })
				continue
			}
			body := toJSON(t, map[string]any{
				"prompt": prompt, "logprobs": 1, "seed": rapid.Uint32().Draw(t, "seed"),
				"n": rapid.IntRange(1, 2).Draw(t, "n"), "max_tokens": rapid.IntRange(1, 10).Draw(t, "tokens"),
				"temperature": rapid.SampledFrom([]float64{0, 0.8}).Draw(t, "temperature"),
				"speculative": map[string]int{"n_max": rapid.IntRange(0, 4).Draw(t, "depth")},
			})
			status, want, err := quiet.attempt(body)
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, status)
			clients = append(clients, func() {
				_, got, err := r.attempt(body)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			})
		}
		var running sync.WaitGroup
		for _, client := range clients {
			running.Go(client)
		}
		running.Wait()
	})
}

// hogs are requests that could hold up or bring down the others, with the status of each.
var hogs = []struct {
	body   string
	status int
}{
	{fmt.Sprintf(`{"prompt": %q, "seed": 1, "max_tokens": 2, "logprobs": 1}`, "long"+prefixed(50, 0)), http.StatusOK},
	{`{"prompt": "many", "seed": 1, "max_tokens": 2, "logprobs": 1, "n": 64}`, http.StatusOK},
	{fmt.Sprintf(`{"prompt": %q, "seed": 1, "max_tokens": 1, "echo": true, "logprobs": 20, "n": 3}`, prefixed(8, 0)), http.StatusOK},
	{`{"prompt": "heavy", "seed": 1, "max_tokens": 12, "top_k": 0, "top_p": 1, "min_p": 0, "logprobs": 1,
		"json_schema": {"type": "string", "pattern": "^(.*[a-m].{0,20}){40}$"}}`, http.StatusOK},
	{strings.Repeat(" ", 100<<10) + `{"prompt": "large", "seed": 1, "max_tokens": 2, "logprobs": 1}`, http.StatusOK},
	{fmt.Sprintf(`{"prompt": %q, "max_tokens": 1}`, prefixed(100, 0)), http.StatusInsufficientStorage},
}

// TestSoak sends 2,000 requests from 32 clients to a server that has room for 24, and memory for less than a context.
func TestSoak(t *testing.T) {
	const clients, requests, kinds, hogEvery = 32, 2000, 16, 30
	good := func(i int) string {
		return fmt.Sprintf(`{"prompt": %q, "seed": %d, "max_tokens": 4, "logprobs": 1}`, prefixed(i%kinds, i%kinds), i%kinds)
	}
	r := newRig(t, func(s *setup) { s.server.MaxRequests, s.server.Log = 24, slog.New(slog.DiscardHandler) })
	r.puppet.pages.Store(15)
	want := map[string]string{}
	for i := range kinds {
		want[good(i)] = string(post[struct{ Choices json.RawMessage }](t, r, completionPath, good(i)).Choices)
	}
	for _, hog := range hogs {
		status, choices, err := r.attempt(hog.body)
		require.NoError(t, err)
		require.Equal(t, hog.status, status)
		want[hog.body] = choices
	}
	idleGoroutines := runtime.NumGoroutine()

	var answered, turnedAway atomic.Int64
	send := func(i int) {
		switch i % 10 {
		case 0:
			assert.NoError(t, r.abandon(prefixed(i%7, i), int64(i%400)))
		case 1:
			status, _, err := r.attempt(good(i)[:i%40])
			assert.NoError(t, err)
			assert.Equal(t, http.StatusBadRequest, status)
		default:
			body, wantStatus := good(i), http.StatusOK
			if hog := hogs[i/hogEvery%len(hogs)]; i%hogEvery == 2 {
				body, wantStatus = hog.body, hog.status
			}
			status, got, err := r.attempt(body)
			assert.NoError(t, err)
			if status == http.StatusTooManyRequests {
				turnedAway.Add(1)
				time.Sleep(20 * time.Millisecond)
			} else if assert.Equal(t, wantStatus, status) && assert.Equal(t, want[body], got) {
				answered.Add(1)
			}
		}
	}
	// half sends half of the requests, waits for the server to come to rest, and returns the live heap.
	half := func() int64 {
		var next atomic.Int64
		var running sync.WaitGroup
		for range clients {
			running.Go(func() {
				for i := next.Add(1); i <= requests/2; i = next.Add(1) {
					send(int(i))
				}
			})
		}
		running.Wait()
		r.awaitMetric(t, "lockstep_requests_in_flight 0")
		r.awaitMetric(t, "lockstep_cache_pages_in_use 0")
		eventually(t, "no goroutine left over", func() bool {
			r.http.CloseIdleConnections()
			return runtime.NumGoroutine() <= idleGoroutines
		})
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the first only retires the pools
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc)
	}
	first, second := half(), half()
	t.Logf("%d answered, %d got a 429; live heap %d KiB, then %d KiB", answered.Load(), turnedAway.Load(), first>>10, second>>10)
	assert.EqualValues(t, requests*8/10, answered.Load()+turnedAway.Load())
	assert.Positive(t, answered.Load())
	assert.Less(t, second-first, int64(512<<10), "the heap grows")
}
