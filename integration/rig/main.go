// Package rig runs the real sievefs binary for tests.
//
//	func TestMain(m *testing.M) { rig.Main(m) }
//
//	func TestRecordsReachTheStore(t *testing.T) {
//		rig.EachMode(t, func(t *testing.T, mode string) {
//			m := rig.Mount(t, rig.TempDir(t), "--mode", mode)
//			records := rig.Records{Size: 64, Stride: 256, Count: 1000}
//			require.NoError(t, records.WriteFile(m.Path("f")))
//			rig.RequireFile(t, m.BackingPath("f"), records.Apply(nil))
//		})
//	}
//
// When a test ends, each of its daemons is stopped. The test fails if one leaked a descriptor,
// logged a warning that the test did not expect, or exited with an error.
//
// Starting any process flushes every file that the test binary has open on any mount, because the
// child closes its copies of the descriptors. A test that needs data to stay buffered therefore
// starts no process meanwhile and does not run in parallel with others.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// BinaryVar names the variable that holds the path of a binary to test instead of building one.
	BinaryVar = "RIG_BINARY"
	// isolatedVar is set once the tests have a mount namespace of their own.
	isolatedVar = "RIG_ISOLATED"
	// self stays executable for other users, and when the test binary's directory is hidden.
	self = "/proc/self/exe"
)

// Main builds sievefs and runs the tests in a private mount namespace, so that no failure
// leaves anything mounted. It does not return.
func Main(m *testing.M) {
	playRole()
	if os.Getenv(isolatedVar) != "" {
		os.Exit(m.Run())
	}
	err := runIsolated()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runIsolated() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("these tests mount filesystems and need root: run `make test`")
	}
	scratch, err := os.MkdirTemp("", "rig")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := os.Chmod(scratch, 0o777|os.ModeSticky); err != nil {
		return err
	}
	binary := Binary()
	if binary == "" {
		binary = filepath.Join(scratch, "sievefs")
		if err := build(binary, "CGO_ENABLED=0"); err != nil {
			return err
		}
	}
	tests := exec.CommandContext(context.Background(), self, os.Args[1:]...)
	tests.Env = append(os.Environ(), isolatedVar+"=1", BinaryVar+"="+binary, "TMPDIR="+scratch)
	tests.Stdin, tests.Stdout, tests.Stderr = os.Stdin, os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	return tests.Run()
}

func build(binary, env string, flags ...string) error {
	args := append([]string{"build", "-buildvcs=false", "-o", binary}, flags...)
	cmd := exec.CommandContext(context.Background(), "go", append(args, "sievefs/cmd/sievefs")...)
	cmd.Env = append(os.Environ(), env)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build sievefs: %s\n%s", err.Error(), out)
	}
	return nil
}

// Binary returns the path of the sievefs under test. Every user may run it.
func Binary() string { return os.Getenv(BinaryVar) }

var raceBinary = sync.OnceValues(func() (string, error) {
	binary := filepath.Join(os.TempDir(), "sievefs-race")
	return binary, build(binary, "CGO_ENABLED=1", "-race")
})

// RaceBinary returns the path of a sievefs built with the race detector.
func RaceBinary(tb testing.TB) string {
	tb.Helper()
	binary, err := raceBinary()
	require.NoError(tb, err)
	return binary
}

// SourceDir returns the root of the repository.
func SourceDir(tb testing.TB) string {
	tb.Helper()
	return filepath.Dir(strings.TrimSpace(Run(tb, "go", "env", "GOMOD")))
}

// TempDir returns a directory that every user can reach, and that is removed when the test ends.
// Unlike that of testing.T, its path has no characters from the test's name.
func TempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	require.NoError(tb, os.Chmod(dir, 0o755))
	return dir
}

// MountKernel mounts one of the kernel's own filesystems, such as tmpfs, until the test ends.
func MountKernel(tb testing.TB, fsType, dir, options string) {
	tb.Helper()
	require.NoError(tb, syscall.Mount(fsType, dir, fsType, 0, options))
	tb.Cleanup(func() { require.NoError(tb, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

// Modes are the values of --mode.
var Modes = []string{"shared", "exclusive", "atomic"}

// EachMode runs test as a subtest for each value of --mode.
func EachMode(t *testing.T, test func(t *testing.T, mode string)) {
	t.Helper()
	for _, mode := range Modes {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}
