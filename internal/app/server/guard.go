package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

// checkHost defeats DNS rebinding, where a page points its own domain at this machine and so becomes its origin.
// That takes a name in the public DNS, so addresses and private names pass, and a public name must be allowed.
func (s *Server) checkHost(r *http.Request) error {
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	dot := strings.LastIndexByte(host, '.')
	_, notAddress := netip.ParseAddr(host)
	private := dot < 0 || slices.Contains([]string{".localhost", ".local", ".internal"}, host[dot:])
	if notAddress == nil || private || allows(s.config.Hosts, host) || allows(s.config.Hosts, r.Host) {
		return nil
	}
	return api.Refuse(http.StatusForbidden, "host_not_allowed",
		fmt.Sprintf("this server does not answer to the name %q; start it with --allow-host NAME", host))
}

// checkOrigin refuses other sites' pages outright. Leaving out the CORS headers would only hide the reply from them.
func (s *Server) checkOrigin(x *api.Exchange) error {
	x.Header().Set("Vary", "Origin")
	origin := x.Request.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	switch {
	case origin == "" || host != "" && strings.EqualFold(host, x.Request.Host):
		return nil
	case allows(s.config.Origins, origin):
		x.Header().Set("Access-Control-Allow-Origin", origin)
		return nil
	}
	return api.Refuse(http.StatusForbidden, "origin_not_allowed",
		fmt.Sprintf("pages from %q may not call this server; start it with --allow-origin ORIGIN", origin))
}

func allows(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return entry == "*" || strings.EqualFold(entry, name) })
}

// answerPreflight lets an origin that has passed checkOrigin send whatever headers its client library adds.
func answerPreflight(x *api.Exchange, method string) error {
	x.Header().Set("Access-Control-Allow-Methods", method)
	x.Header().Set("Access-Control-Allow-Headers", x.Request.Header.Get("Access-Control-Request-Headers"))
	x.Header().Set("Access-Control-Max-Age", "600")
	x.WriteHeader(http.StatusNoContent)
	return nil
}

func bearerKey(r *http.Request) string {
	if scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(key)
	}
	return ""
}

// checkKey also notes the key that tells this client from others, even where a proxy checks the keys, or nobody does.
// It compares hashes, so that its time tells nothing of a key, not even the length.
func (s *Server) checkKey(x *api.Exchange) error {
	bearer, anthropic := bearerKey(x.Request), x.Request.Header.Get("X-Api-Key")
	if len(s.config.APIKeys) == 0 {
		x.Key = cmp.Or(bearer, x.Request.Header.Get("Authorization"), anthropic)
		return nil
	}
	for _, x.Key = range []string{bearer, anthropic} {
		given := sha256.Sum256([]byte(x.Key))
		for _, key := range s.config.APIKeys {
			if wanted := sha256.Sum256([]byte(key)); x.Key != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 {
				return nil
			}
		}
	}
	x.Header().Set("WWW-Authenticate", "Bearer")
	return api.Refuse(http.StatusUnauthorized, "invalid_api_key",
		`the API key is missing or wrong; send it as "Authorization: Bearer KEY" or "x-api-key: KEY"`)
}
