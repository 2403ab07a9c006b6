package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// Patience bounds a wait for something that should happen at once. It is long enough for a
	// busy, emulated machine.
	Patience = 30 * time.Second
	// lifetime bounds a process that a test starts.
	lifetime = 5 * time.Minute

	roleVar = "RIG_ROLE"
)

// Command returns a command that is killed when the test ends, or if it hangs.
func Command(tb testing.TB, name string, args ...string) *exec.Cmd {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), lifetime)
	tb.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = Patience
	return cmd
}

// Run runs a program that must succeed, and returns its standard output.
func Run(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	return Output(tb, Command(tb, name, args...))
}

// Output runs a command that must succeed, and returns its standard output.
func Output(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	var stderr transcript
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(tb, err, "%s\n%s%s", cmd, stdout, &stderr)
	return string(stdout)
}

// Shell runs a bash script in dir, with args as $1 and on. Every command in it must succeed.
// It returns the standard output.
func Shell(tb testing.TB, dir, script string, args ...string) string {
	tb.Helper()
	cmd := Command(tb, "bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	return Output(tb, cmd)
}

// Await waits until done returns true, and fails the test if that takes longer than Patience.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	require.True(tb, eventually(done), "timed out waiting until %s", what)
}

func eventually(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Role is a function of the test binary that runs in a process of its own: as a second lock
// owner, say, or as another user.
type Role struct{ name string }

var roles = map[string]func(args []string) error{}

// NewRole defines a role. Call it to initialize a package-level variable.
func NewRole(name string, play func(args []string) error) Role {
	roles[name] = play
	return Role{name}
}

// Command returns a command that plays the role. If that returns an error, the process prints it
// and exits with status 1.
func (r Role) Command(tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	cmd := Command(tb, self, args...)
	cmd.Env = append(os.Environ(), r.Variable())
	return cmd
}

// Variable returns the NAME=VALUE that makes the test binary play the role, wherever it is started.
func (r Role) Variable() string { return roleVar + "=" + r.name }

// playRole returns only if this process was not started for a role.
func playRole() {
	play, ok := roles[os.Getenv(roleVar)]
	if !ok {
		return
	}
	if err := play(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
