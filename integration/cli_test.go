package integration

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestFailedMountPrintsOneLineAndLeavesNothing(t *testing.T) {
	backing, dir := rig.TempDir(t), rig.TempDir(t)
	missing, file := filepath.Join(backing, "missing"), filepath.Join(backing, "file")
	require.NoError(t, os.WriteFile(file, []byte("romio_ds_write often\n"), 0o644))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()

	for name, c := range map[string]struct {
		args          []string
		status        int
		cause, remedy string
	}{
		"missing backing":    {[]string{missing, dir}, 1, "backing directory " + missing + ": no such file", "create it"},
		"missing mountpoint": {[]string{backing, missing}, 1, "mountpoint " + missing + ": no such file", "create it"},
		"file for backing":   {[]string{file, dir}, 1, "not a directory", "name a directory"},
		"name with escapes":  {[]string{missing + "\x1b[2J\n", dir}, 1, `missing\u001b[2J`, "create it"},
		"wrong value":        {[]string{backing, dir, "--window", "big"}, 2, `"big" for "--window"`, "a size from 4KiB"},
		"unknown flag":       {[]string{backing, dir, "--widow=4m"}, 2, "--widow", "--help"},
		"unknown option":     {[]string{backing, dir, "-o", "rw,widow=4m"}, 2, `"widow"`, "--help"},
		"one argument":       {[]string{backing}, 2, "BACKING and MOUNTPOINT", "--help"},
		"wrong hint":         {[]string{backing, dir, "--hints", file}, 2, file + ":1", "enable"},
		"missing hints":      {[]string{backing, dir, "--hints", missing}, 2, "no such file", "--hints"},
		"unwritable log":     {[]string{backing, dir, "--log-file", backing}, 1, "is a directory", "--log-file"},
		"address in use":     {[]string{backing, dir, "--listen", taken.Addr().String()}, 1, "in use", "--listen"},
		"wrong descriptor":   {[]string{backing, "/dev/fd/0"}, 1, "not an open /dev/fuse", "parent process"},
	} {
		t.Run(name, func(t *testing.T) {
			runCLI(t, append([]string{"mount"}, c.args...)...).requireRefusal(t, c.status, c.cause, c.remedy)
			// The form for mount(8) passes on the error of the daemon that it started.
			runCLI(t, c.args...).requireRefusal(t, c.status, c.cause, c.remedy)
			require.Empty(t, mountsOn(t, dir))
		})
	}
}

func TestMissingMeansOfMountingIsNamed(t *testing.T) {
	backing, dir := dirOfNobody(t), dirOfNobody(t)
	byUser := func(t *testing.T, args ...string) cliResult {
		return resultOf(t, runBy(nobodyID, cliCommand(t, append([]string{"mount"}, args...)...)))
	}
	t.Run("no device", func(t *testing.T) {
		cmd := rig.Command(t, "unshare", "-m", "sh", "-c", `mount -n -t tmpfs none /dev && exec "$@"`, "sh", rig.Binary(), "mount", backing, dir)
		resultOf(t, cmd).requireRefusal(t, 1, "/dev/fuse: no such file", "modprobe fuse", "--device /dev/fuse")
	})
	t.Run("no capability", func(t *testing.T) {
		cmd := rig.Command(t, "setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all", rig.Binary(), "mount", backing, dir)
		resultOf(t, cmd).requireRefusal(t, 1, "not permitted", "CAP_SYS_ADMIN")
	})
	t.Run("device for root only", func(t *testing.T) {
		substituteFuseDevice(t, 0o600, "")
		byUser(t, backing, dir).requireRefusal(t, 1, "/dev/fuse: permission denied", "chmod 666")
	})
	t.Run("ordinary user", func(t *testing.T) {
		substituteFuseDevice(t, 0o666, "")
		private := rig.TempDir(t)
		require.NoError(t, os.Chmod(private, 0o711))
		byUser(t, private, dir).requireRefusal(t, 1, private+": permission denied", "change its permissions")
		byUser(t, backing, private).requireRefusal(t, 1, private, "a mountpoint of their own")
		byUser(t, backing, dir, "--allow-other").requireRefusal(t, 1, "user_allow_other", "have root add")
	})
	require.Empty(t, mountsOn(t, dir))
}

