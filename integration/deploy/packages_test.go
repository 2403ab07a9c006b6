package deploy

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

const testVersion = "1.2.3+4.gabcdef0"

var jobRecords = rig.Records{Size: 64, Stride: 256, Count: 10_000}

// requireMainJob writes strided records through a mount, and checks that they reach the store sieved.
func requireMainJob(t *testing.T, backing, mountpoint string) {
	t.Helper()
	require.NoError(t, jobRecords.WriteFile(filepath.Join(mountpoint, "f")))
	rig.RequireFile(t, filepath.Join(backing, "f"), jobRecords.Apply(nil))
	s, err := rig.ReadStats(mountpoint)
	require.NoError(t, err)
	require.LessOrEqual(t, s.BackingWrites, jobRecords.Count/1000)
}

func requireMainJobFrom(t *testing.T, binary string) {
	t.Helper()
	m := rig.Start(t, rig.Config{Binary: binary, Flags: []string{"--sieve-writes", "always"}})
	requireMainJob(t, m.Backing, m.Dir)
}

func TestGoInstallFromACloneRunsTheMainJob(t *testing.T) {
	dir := rig.TempDir(t)
	rig.Shell(t, dir, `git clone -q "file://$1" clone; GOBIN=$PWD go install -C clone ./cmd/sievefs; rm -rf clone`, rig.SourceDir(t))
	t.Chdir(dir)
	requireMainJobFrom(t, filepath.Join(dir, "sievefs"))
}

func TestDistribution(t *testing.T) {
	dist := rig.TempDir(t)
	rig.Run(t, "make", "-C", rig.SourceDir(t), "dist", "VERSION="+testVersion, "DIST="+dist)
	deb := func(arch string) string { return dist + "/sievefs_" + testVersion + "_" + arch + ".deb" }
	tarball := func(arch string) string { return dist + "/sievefs_" + testVersion + "_linux_" + arch + ".tar.gz" }
	t.Chdir(rig.TempDir(t))

	t.Run("every archive has its checksum", func(t *testing.T) {
		require.Equal(t, 6, strings.Count(rig.Shell(t, dist, "sha256sum --check SHA256SUMS"), ": OK"))
	})
	for _, arch := range []struct {
		name, rpmName string
		machine       elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		t.Run("the archives for "+arch.name+" are complete", func(t *testing.T) {
			rpm := dist + "/sievefs-" + testVersion + "-1." + arch.rpmName + ".rpm"
			requireTree(t, arch.machine, `dpkg-deb --extract "$1" .`, deb(arch.name))
			requireTree(t, arch.machine, `rpm2archive - <"$1" | tar -xz`, rpm)
			requireTree(t, arch.machine, `mkdir usr; tar -C usr -xf "$1"`, tarball(arch.name))
		})
	}
	t.Run("the installed deb works", func(t *testing.T) { testInstalledDeb(t, deb(runtime.GOARCH)) })
}

// requireTree unpacks an archive with a script, and checks what it would install.
func requireTree(t *testing.T, machine elf.Machine, unpack, archive string) {
	t.Helper()
	root := rig.TempDir(t)
	rig.Shell(t, root, unpack, archive)
	require.ElementsMatch(t, []string{
		"sievefs:755", "mount.fuse.sievefs:755", "sievefs@.service:644", "sievefs.1.gz:644",
		"sievefs:644", "sievefs.fish:644", "_sievefs:644",
	}, strings.Fields(rig.Shell(t, root, `find -L . -type f -size +0 -printf '%f:%m\n'`)), archive)

	binary, err := elf.Open(root + "/usr/bin/sievefs")
	require.NoError(t, err)
	defer binary.Close()
	require.Equal(t, machine, binary.Machine, archive)
	require.Nil(t, binary.Section(".interp"), "the binary in %s is not static", archive)
}

func testInstalledDeb(t *testing.T, deb string) {
	for _, dir := range []string{"/usr", "/var"} { // the machine stays as it was
		rig.MountKernel(t, "overlay", dir, "lowerdir="+dir+",upperdir="+rig.TempDir(t)+",workdir="+rig.TempDir(t))
	}
	// Slim systems tell dpkg to leave manuals out.
	rig.Run(t, "dpkg", "--no-triggers", "--path-include=*", "--install", deb)

	t.Run("it runs the main job", func(t *testing.T) {
		require.Contains(t, rig.Run(t, "/usr/bin/sievefs", "--version"), testVersion)
		requireMainJobFrom(t, "/usr/bin/sievefs")
	})
	t.Run("it mounts from fstab", func(t *testing.T) {
		backing, mountpoint, fstab := rig.TempDir(t), rig.TempDir(t), rig.TempDir(t)+"/fstab"
		line := backing + " " + mountpoint + " fuse.sievefs allow_other,sieve-writes=always,_netdev,x-systemd.requires-mounts-for=/ 0 0\n"
		require.NoError(t, os.WriteFile(fstab, []byte(line), 0o644))
		rig.Run(t, "env", "-i", "/usr/bin/mount", "--fstab", fstab, mountpoint)
		defer rig.Run(t, "/usr/bin/sievefs", "unmount", mountpoint)
		requireMainJob(t, backing, mountpoint)
	})
	t.Run("its unit verifies", func(t *testing.T) {
		// Many mistakes, an unknown key among them, only get a warning.
		output, err := rig.Command(t, "systemd-analyze", "verify", "sievefs@gluster-run.service").CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.NotContains(t, string(output), "sievefs")
	})
	t.Run("its manual renders", func(t *testing.T) {
		output, err := rig.Command(t, "man", "--warnings", "sievefs").CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--max-age")
		require.NotContains(t, string(output), "troff:")
	})
	t.Run("it is removed without a trace", func(t *testing.T) {
		files := rig.Shell(t, "/", "dpkg --listfiles sievefs | grep sievefs")
		rig.Run(t, "dpkg", "--no-triggers", "--purge", "sievefs")
		for file := range strings.FieldsSeq(files) {
			require.NoFileExists(t, file)
		}
	})
}
