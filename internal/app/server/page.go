package server

import (
	"cmp"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

//go:embed page
var page embed.FS

// mediaTypes does not ask the system, whose table on Windows may call a script plain text.
var mediaTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript"}

// pageRoutes serves the chat page, under a policy that lets it load and call nothing but this server.
func pageRoutes() (routes []api.Route) {
	_ = fs.WalkDir(page, "page", func(name string, entry fs.DirEntry, _ error) error { // embedded files are always there
		serve := func(x *api.Exchange) error {
			content, err := page.ReadFile(name)
			if err != nil {
				return err
			}
			x.Header().Set("Content-Security-Policy",
				"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
			return x.Send(http.StatusOK, cmp.Or(mediaTypes[path.Ext(name)], "text/plain")+"; charset=utf-8", content)
		}
		if !entry.IsDir() {
			address := strings.TrimSuffix(strings.TrimPrefix(name, "page"), "index.html")
			routes = append(routes, api.Route{Method: http.MethodGet, Path: address, Public: true, Handle: serve})
		}
		return nil
	})
	return routes
}
