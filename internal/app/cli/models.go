package cli

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/ref"
)

// needModel keeps pull and rm from the default model, which they would have to guess at.
func (a *app) needModel(command string) error {
	if a.config.Model == "" {
		return usagef("%s needs a model's name, as in %s %[1]s ORG/REPO; %[2]s models lists the cache", command, a.Name)
	}
	return nil
}

func (a *app) pull(ctx context.Context) error {
	if err := a.needModel("pull"); err != nil {
		return err
	}
	location, err := runner.Pull(ctx, a.config)
	switch {
	case err != nil:
		return err
	case location.Name == "":
		a.notef("%s is on this machine, so nothing was downloaded", location.Path)
	}
	if a.json {
		return a.printJSON(map[string]string{"name": location.Name, "revision": location.Revision, "path": location.Path})
	}
	return a.print(location.Path + "\n")
}

// cachedModel is a row of the models command.
type cachedModel struct {
	Name     string `json:"name"`
	Revision string `json:"revision"`
	Path     string `json:"path"`
	Size     int64  `json:"size"`
	Loads    bool   `json:"loads"`
	Head     string `json:"head,omitempty"`
	Problem  string `json:"problem,omitempty"`
}

func inspect(e hub.Entry) cachedModel {
	m := cachedModel{Name: e.Name, Revision: e.Revision, Path: e.Path, Size: e.Size, Problem: e.Problem}
	if m.Problem == "" {
		kind, err := runner.Inspect(e.Location)
		if m.Loads, m.Head = err == nil, string(kind); err != nil {
			m.Problem = err.Error()
		}
	}
	return m
}

// verdict is the cause of a problem, without the long path before it and the cure after.
func (m cachedModel) verdict() string {
	switch {
	case m.Head != "":
		return fmt.Sprintf("with -md (%s head)", m.Head)
	case m.Loads:
		return "yes"
	}
	cause, _, _ := strings.Cut(strings.ReplaceAll(m.Problem, m.Path, ""), "; ")
	return "no: " + strings.TrimLeft(cause, `/\: `)
}

func (a *app) models(ctx context.Context) error {
	root, entries, err := hub.List()
	if err != nil {
		return err
	}
	models := make([]cachedModel, len(entries))
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for i, e := range entries {
		group.Go(func() error {
			if ctx.Err() == nil {
				models[i] = inspect(e)
			}
			return ctx.Err()
		})
	}
	switch err := group.Wait(); {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(models)
	case len(models) == 0:
		a.notef("the cache at %s has no models; %s pull ORG/REPO downloads one", root, a.Name)
		return nil
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MODEL\tCOMMIT\tSIZE\tLOADS")
	for _, m := range models {
		fmt.Fprintf(table, "%s\t%.7s\t%s\t%s\n", m.Name, m.Revision, ref.Size(m.Size), m.verdict())
	}
	table.Flush()
	return a.print(harmless(text.String()))
}

func (a *app) rm(context.Context) error {
	if err := a.needModel("rm"); err != nil {
		return err
	}
	r, err := hub.Remove(a.config.Model)
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(map[string]any{"removed": r.Models, "freed": r.Freed, "shared": r.Shared})
	}
	line := fmt.Sprintf("removed %s; freed %s", strings.Join(r.Models, ", "), ref.Size(r.Freed))
	if r.Shared > 0 {
		line += fmt.Sprintf(", and kept %s that other snapshots use", ref.Size(r.Shared))
	}
	return a.print(harmless(line) + "\n")
}
