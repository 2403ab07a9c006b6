package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
	"sievefs/internal/stats"
)

// eachBufferingMode gives test a mount on which the file f is open, with cliRecords still buffered.
func eachBufferingMode(t *testing.T, test func(t *testing.T, m *rig.Daemon, closeFile func() error)) {
	t.Helper()
	for _, mode := range []string{"shared", "exclusive"} {
		t.Run(mode, func(t *testing.T) {
			m := mountPatiently(t, "", "--mode", mode)
			closeFile := holdRecords(t, 0, m.Path("f"))
			requireBuffered(t, m.BackingPath("f"))
			test(t, m, closeFile)
		})
	}
}

func TestSignalDrainsAndUnmountsWithFilesOpen(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(unix.SignalName(sig), func(t *testing.T) {
			eachBufferingMode(t, func(t *testing.T, m *rig.Daemon, _ func() error) {
				m.Signal(sig)
				require.Zero(t, m.Wait())
				require.Empty(t, mountsOn(t, m.Dir))
				rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
			})
		})
	}
}

func TestLosingTheTerminalAndTheLogLosesNoData(t *testing.T) {
	// The log is a pipe that nobody reads any more.
	wrapper := []string{"bash", "-c", `exec 2> >(:); wait $!; exec env --default-signal=HUP "$@"`, "bash"}
	m := rig.Start(t, rig.Config{Wrapper: wrapper, Flags: []string{"--max-age=1h"}})
	holdRecords(t, 0, m.Path("f"))
	requireBuffered(t, m.BackingPath("f"))
	m.Signal(syscall.SIGHUP)
	require.Zero(t, m.Wait())
	rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
}

func TestFlushSendsBufferedData(t *testing.T) {
	eachBufferingMode(t, func(t *testing.T, m *rig.Daemon, closeFile func() error) {
		require.Equal(t, cliResult{}, runCLI(t, "flush", m.Dir))
		rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
		require.NoError(t, closeFile())
	})
}

func TestUnmountDrainsFirstAndOpenFilesAreServedToTheEnd(t *testing.T) {
	eachBufferingMode(t, func(t *testing.T, m *rig.Daemon, closeFile func() error) {
		runCLI(t, "unmount", m.Dir).requireRefusal(t, 0, "still use it")
		require.Empty(t, mountsOn(t, m.Dir))
		rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
		require.NoError(t, closeFile())
		require.Zero(t, m.Wait())
	})
}

func TestUnmountRemovesADeadMountAndSaysSo(t *testing.T) {
	m := rig.Mount(t, "")
	m.Kill()
	runCLI(t, "flush", m.Dir).requireRefusal(t, 3, "daemon is gone")
	runCLI(t, "unmount", m.Dir).requireRefusal(t, 3, "daemon had died")
	require.Empty(t, mountsOn(t, m.Dir))
}

// mountWithFailingFile returns a mount whose store has no room for the open file f.
func mountWithFailingFile(t *testing.T) (m *rig.Daemon, closeFile func() error) {
	t.Helper()
	backing := rig.TempDir(t)
	rig.MountKernel(t, "tmpfs", backing, "size=64k")
	m = mountPatiently(t, backing, "--listen=127.0.0.1:0")
	m.AllowLog(`no space left|^sievefs: .*could not be written`)
	closeFile = holdRecords(t, 0, m.Path("f"))
	runCLI(t, "flush", m.Dir).requireRefusal(t, 3, "no space left")
	return m, closeFile
}

func TestUnmountKeepsTheMountUntilItsDataCanBeWritten(t *testing.T) {
	m, _ := mountWithFailingFile(t)
	runCLI(t, "unmount", m.Dir).requireRefusal(t, 3, "stays mounted", "no space left")
	fetchFromDaemon(t, m, "/healthz", http.StatusServiceUnavailable)

	require.NoError(t, unix.Mount("", m.Backing, "", unix.MS_REMOUNT, "size=8m"))
	require.Equal(t, cliResult{}, runCLI(t, "flush", m.Dir))
	fetchFromDaemon(t, m, "/healthz", http.StatusOK)
	rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
}

func TestLostDataShowsInEveryExitStatus(t *testing.T) {
	t.Run("unmount", func(t *testing.T) {
		m, closeFile := mountWithFailingFile(t)
		require.ErrorContains(t, closeFile(), "no space left")
		rig.Await(t, "the data is given up", func() bool { s := m.Stats(); return s.LostBytes > 0 && s.OpenFiles == 0 })
		runCLI(t, "flush", m.Dir).requireRefusal(t, 3, "bytes were lost")
		runCLI(t, "unmount", m.Dir).requireRefusal(t, 3, "bytes were lost")
		require.Equal(t, 3, m.Wait())
		require.Empty(t, mountsOn(t, m.Dir))
	})
	t.Run("SIGTERM", func(t *testing.T) {
		m, _ := mountWithFailingFile(t)
		m.Signal(syscall.SIGTERM)
		require.Equal(t, 3, m.Wait())
		require.Empty(t, mountsOn(t, m.Dir))
	})
}

