package cli_test

import (
	"bufio"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// served is a server on a free port of loopback.
type served struct {
	t          *testing.T
	url, notes string
	stop       func() (log string)
}

func serve(t *testing.T, args ...string) served {
	t.Helper()
	p := launch(t, append([]string{"serve", "--host", "127.0.0.1", "--port", "0", "-t", "1", "-n", "4"}, args...)...)
	s, stderr := served{t: t}, bufio.NewReader(p.stderr)
	for s.url == "" {
		line, err := stderr.ReadString('\n')
		require.NoError(t, err, s.notes)
		s.url, s.notes = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(line), s.notes+line
	}
	var log strings.Builder
	logged := make(chan struct{})
	go func() {
		_, _ = stderr.WriteTo(&log)
		close(logged)
	}()
	s.stop = func() string {
		p.signals <- syscall.SIGTERM
		require.Zero(t, <-p.status)
		<-logged
		return log.String()
	}
	return s
}

// ask posts a body, or with none makes a GET. The headers are names and values in turn.
func (s served) ask(path, body string, headers ...string) (int, string) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	return response.StatusCode, readAll(s.t, response.Body)
}

func (s served) status(path, body string, headers ...string) int {
	status, _ := s.ask(path, body, headers...)
	return status
}

const chatRoute, greeting = "/v1/chat/completions", `{"messages": [{"role": "user", "content": "hi"}]}`
