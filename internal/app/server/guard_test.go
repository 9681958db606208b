package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPIKey(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.APIKeys = []string{"old", "key"} })
	for _, c := range []struct {
		method, path, authorization string
		status                      int
	}{
		{http.MethodGet, "/v1/models", "Bearer old", http.StatusOK},
		{http.MethodGet, "/v1/models", "bearer key", http.StatusOK},
		{http.MethodGet, "/v1/models", "Bearer keys", http.StatusUnauthorized},
		{http.MethodGet, "/v1/models", "Bearer ", http.StatusUnauthorized},
		{http.MethodGet, "/metrics", "", http.StatusUnauthorized},
		{http.MethodPost, chatPath, "", http.StatusUnauthorized},
		{http.MethodPost, completionPath, "", http.StatusUnauthorized},
		{http.MethodGet, "/health", "", http.StatusOK},
		{http.MethodGet, "/", "", http.StatusOK},
	} {
		response, _ := r.do(t, c.method, c.path, "", "Authorization", c.authorization)
		assert.Equal(t, c.status, response.StatusCode, c)
	}
	assert.NotEmpty(t, r.chat(t, randomReply()).Choices)
}

// Every request here goes to the rig on loopback. Only its headers name other hosts.
func TestHostsAndOrigins(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.server.Hosts, s.server.Origins = []string{"llm.example"}, []string{"https://app.example"}
	})
	for _, c := range []struct{ host, origin, code string }{
		{"localhost:8080", "", ""},
		{"[::1]:8080", "http://[::1]:8080", ""},
		{"upstream", "", ""},
		{"LLM.example:443", "", ""},
		{"llm.example", "https://llm.example", ""},
		{"127.0.0.1:8080", "https://app.example", ""},
		{"127.0.0.1:8080", "https://other.example", "origin_not_allowed"},
		{"127.0.0.1:8080", "http://127.0.0.1:3000", "origin_not_allowed"},
		{"127.0.0.1:8080", "null", "origin_not_allowed"},
		{"rebound.example:8080", "http://rebound.example:8080", "host_not_allowed"},
		{"rebound.example.", "", "host_not_allowed"},
		{"localhost.example", "", "host_not_allowed"},
	} {
		response, body := r.do(t, http.MethodPost, chatPath, chatWith(`"n": 1`), "Host", c.host, "Origin", c.origin)
		if c.code == "" {
			assert.Equal(t, http.StatusOK, response.StatusCode, c)
			continue
		}
		assert.Equal(t, http.StatusForbidden, response.StatusCode, c)
		assert.Equal(t, c.code, decodeFailure(t, body).Error.Code)
		assert.Empty(t, response.Header.Get("Access-Control-Allow-Origin"))
	}
}

func TestPreflightNeedsNoKey(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.Origins, s.server.APIKeys = []string{"*"}, []string{"key"} })
	response, _ := r.do(t, http.MethodOptions, chatPath, "",
		"Origin", "https://app.example", "Access-Control-Request-Headers", "authorization")
	assert.Equal(t, http.StatusNoContent, response.StatusCode)
	assert.Equal(t, "https://app.example", response.Header.Get("Access-Control-Allow-Origin"))
	assert.Equal(t, "authorization", response.Header.Get("Access-Control-Allow-Headers"))
}
