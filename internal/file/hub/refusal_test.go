package hub

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

// answer has the mock give a status and headers, in pairs, to its next so many requests.
func answer(m *hubtest.Mock, times, status int, headers ...string) {
	m.Change(func() {
		m.Requests = nil
		m.Meddle = func(w http.ResponseWriter, _ *http.Request) (answered bool) {
			m.Change(func() { answered = len(m.Requests) <= times })
			if answered {
				for i := 0; i < len(headers); i += 2 {
					w.Header().Set(headers[i], headers[i+1])
				}
				w.WriteHeader(status)
			}
			return answered
		}
	})
}

func TestTheHubsRefusalsAreExplained(t *testing.T) {
	m := newMock(t, map[string]string{"m.gguf": weights})
	_, err := Resolve(t.Context(), "org/other", Options{})
	require.ErrorContains(t, err, "org/other: not found on disk or on the hub")

	for _, c := range []struct {
		status              int
		code, message, want string
	}{
		{403, "GatedRepo", "", "is gated"},
		{401, "GatedRepo", "", "is gated"},
		{404, "RepoNotFound", "", "not found on disk or on the hub"},
		{404, "RevisionNotFound", "", "no such revision"},
		{404, "EntryNotFound", "", "no such file"},
		{429, "EgressLimitReached", "", "allowance"},
		{403, "", "Access to this resource is disabled.", "has disabled the repository"},
		{401, "", "Invalid credentials in Authorization header", "does not accept the token"},
		{403, "", "This token cannot read", "access is denied"},
		{503, "", "", "try again later"},
		{200, "", "", "not a list of files"},
	} {
		answer(m, attempts, c.status, "X-Error-Code", c.code, "X-Error-Message", c.message)
		_, err := impatient(t, nil).resolve(t.Context(), "")
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, c.message)
		require.Equal(t, c.code == "GatedRepo", strings.Contains(err.Error(), "gated") || strings.Contains(err.Error(), "terms"), err)
	}

	m.OnDownload(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	_, err = Resolve(t.Context(), "org/repo", Options{})
	require.ErrorContains(t, err, "the store behind the hub refused")

	t.Setenv("HF_ENDPOINT", "no scheme")
	_, err = Resolve(t.Context(), "org/repo", Options{})
	require.ErrorContains(t, err, "HF_ENDPOINT is")
}

func TestTheHubsWaitIsHonoured(t *testing.T) {
	m := newMock(t, map[string]string{"m.gguf": weights})
	for want, headers := range map[string][]string{
		"2m0s": {"Retry-After", "120"},
		"1m0s": {"Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT", "Date", "Wed, 21 Oct 2015 07:27:00 GMT"},
		"55s":  {"RateLimit", `"api";r=0;t=55`},
		"30s":  {"RateLimit", `"api";r=10;t=55`, "Retry-After", "30"},
	} {
		answer(m, 1, http.StatusTooManyRequests, headers...)
		ctx, interrupt := context.WithCancel(t.Context())
		var said string
		_, err := Resolve(ctx, "org/repo", Options{Notice: func(line string) { said = line; interrupt() }})
		interrupt()
		require.ErrorIs(t, err, context.Canceled)
		require.Contains(t, said, "429 Too Many Requests; waiting "+want)
		require.Len(t, m.Requests, 1)
	}

	answer(m, 1, http.StatusTooManyRequests, "Retry-After", "3600")
	_, err := Resolve(t.Context(), "org/repo", Options{})
	require.ErrorContains(t, err, "asks for a wait of 1h0m0s")
	require.Len(t, m.Requests, 1)

	answer(m, 1, http.StatusServiceUnavailable, "Retry-After", "1")
	start := time.Now()
	cached := resolve(t, "org/repo")
	require.GreaterOrEqual(t, time.Since(start), time.Second)

	answer(m, 1, http.StatusTooManyRequests, "Retry-After", "120")
	require.Equal(t, cached, resolve(t, "org/repo"), "a cached model waits for nothing")
}
