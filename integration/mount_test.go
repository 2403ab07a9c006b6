package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// backgroundMount is a mount whose daemon is no child of the test.
type backgroundMount struct {
	backing, dir, logFile string
	pid, pidfd            int
}

func newBackgroundMount(t *testing.T) *backgroundMount {
	t.Helper()
	// The names have what option lists and mount tables must escape.
	b := &backgroundMount{
		backing: filepath.Join(rig.TempDir(t), `a, b\c`), dir: filepath.Join(rig.TempDir(t), "m n"),
		logFile: filepath.Join(dirOfNobody(t), "log"),
	}
	for _, dir := range []string{b.backing, b.dir} {
		require.NoError(t, os.Mkdir(dir, 0o755))
		require.NoError(t, os.Chown(dir, nobodyID, nobodyID))
	}
	t.Cleanup(func() { _ = unix.Unmount(b.dir, unix.MNT_DETACH) }) // which ends the daemon of a failed test
	return b
}

func (b *backgroundMount) options(more string) string {
	return "romio_ds_write=enable,log_file=" + b.logFile + "," + more
}

// start runs a command that returns once the mount works.
func (b *backgroundMount) start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Env = []string{} // no PATH and no HOME, as at boot
	require.Equal(t, cliResult{}, resultOf(t, cmd))
	log, err := os.ReadFile(b.logFile)
	require.NoError(t, err)
	b.pid = loggedEntries(string(log), "mounted")[0].Pid
	b.pidfd, err = unix.PidfdOpen(b.pid, 0)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = unix.PidfdSendSignal(b.pidfd, unix.SIGKILL, nil, 0) // normally it has exited
		_ = unix.Close(b.pidfd)
	})
}