func fetchFromDaemon(t *testing.T, m *rig.Daemon, path string, status int) string {
	t.Helper()
	client := http.Client{Timeout: rig.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	answer, err := client.Get("http://" + awaitLogged(t, m, "listening").Address + path)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	require.Equal(t, status, answer.StatusCode, "%s", body)
	return string(body)
}

func TestMetricsCountTheJobAndNameNoFile(t *testing.T) {
	m := mountPatiently(t, "", "--listen=127.0.0.1:0")
	holdRecords(t, 0, m.Path("confidential"))
	rig.Run(t, rig.Binary(), "flush", m.Dir)

	body := fetchFromDaemon(t, m, "/metrics", http.StatusOK)
	require.Contains(t, body, "\nsievefs_app_writes_total 4000\n")
	require.Regexp(t, `(?s)sievefs_lock_duration_seconds_count [1-9].*sievefs_write_duration_seconds_count [1-9]`, body)
	require.NotContains(t, body, "confidential")
	for line := range strings.Lines(body) {
		require.Regexp(t, `^(# (HELP|TYPE) )?sievefs_`, line)
	}
}

func TestStatsPrintsTheDocumentedKeys(t *testing.T) {
	m := mountPatiently(t, "")
	holdRecords(t, 0, m.Path("f"))
	var printed map[string]any
	require.NoError(t, json.Unmarshal([]byte(rig.Run(t, rig.Binary(), "stats", m.Dir, "--json")), &printed))
	require.EqualValues(t, cliRecords.Count, printed["app_writes"])
	require.EqualValues(t, cliRecords.Count*cliRecords.Size, printed["dirty_bytes"])

	usage, err := os.ReadFile(filepath.Join(rig.SourceDir(t), "docs", "usage.md"))
	require.NoError(t, err)
	for _, object := range []any{printed, printed["store"], printed["files"].([]any)[0]} {
		for key := range object.(map[string]any) {
			require.Contains(t, string(usage), "`"+key+"`")
		}
	}
}

func TestFileNamesAreShownOnlyToTheirUserAndRoot(t *testing.T) {
	const name, stranger = "private\u009b\x1b[2J", 4242
	m := mountPatiently(t, dirOfNobody(t), "--allow-other")
	holdRecords(t, nobodyID, m.Path(name))
	for uid, want := range map[uint32]string{0: name, nobodyID: name, stranger: ""} {
		asJSON := rig.Output(t, runBy(uid, cliCommand(t, "stats", "--json", m.Dir)))
		var snapshot stats.Snapshot
		require.NoError(t, json.Unmarshal([]byte(asJSON), &snapshot))
		require.Len(t, snapshot.Files, 1)
		require.Equal(t, want, snapshot.Files[0].Path)

		asText := rig.Output(t, runBy(uid, cliCommand(t, "stats", m.Dir)))
		require.Equal(t, want != "", strings.Contains(asText+asJSON, "private"))
		require.False(t, strings.ContainsAny(asText+asJSON, "\x1b\u009b"))
	}
}

func TestStatsAnswersWhileTheStoreIsStalled(t *testing.T) {
	store := rig.Mount(t, "")
	// With allow_other the kernel checks permissions, and would ask the store for any stat of the root.
	m := mountPatiently(t, store.Dir, "--allow-other")
	holdRecords(t, 0, m.Path("f"))
	store.Signal(syscall.SIGSTOP)
	defer store.Signal(syscall.SIGCONT)
	flush := cliCommand(t, "flush", m.Dir)
	require.NoError(t, flush.Start())

	for _, path := range []string{m.Dir, m.Dir + "/"} {
		require.Contains(t, rig.Run(t, "timeout", "-sKILL", "30", rig.Binary(), "stats", path), "64-byte records, stride 256")
	}
	store.Signal(syscall.SIGCONT)
	require.NoError(t, flush.Wait())
}

func TestTopFollowsTheMountAndRestoresTheTerminal(t *testing.T) {
	m := mountPatiently(t, "")
	socket := filepath.Join(rig.TempDir(t), "tmux")
	tmux := func(args ...string) string {
		return rig.Run(t, "tmux", append([]string{"-S", socket, "-f", os.DevNull}, args...)...)
	}
	awaitScreen := func(text string) (screen string) {
		rig.Await(t, "the screen shows "+text, func() bool {
			screen = tmux("capture-pane", "-p")
			return strings.Contains(screen, text)
		})
		return screen
	}
	tmux("new-session", "-d", "-x80", "-y24", "sh", "-c", `tty=$(stty -g); "$0" top "$1" && [ "$tty" = "$(stty -g)" ] && echo restored; read _`, rig.Binary(), m.Dir)
	t.Cleanup(func() { tmux("kill-server") })
	awaitScreen("0 of 0 open files")

	holdRecords(t, 0, m.Path("a\x1b[2Jb"))
	screen := awaitScreen("writes 4000 in, 0 out")
	require.Contains(t, screen, `a\u001b[2Jb`)
	require.Contains(t, screen, "64-byte records, stride 256")

	tmux("send-keys", "q")
	require.NotContains(t, awaitScreen("restored"), "records")
}
