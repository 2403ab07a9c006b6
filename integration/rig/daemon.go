package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/internal/control"
	"sievefs/internal/stats"
)

// Config says how to start a daemon. Every field is optional.
type Config struct {
	Backing string   // a new directory by default
	Dir     string   // the mountpoint; a new directory by default
	Flags   []string // for `sievefs mount`
	Env     []string // added to the environment
	Binary  string   // Binary() by default
	Wrapper []string // a command that executes the daemon in its own place, such as prlimit

	// Lifetime is how long the daemon may run, five minutes by default. Then it is made to print
	// its goroutines and die, which also frees a test that hangs in a call on the mount.
	Lifetime time.Duration
}

// Daemon is a `sievefs mount` in a process of its own.
type Daemon struct {
	Backing string
	Dir     string // the mountpoint

	tb       testing.TB
	cmd      *exec.Cmd
	log      transcript
	expected []*regexp.Regexp
	exited   chan struct{}
	awaited  bool // the test has seen the exit status, and is the judge of it
}

// Mount mounts backing on a new directory, and returns when the mount answers.
func Mount(tb testing.TB, backing string, flags ...string) *Daemon {
	tb.Helper()
	return Start(tb, Config{Backing: backing, Flags: flags})
}

// Start starts a daemon, and returns when its mount answers.
func Start(tb testing.TB, c Config) *Daemon {
	tb.Helper()
	d := &Daemon{Backing: c.Backing, Dir: c.Dir, tb: tb, exited: make(chan struct{})}
	if d.Backing == "" {
		d.Backing = TempDir(tb)
	}
	if d.Dir == "" {
		d.Dir = TempDir(tb)
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Lifetime, lifetime))
	tb.Cleanup(cancel)
	argv := slices.Concat(c.Wrapper, []string{cmp.Or(c.Binary, Binary()), "mount"}, c.Flags, []string{d.Backing, d.Dir})
	d.cmd = exec.CommandContext(ctx, argv[0], argv[1:]...)
	// By default the race detector sleeps for a second at exit.
	d.cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0"}, c.Env)
	d.cmd.Stdout, d.cmd.Stderr = &d.log, &d.log
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d.cmd.Cancel = func() error { return d.cmd.Process.Signal(syscall.SIGQUIT) }
	d.cmd.WaitDelay = Patience

	started := make(chan error)
	go d.run(started)
	require.NoError(tb, <-started)
	tb.Cleanup(d.finish)
	Await(tb, "the mount answers", func() bool {
		require.False(tb, d.hasExited(), "the daemon exited instead of mounting")
		_, err := ReadStats(d.Dir)
		return err == nil
	})
	return d
}

// run keeps its thread until the daemon exits, because Pdeathsig follows the parent thread.
func (d *Daemon) run(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(d.exited)
	err := d.cmd.Start()
	started <- err
	if err == nil {
		_ = d.cmd.Wait() // ProcessState has the outcome
	}
}

func (d *Daemon) hasExited() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

// Path returns the path of a file on the mount.
func (d *Daemon) Path(name string) string { return filepath.Join(d.Dir, name) }

// BackingPath returns the path of a file in the backing directory.
func (d *Daemon) BackingPath(name string) string { return filepath.Join(d.Backing, name) }

// Pid returns the daemon's process ID.
func (d *Daemon) Pid() int { return d.cmd.Process.Pid }

// Log returns all that the daemon has printed so far.
func (d *Daemon) Log() string { return d.log.String() }

// AllowLog lets the daemon log warnings and errors that match a regular expression.
func (d *Daemon) AllowLog(pattern string) {
	d.expected = append(d.expected, regexp.MustCompile(pattern))
}

// Stats returns what `sievefs stats --json` would print.
func (d *Daemon) Stats() stats.Snapshot {
	d.tb.Helper()
	snapshot, err := ReadStats(d.Dir)
	require.NoError(d.tb, err)
	return snapshot
}

// ReadStats asks the mount at dir for its statistics. It does so from this process, since
// starting `sievefs stats` would flush the files that the test has open.
func ReadStats(dir string) (stats.Snapshot, error) {
	var snapshot stats.Snapshot
	answer := make([]byte, control.MaxAnswer)
	n, err := unix.Getxattr(dir, control.StatsAttr, answer)
	if err == nil {
		err = json.Unmarshal(answer[:n], &snapshot)
	}
	return snapshot, err
}

// Signal sends a signal to the daemon.
func (d *Daemon) Signal(sig syscall.Signal) {
	d.tb.Helper()
	require.NoError(d.tb, d.cmd.Process.Signal(sig))
}

// Wait waits for the daemon to exit and returns its status, or -1 if a signal killed it.
// The caller judges the status.
func (d *Daemon) Wait() int {
	d.tb.Helper()
	d.awaited = true
	if !eventually(d.hasExited) {
		_ = d.cmd.Cancel() // for the goroutines in the log; it fails only if the daemon has just exited
		eventually(d.hasExited)
		require.FailNow(d.tb, "the daemon did not exit")
	}
	return d.cmd.ProcessState.ExitCode()
}

// Kill kills the daemon and waits for it. The dead mount stays until the test ends.
func (d *Daemon) Kill() {
	d.tb.Helper()
	d.Signal(syscall.SIGKILL)
	d.Wait()
}

// Stop checks that the daemon has no file open, sends it SIGTERM, and requires a clean exit.
// To stop one with files open, or one that has lost data, use Signal and Wait.
func (d *Daemon) Stop() {
	d.tb.Helper()
	// The kernel releases files in the background. A test that failed may have left some open.
	if !d.tb.Failed() && !eventually(func() bool { return len(d.openFiles()) == 0 }) {
		assert.Fail(d.tb, "the daemon leaked descriptors, or the test left files open", "%q", d.openFiles())
	}
	_ = d.cmd.Process.Signal(syscall.SIGTERM) // if it has exited already, its status tells why
	require.Zero(d.tb, d.Wait(), "the daemon's exit status")
}

func (d *Daemon) finish() {
	defer func() {
		_ = d.cmd.Process.Kill()                 // normally it has exited,
		_ = unix.Unmount(d.Dir, unix.MNT_DETACH) // and has unmounted
		assert.Empty(d.tb, strayLines(d.Log(), d.expected), "the daemon logged unexpected lines")
		if d.tb.Failed() {
			d.tb.Logf("%s printed:\n%s", d.cmd, d.Log())
		}
	}()
	if !d.awaited {
		d.Stop()
	}
}