func (b *backgroundMount) requireGone(t *testing.T) {
	t.Helper()
	rig.Await(t, "the daemon exits", func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(b.pidfd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
	require.Empty(t, mountsOn(t, b.dir))
	log, err := os.ReadFile(b.logFile)
	require.NoError(t, err)
	require.Len(t, loggedEntries(string(log), "unmounted"), 1, "%s", log)
}

// requireMainJob has a user write strided records, which must arrive in few calls.
func (b *backgroundMount) requireMainJob(t *testing.T, uid uint32) {
	t.Helper()
	require.NoError(t, holdRecords(t, uid, filepath.Join(b.dir, "f"))())
	rig.RequireFile(t, filepath.Join(b.backing, "f"), cliRecords.Apply(nil))
	snapshot, err := rig.ReadStats(b.dir)
	require.NoError(t, err)
	require.Equal(t, cliRecords.Count, snapshot.AppWrites)
	require.Less(t, snapshot.BackingWrites, cliRecords.Count/100)
}

// installForMount puts the binary where mount(8) and mount.fuse3 look, under each of the names.
func installForMount(t *testing.T, names ...string) {
	t.Helper()
	layer := rig.TempDir(t)
	for _, name := range names {
		require.NoError(t, os.Symlink(rig.Binary(), filepath.Join(layer, name)))
	}
	mountForTest(t, "overlay", "/usr/sbin", "overlay", unix.MS_RDONLY, "lowerdir="+layer+":/usr/sbin")
}

func eachMountHelper(t *testing.T, test func(t *testing.T, b *backgroundMount)) {
	t.Helper()
	for helper, names := range map[string][]string{"mount.fuse3": {"sievefs"}, "own helper": {"sievefs", "mount.fuse.sievefs"}} {
		t.Run(helper, func(t *testing.T) {
			installForMount(t, names...)
			test(t, newBackgroundMount(t))
		})
	}
}

func TestFstabEntryRunsTheMainJob(t *testing.T) {
	eachMountHelper(t, func(t *testing.T, b *backgroundMount) {
		fstab, escape := filepath.Join(rig.TempDir(t), "fstab"), strings.NewReplacer(" ", `\040`, `\`, `\134`).Replace
		entry := fmt.Sprintf("%s %s fuse.sievefs %s 0 0\n", escape(b.backing), escape(b.dir),
			b.options("defaults,noexec,nosuid,noatime,nofail,_netdev,x-systemd.after=a.mount,allow_other"))
		require.NoError(t, os.WriteFile(fstab, []byte(entry), 0o644))
		b.start(t, rig.Command(t, "mount", "-n", "--fstab", fstab, b.dir))

		mounted := mountsOn(t, b.dir)[0]
		require.Equal(t, []string{"fuse.sievefs", b.backing}, []string{mounted.FSType, mounted.Source})
		require.Subset(t, strings.Split(mounted.Options, ","), []string{"rw", "noexec", "nosuid", "noatime"})
		require.Subset(t, strings.Split(mounted.VFSOptions, ","), []string{"allow_other", "default_permissions"})
		b.requireMainJob(t, nobodyID)
		rig.Run(t, "umount", "-n", b.dir)
		b.requireGone(t)
	})
}

func TestDaemonWithDroppedPrivilegesRunsTheMainJob(t *testing.T) {
	eachMountHelper(t, func(t *testing.T, b *backgroundMount) {
		for _, dir := range []string{b.backing, filepath.Dir(b.logFile)} { // without capabilities, root is a user like any other
			require.NoError(t, os.Chown(dir, 0, 0))
		}
		b.start(t, rig.Command(t, "mount", "-n", "-t", "fuse.sievefs", "-o", b.options("drop_privileges"), b.backing, b.dir))
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.pid))
		require.NoError(t, err)
		require.Regexp(t, `CapEff:\s+0+\n`, string(status))
		b.requireMainJob(t, 0)
		rig.Run(t, rig.Binary(), "unmount", b.dir)
		b.requireGone(t)
	})
}

func TestUnprivilegedDaemonServesAMountedDescriptor(t *testing.T) {
	b := newBackgroundMount(t)
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	defer device.Close()
	data := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%[2]d", fd, nobodyID)
	require.NoError(t, unix.Mount("sidecar", b.dir, "fuse", 0, data))

	cmd := runBy(nobodyID, cliCommand(t, "mount", "--daemon", "-o", b.options(""), b.backing, "/dev/fd/3"))
	cmd.ExtraFiles = []*os.File{device}
	b.start(t, cmd)
	require.NoError(t, device.Close())
	b.requireMainJob(t, nobodyID)
	rig.Run(t, rig.Binary(), "unmount", b.dir)
	b.requireGone(t)
}

func TestOrdinaryUserRunsTheMainJob(t *testing.T) {
	substituteFuseDevice(t, 0o666, "user_allow_other\n")
	mountAsUser := func(t *testing.T, options string) *backgroundMount {
		b := newBackgroundMount(t)
		b.start(t, runBy(nobodyID, cliCommand(t, b.backing, b.dir, "-o", b.options(options))))
		require.Equal(t, b.backing, mountsOn(t, b.dir)[0].Source)
		b.requireMainJob(t, nobodyID)
		return b
	}
	t.Run("unmount", func(t *testing.T) {
		b := mountAsUser(t, "dev,suid,noatime")
		rig.Output(t, runBy(nobodyID, cliCommand(t, "unmount", b.dir)))
		b.requireGone(t)
	})
	t.Run("SIGTERM with a file open", func(t *testing.T) {
		b := mountAsUser(t, "allow_other")
		holdRecords(t, nobodyID, filepath.Join(b.dir, "open"))
		require.NoError(t, unix.PidfdSendSignal(b.pidfd, unix.SIGTERM, nil, 0))
		b.requireGone(t)
		rig.RequireFile(t, filepath.Join(b.backing, "open"), cliRecords.Apply(nil))
	})
}

func TestDirectoryMountedOverItselfRunsTheMainJob(t *testing.T) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		dir := rig.TempDir(t)
		m := rig.Start(t, rig.Config{Backing: dir, Dir: dir, Flags: []string{"--sieve-writes=always", "--mode", mode}})
		require.NoError(t, os.Mkdir(m.Path("sub"), 0o755))
		require.NoError(t, cliRecords.WriteFile(m.Path("sub/f")))
		require.Positive(t, m.Stats().BackingWrites)
		m.Stop()
		require.Empty(t, mountsOn(t, dir))
		rig.RequireFile(t, m.BackingPath("sub/f"), cliRecords.Apply(nil))
	})
}

func TestRelativePathsSurviveGoingToTheBackground(t *testing.T) {
	b := newBackgroundMount(t)
	cmd := cliCommand(t, "mount", ".", ".", "--daemon", "-o", b.options(""))
	cmd.Dir, b.backing = b.dir, b.dir
	b.start(t, cmd)
	b.requireMainJob(t, 0)
	require.NoError(t, unix.PidfdSendSignal(b.pidfd, unix.SIGTERM, nil, 0))
	b.requireGone(t)
}

func TestMountpointInsideTheBackingDirectoryIsRefused(t *testing.T) {
	backing, alias, link := rig.TempDir(t), rig.TempDir(t), filepath.Join(rig.TempDir(t), "link")
	inner := filepath.Join(backing, "a", "b")
	require.NoError(t, os.MkdirAll(inner, 0o755))
	require.NoError(t, os.Symlink(inner, link))
	mountForTest(t, backing, alias, "", unix.MS_BIND, "")
	for _, paths := range [][2]string{{backing, inner}, {backing, link}, {alias, inner}} {
		runCLI(t, "mount", paths[0], paths[1]).requireRefusal(t, 1, "inside the backing directory", "over the directory itself")
	}
	require.Empty(t, mountsOn(t, inner))
}

func TestBackingDirectoryMayLieInsideTheMountpoint(t *testing.T) {
	dir := rig.TempDir(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "inner"), 0o755))
	m := rig.Start(t, rig.Config{Backing: filepath.Join(dir, "inner"), Dir: dir})
	require.NoError(t, cliRecords.WriteFile(m.Path("f")))
	m.Stop()
	rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
}

func TestMountKeepsTheRestrictionsOfTheStore(t *testing.T) {
	backing := rig.TempDir(t)
	mountForTest(t, "tmpfs", backing, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "")
	m := rig.Mount(t, backing, "-o", "ro,suid,dev,exec")
	require.Equal(t, "ro,nosuid,noexec,relatime", mountsOn(t, m.Dir)[0].Options)
}

func TestDeadMountIsReplaced(t *testing.T) {
	for name, backing := range map[string]func(dir string) string{
		"elsewhere": func(string) string { return "" },
		"in place":  func(dir string) string { return dir },
	} {
		t.Run(name, func(t *testing.T) {
			dir := rig.TempDir(t)
			dead := rig.Start(t, rig.Config{Backing: backing(dir), Dir: dir})
			holdRecords(t, 0, dead.Path("busy"))
			dead.Kill()

			m := rig.Start(t, rig.Config{Backing: dead.Backing, Dir: dir})
			m.AllowLog("daemon had died")
			require.Len(t, mountsOn(t, dir), 1)
			require.NoError(t, cliRecords.WriteFile(m.Path("f")))
			m.Stop()
			rig.RequireFile(t, m.BackingPath("f"), cliRecords.Apply(nil))
		})
	}
}

func TestOnlyADeadSievefsMountIsReplaced(t *testing.T) {
	m := rig.Mount(t, "")
	runCLI(t, "mount", m.Backing, m.Dir).requireRefusal(t, 1, "already mounted")
	m.Signal(syscall.SIGSTOP)
	stopped := runCLI(t, "mount", m.Backing, m.Dir)
	m.Signal(syscall.SIGCONT)
	stopped.requireRefusal(t, 1, "already mounted")
	require.NoError(t, cliRecords.WriteFile(m.Path("f")))

	foreign := rig.TempDir(t)
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	mountForTest(t, "other", foreign, "fuse.other", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd))
	require.NoError(t, unix.Close(fd))
	runCLI(t, "mount", m.Backing, foreign).requireRefusal(t, 1, "not connected", "umount")
	runCLI(t, "unmount", foreign).requireRefusal(t, 1, "not a sievefs mountpoint")
	require.Len(t, mountsOn(t, foreign), 1)
}

func TestStoppingDaemonLeavesItsSuccessorMounted(t *testing.T) {
	old := rig.Mount(t, "")
	holdRecords(t, 0, old.Path("busy"))
	rig.Run(t, rig.Binary(), "unmount", old.Dir)
	m := rig.Start(t, rig.Config{Dir: old.Dir})
	old.Signal(syscall.SIGTERM)
	require.Zero(t, old.Wait())
	require.Len(t, mountsOn(t, m.Dir), 1)
}

func TestSystemdIsToldOfStartAndStop(t *testing.T) {
	path := filepath.Join(rig.TempDir(t), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetReadDeadline(time.Now().Add(rig.Patience)))

	rig.Start(t, rig.Config{Env: []string{"NOTIFY_SOCKET=" + path}}).Stop()
	for _, want := range []string{"READY=1", "STOPPING=1"} {
		message := make([]byte, 64)
		n, _, err := socket.ReadFrom(message)
		require.NoError(t, err)
		require.Equal(t, want, string(message[:n]))
	}
}
