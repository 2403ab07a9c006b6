// Package quick is `sievefs bench`: a few patterns, run in about ten seconds directly on a
// directory and through temporary mounts of it.
package quick

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sievefs/internal/bench"
	"sievefs/internal/control"
	"sievefs/internal/options"
)

// Config says what to measure, and how to start this program's other parts.
type Config struct {
	Dir      string    // empty for a simulated store
	Out      io.Writer // gets the results
	Progress io.Writer // a terminal, or io.Discard

	Mount     []string // takes options, BACKING and MOUNTPOINT
	Worker    []string // calls bench.ServeWorker
	SlowStore []string // takes the two directories of ServeSlowStore
}

const (
	rounds = 3
	// roundLength is about how long one run of each way spends on records, checks included.
	roundLength   = 400 * time.Millisecond
	fewestRecords = 8
	direct        = "direct"
)

// workload is a pattern whose Count is the most records that are worth a run.
type workload struct {
	title   string
	pattern bench.Pattern
}

// workloads ends with those where there is little or nothing to gain.
func workloads() []workload {
	const many = 64 << 10
	return []workload{
		{"64 B every 256 B, new file", bench.Pattern{Record: 64, Stride: 256, Count: many}},
		{"The same, existing file", bench.Pattern{Record: 64, Stride: 256, Count: many, Access: bench.Update}},
		{"The same, four processes", bench.Pattern{Record: 64, Stride: 256, Count: many, Access: bench.Update, Workers: 4}},
		{"1,000 B records, shuffled", bench.Pattern{Record: 1000, Stride: 3001, Count: 16 << 10, Order: bench.Shuffled}},
		{"64 B every 256 KiB", bench.Pattern{Record: 64, Stride: 256 << 10, Count: 256}},
		{"1 MiB sequential writes", bench.Pattern{Record: 1 << 20, Stride: 1 << 20, Count: 64}},
	}
}

// way is one route to the store.
type way struct {
	name  string
	site  bench.Site
	meter bench.Meter
}

// session is a run in progress.
type session struct {
	Config
	ways     []way
	cleanups []func() error // to be called last to first
	progress progress
}

// Run prints each pattern's result as it finishes. Whatever happens, and also when ctx ends,
// it unmounts and removes all that it made.
func Run(ctx context.Context, c Config) (err error) {
	s := &session{Config: c, progress: progress{out: c.Progress}}
	defer func() {
		s.progress.erase()
		for _, cleanup := range slices.Backward(s.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()
	if err := s.setUp(); err != nil {
		return err
	}
	mount, err := control.Stats(s.ways[1].site.Dirs[0])
	if err != nil {
		return err
	}
	printHeading(c.Out, c.Dir, mount.Store)
	s.progress.total = len(workloads()) * len(s.ways) * rounds
	for _, w := range workloads() {
		if err := s.measure(ctx, w); err != nil {
			return err
		}
	}
	printFooting(c.Out, c.Dir)
	return nil
}

// setUp makes the directory for the files, and mounts it in each mode.
func (s *session) setUp() error {
	local, err := s.makeTemp("")
	if err != nil {
		return err
	}
	site, err := s.makeStore(local)
	if err != nil {
		return err
	}
	s.ways = []way{{name: direct, site: site}}
	for _, mode := range []options.Mode{options.ModeShared, options.ModeExclusive} {
		args := []string{"--mode", string(mode), site.Setup}
		if s.Dir == "" {
			args = append(args, "--locks", string(options.LocksTrust)) // true: no other node has the store
		}
		d, err := s.start(filepath.Join(local, string(mode)), slices.Concat(s.Mount, args))
		if err != nil {
			return err
		}
		site.Dirs = []string{d.Mountpoint}
		s.ways = append(s.ways, way{string(mode), site, bench.Meter{Daemons: []*bench.Daemon{d}, Sievefs: true}})
	}
	return nil
}

// makeStore returns the site for direct access.
func (s *session) makeStore(local string) (bench.Site, error) {
	if s.Dir != "" {
		dir, err := s.makeTemp(s.Dir)
		return bench.Site{Dirs: []string{dir}, Setup: dir, Server: dir}, err
	}
	disk, store := filepath.Join(local, "disk"), filepath.Join(local, "store")
	if err := os.Mkdir(disk, 0o700); err != nil {
		return bench.Site{}, err
	}
	_, err := s.start(store, slices.Concat(s.SlowStore, []string{disk}))
	return bench.Site{Dirs: []string{store}, Setup: store, Server: disk}, err
}

// makeTemp returns the absolute path of a new directory in parent, or in the system's place for them.
func (s *session) makeTemp(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "sievefs-bench-")
	if err != nil {
		return "", fmt.Errorf("bench needs a directory that it can write in: %w", err)
	}
	s.cleanups = append(s.cleanups, func() error { return os.RemoveAll(dir) })
	return filepath.Abs(dir)
}

func (s *session) start(mountpoint string, command []string) (*bench.Daemon, error) {
	d, err := bench.StartDaemon(mountpoint, command...)
	if err == nil {
		s.cleanups = append(s.cleanups, d.Stop)
	}
	return d, err
}

func (s *session) measure(ctx context.Context, w workload) error {
	s.progress.show(w.title)
	pattern, err := s.fit(ctx, w.pattern)
	if err != nil {
		return err
	}
	var contenders []bench.Contender
	for _, way := range s.ways {
		contenders = append(contenders, bench.Contender{Name: way.name, Rounds: rounds, Run: func() (bench.Sample, error) {
			s.progress.show(w.title + ": " + way.name)
			s.progress.done++
			return s.runOnce(ctx, pattern, way)
		}})
	}
	series, err := bench.Compare(contenders)
	if err != nil {
		return err
	}
	s.progress.erase()
	printResult(s.Out, w.title, pattern, s.ways, series)
	return nil
}

// fit shortens a pattern to suit the speed of the store, by trying ever longer ones.
func (s *session) fit(ctx context.Context, p bench.Pattern) (bench.Pattern, error) {
	most := p.Count
	var fixed time.Duration // what starting processes and opening files costs
	for p.Count = fewestRecords; p.Count < most; p.Count *= 4 {
		start := time.Now()
		for _, way := range s.ways {
			if _, err := s.runOnce(ctx, p, way); err != nil {
				return p, fmt.Errorf("%s: %w", way.name, err)
			}
		}
		if p.Count == fewestRecords {
			fixed = time.Since(start)
		} else if took := time.Since(start) - fixed; took > roundLength/3 {
			p.Count = max(p.Count*int64(roundLength)/int64(took), fewestRecords)
			break
		}
	}
	p.Count = min(p.Count, most)
	return p, nil
}

func (s *session) runOnce(ctx context.Context, p bench.Pattern, w way) (bench.Sample, error) {
	trial, err := bench.NewTrial(p, w.site)
	if err != nil {
		return bench.Sample{}, err
	}
	sample, err := w.meter.Measure(func() (time.Duration, error) { return trial.Run(ctx, s.Worker) })
	if err == nil {
		err = trial.Verify()
	}
	return sample, errors.Join(err, trial.Remove())
}
