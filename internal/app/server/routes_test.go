package server_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No request here leaves the process. Only its headers name other hosts.
func TestEveryRouteIsGuarded(t *testing.T) {
	r := newRig(t, func(s *setup) { s.server.APIKeys = []string{"key"} })
	huge := strings.Repeat(" ", 5<<20)
	for _, route := range r.server.Routes() {
		if route.Public {
			assert.Equal(t, http.MethodGet, route.Method, route.Path)
			continue
		}
		t.Run(route.Path, func(t *testing.T) {
			send := func(host, origin, key, body string) (status, read int) {
				source, response := strings.NewReader(body), httptest.NewRecorder()
				request := httptest.NewRequest(route.Method, "http://"+host+route.Path, source)
				request.Header.Set("Origin", origin)
				request.Header.Set("X-Api-Key", key)
				request.ContentLength = -1
				r.server.ServeHTTP(response, request)
				if response.Code != http.StatusOK {
					require.Contains(t, response.Body.String(), `"message":`)
				}
				return response.Code, len(body) - source.Len()
			}
			for _, c := range []struct {
				host, origin, key string
				status            int
			}{
				{"localhost", "", "", http.StatusUnauthorized},
				{"localhost", "", "wrong", http.StatusUnauthorized},
				{"localhost", "https://other.example", "key", http.StatusForbidden},
				{"rebound.example", "", "key", http.StatusForbidden},
			} {
				status, read := send(c.host, c.origin, c.key, "{}")
				assert.Equal(t, c.status, status, c)
				assert.Zero(t, read, c)
			}

			status, read := send("localhost", "", "key", huge)
			switch {
			case read > 0:
				assert.Equal(t, http.StatusRequestEntityTooLarge, status)
				assert.Equal(t, 4<<20+1, read)
			case route.Method == http.MethodPost:
				assert.Equal(t, http.StatusBadRequest, status, "a route that reads nothing only refuses")
			default:
				assert.NotContains(t, []int{http.StatusUnauthorized, http.StatusForbidden}, status)
			}
		})
	}
}
