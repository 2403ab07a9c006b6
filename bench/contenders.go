package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sievefs/internal/bench"
)

// The contenders, as --with spells them.
const (
	direct    = "direct"
	shared    = "shared"
	exclusive = "exclusive"
	bindfs    = "bindfs"
	mergerfs  = "mergerfs"
	writeback = "mergerfs-writeback"
	rclone    = "rclone"
	romio     = "romio"
)

func allContenders() []string {
	return []string{direct, shared, exclusive, bindfs, mergerfs, writeback, rclone, romio}
}

func isSievefs(contender string) bool { return contender == shared || contender == exclusive }

const (
	// contextRounds is enough for a peer that no target depends on.
	contextRounds = 3
	// runTimeout ends a run whose program is stuck.
	runTimeout = 2 * time.Minute
)

// job is a workload.
type job interface {
	// run does the job once, checks the result on the server, and removes its files.
	run(ctx context.Context, s *stage) (bench.Sample, error)
}

// stage is where one contender does one row's job.
type stage struct {
	bench.Site
	bench.Meter
	config    config
	row       row
	contender string
	scratch   string // a local directory
	wrongData string // how a peer's result differed from what the program wrote
}

// measurement is the outcome of one row.
type measurement struct {
	Row       string
	Series    map[string]bench.Series
	WrongData map[string]string // by peer; wrong data from sievefs is an Error
	Error     string
}

// measureRows runs inside a testbed, and prints a measurement for each row that belongs there.
func measureRows(c config) error {
	out := json.NewEncoder(os.Stdout)
	for _, r := range c.selectRows() {
		if r.serverDelay != c.testbed {
			continue
		}
		m, err := measureRow(c, r)
		if err != nil {
			m.Error = err.Error()
		}
		if err := out.Encode(m); err != nil {
			return err
		}
	}
	return nil
}

// measureRow gives each contender a fresh mount, so that no row depends on those before it.
func measureRow(c config, r row) (m measurement, err error) {
	m = measurement{Row: r.name, WrongData: map[string]string{}}
	var stages []*stage
	defer func() {
		for _, s := range stages {
			err = errors.Join(err, s.unmount(s.Daemons...))
			if s.wrongData != "" {
				m.WrongData[s.contender] = s.wrongData
			}
		}
	}()
	var contenders []bench.Contender
	for _, name := range r.contenders {
		s := newStage(c, r, name)
		stages = append(stages, s)
		if err := s.mountNodes(); err != nil {
			return m, fmt.Errorf("%s: %w", name, err)
		}
		contenders = append(contenders, bench.Contender{Name: name, Rounds: s.rounds(), Run: s.runJob})
	}
	m.Series, err = bench.Compare(contenders)
	return m, err
}

func newStage(c config, r row, contender string) *stage {
	s := &stage{config: c, row: r, contender: contender, scratch: os.Getenv("SCRATCH")}
	s.Sievefs = isSievefs(contender)
	s.Site = bench.Site{Dirs: []string{os.Getenv("NODE_A")}, Setup: os.Getenv("NODE_B"), Server: os.Getenv("BRICK")}
	if r.twoNodes {
		s.Dirs = append(s.Dirs, s.Setup)
	}
	if r.localDisk {
		disk := filepath.Join(s.scratch, "disk")
		s.Site = bench.Site{Dirs: []string{disk}, Setup: disk, Server: disk}
	}
	return s
}

func (s *stage) rounds() int {
	isYardstick := slices.ContainsFunc(s.row.targets, func(t target) bool { return t.against == s.contender })
	if s.row.table() != "ops" && (s.Sievefs || s.contender == direct || isYardstick) {
		return s.config.rounds
	}
	return min(s.config.rounds, contextRounds)
}

func (s *stage) runJob() (bench.Sample, error) {
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	return s.row.job.run(ctx, s)
}

// mountNodes puts the contender's filesystem, if it has one, over each node's directory.
func (s *stage) mountNodes() error {
	if err := os.MkdirAll(s.Setup, 0o700); err != nil {
		return err
	}
	if s.contender == direct || s.contender == romio {
		return nil
	}
	for node, backing := range s.Dirs {
		d, err := s.mount(backing)
		if err != nil {
			return err
		}
		s.Daemons, s.Dirs[node] = append(s.Daemons, d), d.Mountpoint
	}
	return nil
}

func (s *stage) mount(backing string) (*bench.Daemon, error) {
	return bench.StartDaemon(filepath.Join(s.scratch, rand.Text()), s.pin(s.mountCommand(backing))...)
}

func (s *stage) mountCommand(backing string) []string {
	switch s.contender {
	case bindfs:
		return []string{"bindfs", "-f", backing}
	case mergerfs: // without xattr=nosys each write costs a query, which undoes the writeback cache
		return []string{"mergerfs", "-f", "-o", "minfreespace=1M,xattr=nosys,cache.files=off", backing}
	case writeback:
		return []string{"mergerfs", "-f", "-o", "minfreespace=1M,xattr=nosys,cache.files=partial,cache.writeback=true", backing}
	case rclone:
		return []string{
			"rclone", "mount", "--config=", "--cache-dir", filepath.Join(s.scratch, "rclone"),
			"--vfs-cache-mode=writes", "--vfs-write-back=0s", "--dir-cache-time=0s", backing,
		}
	}
	command := []string{s.config.binary, "mount", "--mode=" + s.contender}
	for _, option := range slices.Concat(s.row.options, s.config.options) {
		command = append(command, "--"+option)
	}
	return append(command, backing)
}

func (s *stage) unmount(daemons ...*bench.Daemon) error {
	var errs error
	for _, d := range daemons {
		// Only for sievefs does the status after SIGTERM mean that something went wrong.
		if err := d.Stop(); s.Sievefs || !errors.Is(err, bench.ErrExitStatus) {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}

// pin confines a command to one processor if the row asks for that.
func (s *stage) pin(command []string) []string {
	if s.row.oneCPU {
		return append([]string{"taskset", "--cpu-list", "0"}, command...)
	}
	return command
}

// time measures a function that runs in this process, or waits for the one that does the work.
func (s *stage) time(work func() error) (bench.Sample, error) {
	return s.Measure(func() (time.Duration, error) {
		start := time.Now()
		err := work()
		return time.Since(start), err
	})
}

// file is one name in a stage's directory, as each party sees it.
type file struct{ timed, setup, server string }

func (s *stage) newFile() file { return s.file(rand.Text()) }

func (s *stage) file(name string) file {
	return file{filepath.Join(s.Dirs[0], name), filepath.Join(s.Setup, name), filepath.Join(s.Server, name)}
}
