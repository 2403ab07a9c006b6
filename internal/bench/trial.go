package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Site is one directory as the parties to a run see it. All three may be the same path.
type Site struct {
	Dirs   []string // where the timed calls go; workers take these in turn, one for each node
	Setup  string   // where existing files are written; another node's view leaves Dirs cold
	Server string   // where the result is checked
}

// Trial is one run of a pattern, on files of its own.
type Trial struct {
	Pattern Pattern
	Site    Site
	name    string
}

// NewTrial creates the files that the pattern expects to find. The caller must call Remove.
func NewTrial(p Pattern, site Site) (*Trial, error) {
	t := &Trial{Pattern: p, Site: site, name: rand.Text()}
	for file, path := range t.Paths(site.Setup) {
		var err error
		switch {
		case p.Access != Create:
			err = p.writeOld(file, path)
		case len(site.Dirs) > 1: // on GlusterFS, the loser of a race to create a file may get an error
			err = os.WriteFile(path, nil, 0o600)
		}
		if err != nil {
			return nil, errors.Join(err, t.Remove())
		}
	}
	return t, nil
}

// Paths returns the trial's files as they are named in dir.
func (t *Trial) Paths(dir string) []string {
	paths := make([]string, t.Pattern.files())
	for file := range paths {
		paths[file] = filepath.Join(dir, fmt.Sprintf("%s.%d", t.name, file))
	}
	return paths
}

// Run returns the time from the first worker's open to the last one's close, fsync included.
// Each worker is a process of the command worker, which must call ServeWorker.
func (t *Trial) Run(ctx context.Context, worker []string) (time.Duration, error) {
	tasks := make([]task, t.Pattern.workers())
	for i := range tasks {
		tasks[i] = task{Pattern: t.Pattern, Worker: i, Paths: t.Paths(t.Site.Dirs[i%len(t.Site.Dirs)])}
	}
	return runTogether(ctx, worker, tasks)
}

// Verify checks every byte on the server, gaps included. A difference is an ErrWrongData.
func (t *Trial) Verify() error {
	for file, path := range t.Paths(t.Site.Server) {
		if err := t.Pattern.verify(file, path); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the trial's files.
func (t *Trial) Remove() error {
	for _, path := range t.Paths(t.Site.Setup) {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