func TestCommandsRefuseWhatIsNotAMountpoint(t *testing.T) {
	m := rig.Mount(t, "")
	require.NoError(t, os.Mkdir(m.Path("sub"), 0o755))
	other := rig.TempDir(t)
	rig.MountKernel(t, "tmpfs", other, "")
	for _, command := range []string{"stats", "top", "flush", "unmount"} {
		runCLI(t, command, m.Backing).requireRefusal(t, 1, "not a sievefs mountpoint", "findmnt")
		runCLI(t, command, other).requireRefusal(t, 1, "not a sievefs mountpoint")
		runCLI(t, command, m.BackingPath("missing")).requireRefusal(t, 1, "no such file")
		runCLI(t, command, m.Path("sub")).requireRefusal(t, 1, "name its mountpoint, "+m.Dir)
		runCLI(t, command).requireRefusal(t, 2, "MOUNTPOINT")
	}
	runCLI(t, "stast", m.Dir).requireRefusal(t, 2, "sievefs stats")
	runCLI(t, "top", m.Dir).requireRefusal(t, 1, "needs a terminal")
}

func TestHintsAndVariablesReachTheMount(t *testing.T) {
	hints := filepath.Join(rig.TempDir(t), "hints")
	require.NoError(t, os.WriteFile(hints, []byte("\ufeffROMIO_DS_WRITE\tEnable\r\ncb_nodes 4\r\n"), 0o644))
	m := rig.Start(t, rig.Config{Flags: []string{"--hints", hints}, Env: []string{"SIEVEFS_MEMORY=8m"}})
	require.True(t, m.Stats().Store.RewritesGaps)
	require.EqualValues(t, 8<<20, m.Stats().MemoryLimit)
	require.Equal(t, "cb_nodes", awaitLogged(t, m, "skipped").Key)
}

func TestCommandDescribesItself(t *testing.T) {
	require.Regexp(t, `^sievefs version \S+\n$`, rig.Run(t, rig.Binary(), "--version"))
	require.Contains(t, rig.Run(t, rig.Binary(), "mount", "--help"), "Examples:")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		require.Contains(t, rig.Run(t, rig.Binary(), "completion", shell), shell+" completion")
	}
	require.Contains(t, rig.Run(t, rig.Binary(), "__complete", "mount", "--mode", ""), "exclusive\n")

	format := rig.Command(t, "groff", "-man", "-ww", "-Tascii", "-P-cbou")
	format.Stdin = strings.NewReader(rig.Run(t, rig.Binary(), "manual"))
	page := resultOf(t, format)
	require.Empty(t, page.stderr)
	for _, want := range []string{"unmount MOUNTPOINT", "--max-age TIME", "SIEVEFS_MAX_AGE", "romio_ds_write", "EXIT STATUS"} {
		require.Contains(t, page.stdout, want)
	}
}

func TestDoctorJudgesADirectoryAndLeavesNothing(t *testing.T) {
	dir := rig.TempDir(t)
	rig.MountKernel(t, "tmpfs", dir, "size=64m")
	report := rig.Run(t, rig.Binary(), "doctor", dir)
	require.Regexp(t, `(?s)filesystem +tmpfs.*will not be rewritten.*latency +\d.*bandwidth +\d.*sievefs will not help`, report)
	require.Contains(t, rig.Run(t, rig.Binary(), "doctor", dir, "--locks=none"), "not relied on")

	require.NoError(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=64k"))
	full := runCLI(t, "doctor", dir)
	full.requireRefusal(t, 1, "no space left")
	require.Contains(t, full.stdout, "tmpfs")

	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
