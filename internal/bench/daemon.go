package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"sievefs/internal/mounter"
)

// child is a process that the terminal's Ctrl-C does not reach, so that its parent can take things
// down in order. It gets SIGTERM should the parent die first.
type child struct {
	cmd    *exec.Cmd
	stderr strings.Builder
}

func newChild(ctx context.Context, command []string) *child {
	c := &child{cmd: exec.CommandContext(ctx, command[0], command[1:]...)}
	c.cmd.Stderr = &c.stderr
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	return c
}

// explain prefers the last words of a child that has been waited for to the error that it caused.
func (c *child) explain(err error) error {
	if last := c.lastLine(); last != "" {
		return errors.New(last)
	}
	return fmt.Errorf("%s: %w", filepath.Base(c.cmd.Path), err)
}

func (c *child) lastLine() string {
	said := strings.TrimSpace(c.stderr.String())
	return strings.TrimPrefix(said[strings.LastIndexByte(said, '\n')+1:], "sievefs: ")
}

// Daemon is a FUSE filesystem that runs in the foreground of a child process.
type Daemon struct {
	Mountpoint string

	child   *child
	exited  chan struct{}
	exitErr error // set before exited is closed
}

// StartDaemon creates the mountpoint, runs command with it as the last argument, and returns once
// the filesystem answers. The command must unmount on SIGTERM.
func StartDaemon(mountpoint string, command ...string) (*Daemon, error) {
	if err := os.Mkdir(mountpoint, 0o700); err != nil {
		return nil, err
	}
	d := &Daemon{Mountpoint: mountpoint, exited: make(chan struct{})}
	d.child = newChild(context.Background(), append(slices.Clip(command), mountpoint))
	if err := d.child.cmd.Start(); err != nil {
		return nil, errors.Join(err, os.Remove(mountpoint))
	}
	go func() {
		d.exitErr = d.child.cmd.Wait()
		close(d.exited)
	}()
	for !d.mounted() {
		select {
		case <-d.exited:
			return nil, errors.Join(d.child.explain(errors.New("exited without mounting")), os.Remove(mountpoint))
		case <-time.After(time.Millisecond):
		}
	}
	return d, nil
}

func (d *Daemon) mounted() bool {
	mounted, err := mountinfo.Mounted(d.Mountpoint)
	return err == nil && mounted && unix.Statfs(d.Mountpoint, &unix.Statfs_t{}) == nil
}

// CPU returns the user and system time that all threads of the daemon have used.
func (d *Daemon) CPU() (time.Duration, error) {
	const schedulerClock = 2 // the encoding is that of clock_getcpuclockid(3)
	return readClock(^int32(d.child.cmd.Process.Pid)<<3 | schedulerClock)
}

// Stop ends the daemon and removes the mountpoint. An exit status other than zero is an error
// that matches ErrExitStatus.
func (d *Daemon) Stop() error {
	_ = d.child.cmd.Process.Signal(syscall.SIGTERM) // it may have exited
	select {
	case <-d.exited:
	case <-time.After(stopPatience):
		_ = d.child.cmd.Process.Kill()
		<-d.exited
		d.exitErr = fmt.Errorf("killed, %v after SIGTERM", stopPatience)
	}
	err := os.Remove(d.Mountpoint)
	if errors.Is(err, unix.EBUSY) { // the daemon died without unmounting
		err = errors.Join(mounter.Detach(d.Mountpoint), os.Remove(d.Mountpoint))
	}
	if err != nil {
		return err
	}
	if d.exitErr != nil {
		return fmt.Errorf("%w (%w); its last words: %s", ErrExitStatus, d.exitErr, d.child.lastLine())
	}
	return nil
}

// stopPatience is ample, since a daemon is stopped only when its files have been closed.
const stopPatience = 20 * time.Second

// ErrExitStatus reports a daemon that did not exit with status zero.
var ErrExitStatus = errors.New("the daemon failed")
