// Package daemon moves a command to the background, and tells whoever started it when it is ready.
//
// A Go program cannot fork, so Spawn runs the command again in a session of its own. The parent relays
// the copy's standard error until the copy sends a zero byte. The copy never holds the caller's own
// output streams, so nobody who waits for their end is kept waiting.
package daemon

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

const (
	copyVariable = "_SIEVEFS_BACKGROUND"
	readyMark    = "\x00"
)

// InBackground reports whether Spawn started this process.
func InBackground() bool { return os.Getenv(copyVariable) != "" }

// Spawn runs this command again in the background, with env added, and returns 0 once the copy is ready.
// If the copy gives up it has said why, and Spawn returns its exit status.
func Spawn(env ...string) (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child := exec.Command(self, os.Args[1:]...)
	child.Env = slices.Concat(os.Environ(), env, []string{copyVariable + "=1"})
	child.Stdin = os.Stdin
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := child.StderrPipe()
	if err != nil {
		return 0, err
	}
	if err := child.Start(); err != nil {
		return 0, err
	}
	said, _ := bufio.NewReader(pipe).ReadString(readyMark[0]) // an error leaves out the mark
	said, ready := strings.CutSuffix(said, readyMark)
	fmt.Fprint(os.Stderr, said)
	if ready {
		return 0, nil
	}
	err = child.Wait()
	if status := child.ProcessState.ExitCode(); status > 0 {
		return status, nil
	}
	return 0, errors.Join(errors.New("the daemon ended before it was ready"), err)
}

// Settle has a process in the background let go of its caller's directory and input.
func Settle() error {
	if !InBackground() {
		return nil
	}
	return errors.Join(os.Chdir("/"), redirect(unix.Stdin, nil))
}

// Ready tells systemd, and the parent if there is one. In the background, standard error then
// goes to logFile, which may be nil.
func Ready(logFile *os.File) error {
	var err error
	if InBackground() {
		fmt.Fprint(os.Stderr, readyMark)
		err = redirect(unix.Stderr, logFile)
	}
	return errors.Join(err, notify(systemd.SdNotifyReady))
}

// Stopping tells systemd that the service has begun to shut down.
func Stopping() error { return notify(systemd.SdNotifyStopping) }

func notify(state string) error {
	if _, err := systemd.SdNotify(false, state); err != nil {
		return fmt.Errorf("notify systemd: %w", err)
	}
	return nil
}

// redirect makes a standard stream refer to file, or to /dev/null if that is nil.
func redirect(stream int, file *os.File) (err error) {
	if file == nil {
		if file, err = os.OpenFile(os.DevNull, os.O_RDWR, 0); err != nil {
			return err
		}
		defer file.Close()
	}
	return unix.Dup3(int(file.Fd()), stream, 0)
}
