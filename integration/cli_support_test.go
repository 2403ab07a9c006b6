package integration

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// cliRecords is the job that the tests of the commands run.
var cliRecords = rig.Records{Size: 64, Stride: 256, Count: 4000, Seed: 1}

// cliResult is how a command ended.
type cliResult struct {
	status         int
	stdout, stderr string
}

func runCLI(t *testing.T, args ...string) cliResult {
	t.Helper()
	return resultOf(t, cliCommand(t, args...))
}

func cliCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return rig.Command(t, rig.Binary(), args...)
}

// resultOf also fails if the command leaves behind a process that holds its output open.
func resultOf(t *testing.T, cmd *exec.Cmd) cliResult {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return cliResult{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// requireRefusal requires the status, and one line that has each of the phrases.
func (r cliResult) requireRefusal(t *testing.T, status int, phrases ...string) {
	t.Helper()
	require.Regexp(t, `^sievefs: .*\n$`, r.stderr)
	for _, phrase := range phrases {
		require.Contains(t, r.stderr, phrase)
	}
	require.Equal(t, status, r.status, r.stderr)
}

// runBy makes cmd run as an ordinary user, whose group has the same number.
func runBy(uid uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// nobodyID has an entry in /etc/passwd, which fusermount3 needs.
const nobodyID = 65534

func dirOfNobody(t *testing.T) string {
	t.Helper()
	dir := rig.TempDir(t)
	require.NoError(t, os.Chown(dir, nobodyID, nobodyID))
	return dir
}

func mountsOn(t *testing.T, dir string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	require.NoError(t, err)
	return mounts
}

// mountForTest mounts in the tests' own namespace until the test ends.
func mountForTest(t *testing.T, source, target, fsType string, flags uintptr, data string) {
	t.Helper()
	require.NoError(t, unix.Mount(source, target, fsType, flags, data))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

// substituteFuseDevice covers /dev/fuse with a node of the given mode, and /etc/fuse.conf with config.
func substituteFuseDevice(t *testing.T, mode os.FileMode, config string) {
	t.Helper()
	dir := rig.TempDir(t)
	rig.MountKernel(t, "tmpfs", dir, "") // the temporary directory may be nodev
	node, conf := filepath.Join(dir, "fuse"), filepath.Join(dir, "fuse.conf")
	require.NoError(t, unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(10, 229))))
	require.NoError(t, os.Chmod(node, mode))
	require.NoError(t, os.WriteFile(conf, []byte(config), 0o644))
	mountForTest(t, node, "/dev/fuse", "", unix.MS_BIND, "")
	mountForTest(t, conf, "/etc/fuse.conf", "", unix.MS_BIND, "")
}

// loggedEntry has the fields of the daemon's log that tests look at.
type loggedEntry struct {
	Msg, Address, Key string
	Pid               int
}

func loggedEntries(log, msg string) (entries []loggedEntry) {
	for line := range strings.Lines(log) {
		var entry loggedEntry
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == msg {
			entries = append(entries, entry)
		}
	}
	return entries
}

func awaitLogged(t *testing.T, m *rig.Daemon, msg string) loggedEntry {
	t.Helper()
	rig.Await(t, "the daemon logs "+msg, func() bool { return len(loggedEntries(m.Log(), msg)) > 0 })
	return loggedEntries(m.Log(), msg)[0]
}

var holdRecordsRole = rig.NewRole("hold-records", func(args []string) error {
	file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if err := cliRecords.Write(file); err != nil {
		return err
	}
	fmt.Println("written")
	_, _ = io.Copy(io.Discard, os.Stdin)
	return file.Close()
})

// holdRecords has another process write cliRecords and keep the file open, so that they stay buffered
// while the test runs commands. finish closes the file and returns the outcome.
func holdRecords(t *testing.T, uid uint32, path string) (finish func() error) {
	t.Helper()
	cmd := runBy(uid, holdRecordsRole.Command(t, path))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	finish = func() error {
		_ = stdin.Close()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%w: %s", err, &stderr)
		}
		return nil
	}
	t.Cleanup(func() { _ = finish() })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		require.FailNow(t, "the writer failed", "%v", finish())
	}
	return finish
}

// mountPatiently mounts so that nothing is flushed for its age.
func mountPatiently(t *testing.T, backing string, flags ...string) *rig.Daemon {
	t.Helper()
	return rig.Mount(t, backing, slices.Concat([]string{"--max-age=1h", "--sieve-writes=always"}, flags)...)
}

// requireBuffered makes sure that a test of draining has something to drain.
func requireBuffered(t *testing.T, backingPath string) {
	t.Helper()
	content, err := os.ReadFile(backingPath)
	require.NoError(t, err)
	require.Error(t, rig.Compare(cliRecords.Apply(nil), content), "the records are on the store already")
}
