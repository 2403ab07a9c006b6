// Package daemon moves a command to the background, and tells whoever started it when it is ready.
//
// A Go program cannot fork, so Spawn runs the command again in a session of its own. Until it calls
// Ready the copy shares its parent's standard error, and its standard output is a pipe to the parent.
package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

const copyVariable = "_SIEVEFS_BACKGROUND"

// InBackground reports whether Spawn started this process.
func InBackground() bool { return os.Getenv(copyVariable) != "" }

// Spawn runs this command again in the background, and returns 0 once the copy is ready.
// If the copy gives up it has printed why, and Spawn returns its exit status.
func Spawn() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child := exec.Command(self, os.Args[1:]...)
	child.Env = append(os.Environ(), copyVariable+"=1")
	child.Stdin, child.Stderr = os.Stdin, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := child.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := child.Start(); err != nil {
		return 0, err
	}
	if said, _ := io.ReadAll(pipe); len(said) > 0 {
		return 0, nil
	}
	err = child.Wait()
	if status := child.ProcessState.ExitCode(); status > 0 {
		return status, nil
	}
	return 0, errors.Join(errors.New("the daemon ended before it was ready"), err)
}

// Ready tells systemd, and the parent if there is one. In the background, the process then lets go of
// its directory and its standard streams; a crash is reported in logFile, unless that is nil.
func Ready(logFile *os.File) error {
	if InBackground() {
		if err := leaveParent(logFile); err != nil {
			return err
		}
	}
	return notify(systemd.SdNotifyReady)
}

// Stopping tells systemd that the service has begun to shut down.
func Stopping() error { return notify(systemd.SdNotifyStopping) }

func notify(state string) error {
	if _, err := systemd.SdNotify(false, state); err != nil {
		return fmt.Errorf("notify systemd: %w", err)
	}
	return nil
}

func leaveParent(logFile *os.File) error {
	_, _ = fmt.Println("ready") // the parent may have been interrupted
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return errors.Join(err, os.Stdout.Close())
	}
	defer null.Close()
	if logFile == nil {
		logFile = null
	}
	return errors.Join(
		os.Chdir("/"),
		unix.Dup3(int(null.Fd()), unix.Stdin, 0),
		unix.Dup3(int(logFile.Fd()), unix.Stderr, 0),
		unix.Dup3(int(null.Fd()), unix.Stdout, 0), // last, since the parent returns when its pipe closes
	)
}
