package server

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

// Routes lists all that the server answers, by path.
func (s *Server) Routes() []api.Route {
	return slices.SortedFunc(maps.Values(s.routes), func(a, b api.Route) int { return strings.Compare(a.Path, b.Path) })
}
