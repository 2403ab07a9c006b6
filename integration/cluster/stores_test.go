package cluster

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestNFS3(t *testing.T) { runInGuest(t, nfs3, "3") }

func TestNFS42(t *testing.T) { runInGuest(t, nfs4, "4.2") }

func TestDefaultGlusterFS(t *testing.T) { runOnTestbed(t, defaultGluster) }

func TestCoherentGlusterFS(t *testing.T) { runOnTestbed(t, coherentGluster, "--coherent") }

func TestSSHFS(t *testing.T) {
	server := rig.TempDir(t)
	runScenarios(t, cluster{kind: sshfs, server: server, clients: [2]string{mountSSHFS(t, server), mountSSHFS(t, server)}})
}

func TestLocalDisk(t *testing.T) {
	dir := rig.TempDir(t)
	runScenarios(t, cluster{kind: localDisk, server: dir, clients: [2]string{dir, dir}})
}

// scriptedStore returns the store that a script has started around this process, if one has.
func scriptedStore(kind stores) (cluster, bool) {
	server, found := os.LookupEnv("BRICK")
	return cluster{kind: kind, server: server, clients: [2]string{os.Getenv("NODE_A"), os.Getenv("NODE_B")}}, found
}

func runOnTestbed(t *testing.T, kind stores, options ...string) {
	t.Helper()
	if store, inside := scriptedStore(kind); inside {
		runScenarios(t, store)
		return
	}
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	runScript(t, "testbed", slices.Concat(options, []string{self}, innerFlags(t))...)
}

func runInGuest(t *testing.T, kind stores, version string) {
	t.Helper()
	if store, inside := scriptedStore(kind); inside {
		runScenarios(t, store)
		return
	}
	t.Parallel()
	programs := rig.TempDir(t)
	require.NoError(t, os.Symlink(rig.Binary(), filepath.Join(programs, "sievefs")))
	rig.Run(t, "env", "CGO_ENABLED=0", "go", "test", "-c", "-vet=off", "-o", programs)
	line := rig.BinaryVar + "=$PWD/sievefs cluster.test"
	for _, arg := range innerFlags(t) {
		line += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	runScript(t, "nfs-guest", version, programs, line)
}

// innerFlags returns the flags with which this binary runs t alone, and the subtests asked for.
func innerFlags(t *testing.T) []string {
	t.Helper()
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	flags := []string{fmt.Sprintf("-test.run=^%s$/%s", t.Name(), subtests), fmt.Sprintf("-test.v=%t", testing.Verbose())}
	for _, name := range []string{"test.failfast", "seed", "soak"} {
		flags = append(flags, fmt.Sprintf("-%s=%s", name, flag.Lookup(name).Value))
	}
	if deadline, set := t.Deadline(); set { // the inner run should time out first, and show where it hangs
		flags = append(flags, fmt.Sprintf("-test.timeout=%v", time.Until(deadline)*9/10))
	}
	return flags
}

// runScript sets no time limit of its own, since a soak may outlast any. The tests inside have one.
func runScript(t *testing.T, name string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(rig.SourceDir(t), "scripts", name), args...)
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Run())
}

// mountSSHFS mounts dir over a socket to an SFTP server, which takes no network and no keys.
func mountSSHFS(t *testing.T, dir string) string {
	t.Helper()
	mountpoint := rig.TempDir(t)
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	for i, argv := range [][]string{{"/usr/lib/openssh/sftp-server"}, {"sshfs", "-f", "-o", "passive", ":" + dir, mountpoint}} {
		end := os.NewFile(uintptr(ends[i]), "socket")
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = end, end, os.Stderr
		cmd.Cancel = func() error { return nil } // both end by themselves after the unmount
		cmd.WaitDelay = rig.Patience
		require.NoError(t, cmd.Start())
		require.NoError(t, end.Close())
		t.Cleanup(func() { _ = cmd.Wait() }) // how they end says nothing about sievefs
	}
	rig.Await(t, "sshfs has mounted", func() bool {
		mounted, err := mountinfo.Mounted(mountpoint)
		return err == nil && mounted
	})
	t.Cleanup(func() { require.NoError(t, unix.Unmount(mountpoint, unix.MNT_DETACH)) })
	return mountpoint
}

// mountNolock adds an NFS client whose locks never leave it.
func mountNolock(t *testing.T) string {
	t.Helper()
	mountpoint := rig.TempDir(t)
	rig.Run(t, "mount.nfs", os.Getenv("NFS_SOURCE"), mountpoint, "-n", "-o", "vers=3,nolock,nosharecache")
	t.Cleanup(func() { require.NoError(t, unix.Unmount(mountpoint, unix.MNT_DETACH)) })
	return mountpoint
}
