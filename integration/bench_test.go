package integration

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

// benchCommand keeps the command's temporary files in tmp.
func benchCommand(t *testing.T, tmp string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := cliCommand(t, append([]string{"bench"}, args...)...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+tmp)
	return cmd
}

func mountsUnder(t *testing.T, dir string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	require.NoError(t, err)
	return mounts
}

func requireNothingLeftIn(t *testing.T, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		require.Empty(t, mountsUnder(t, dir))
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, entries)
	}
}

// firstBenchLine returns the time and the backing calls of the first pattern for one kind of access.
func firstBenchLine(t *testing.T, output, access string) (took time.Duration, calls int) {
	t.Helper()
	match := regexp.MustCompile(`(?m)  ` + access + ` +([\d.]+) (\S+) +(?:[\d.]+x +)?([\d,]+)$`).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	took, err := time.ParseDuration(match[1] + match[2])
	require.NoError(t, err)
	calls, err = strconv.Atoi(strings.ReplaceAll(match[3], ",", ""))
	require.NoError(t, err)
	return took, calls
}

func TestBenchSimulatesAStoreForAnOrdinaryUser(t *testing.T) {
	substituteFuseDevice(t, 0o666, "")
	tmp := dirOfNobody(t)
	result := resultOf(t, runBy(nobodyID, benchCommand(t, tmp)))
	require.Equal(t, cliResult{stdout: result.stdout}, result, "no failure, and no progress without a terminal")
	require.Contains(t, result.stdout, "SIMULATED")
	require.Contains(t, result.stdout, "Every byte was checked")

	took, directCalls := firstBenchLine(t, result.stdout, "direct")
	require.GreaterOrEqual(t, took, time.Duration(directCalls)*100*time.Microsecond, "the store sleeps as long as it claims")
	_, sharedCalls := firstBenchLine(t, result.stdout, "shared")
	require.Positive(t, sharedCalls)
	requireNothingLeftIn(t, tmp)
}

func TestBenchMeasuresAGivenDirectory(t *testing.T) {
	tmp, dir := rig.TempDir(t), rig.TempDir(t)
	output := rig.Output(t, benchCommand(t, tmp, dir))
	require.Contains(t, output, "Store: "+dir)
	require.Contains(t, output, "does not rewrite gaps")
	require.NotContains(t, output, "SIMULATED")
	_, directCalls := firstBenchLine(t, output, "direct")
	_, sharedCalls := firstBenchLine(t, output, "shared")
	require.Equal(t, directCalls, sharedCalls, "each record is written by itself on a local disk")
	requireNothingLeftIn(t, tmp, dir)
}

// startBench returns once the first result has been printed.
func startBench(t *testing.T, tmp string) (cmd *exec.Cmd, stdout io.Closer) {
	t.Helper()
	cmd = benchCommand(t, tmp)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(out); !strings.Contains(lines.Text(), "exclusive"); {
		require.True(t, lines.Scan(), "the output ended early")
	}
	require.Len(t, mountsUnder(t, tmp), 3)
	return cmd, out
}

func TestBenchThatIsCutShortCleansUp(t *testing.T) {
	t.Run("Ctrl-C", func(t *testing.T) {
		tmp := rig.TempDir(t)
		cmd, _ := startBench(t, tmp)
		require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
		require.EqualError(t, cmd.Wait(), "exit status 1")
		requireNothingLeftIn(t, tmp)
	})
	t.Run("closed pipe", func(t *testing.T) {
		tmp := rig.TempDir(t)
		cmd, stdout := startBench(t, tmp)
		require.NoError(t, stdout.Close())
		require.EqualError(t, cmd.Wait(), "exit status 1")
		requireNothingLeftIn(t, tmp)
	})
	t.Run("SIGKILL leaves no mount", func(t *testing.T) {
		tmp := rig.TempDir(t)
		cmd, _ := startBench(t, tmp)
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
		rig.Await(t, "the mounts are gone", func() bool { return len(mountsUnder(t, tmp)) == 0 })
	})
}

func TestBenchRefusesWhatItCannotUse(t *testing.T) {
	tmp := dirOfNobody(t)
	missing := filepath.Join(tmp, "missing")
	resultOf(t, benchCommand(t, tmp, missing)).requireRefusal(t, 1, missing, "no such file")
	resultOf(t, runBy(nobodyID, benchCommand(t, tmp, rig.TempDir(t)))).requireRefusal(t, 1, "permission denied")
	resultOf(t, benchCommand(t, tmp, "")).requireRefusal(t, 2, "DIR is empty")
	resultOf(t, benchCommand(t, tmp, tmp, tmp)).requireRefusal(t, 2, "takes DIR")
	substituteFuseDevice(t, 0o600, "")
	resultOf(t, runBy(nobodyID, benchCommand(t, tmp))).requireRefusal(t, 1, "/dev/fuse")
	requireNothingLeftIn(t, tmp)
}
