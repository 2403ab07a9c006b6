package integration

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// sampleRecords is a strided pattern that spans some pages, and aligns with none.
var sampleRecords = rig.Records{Offset: 13, Size: 61, Stride: 251, Count: 400}

// onEachMount runs test on a new mount in each mode. The mounts rewrite gaps although the store
// is local, and do not flush by age, which would hide a flush that is missing. Flags override both.
func onEachMount(t *testing.T, test func(t *testing.T, m *rig.Daemon), flags ...string) {
	t.Helper()
	rig.EachMode(t, func(t *testing.T, mode string) {
		test(t, rig.Mount(t, "", slices.Concat([]string{"--mode", mode, "--sieve-writes", "always", "--max-age", "10m"}, flags)...))
	})
}

// dirtyFile creates a file, writes sampleRecords into it and leaves it open. It returns the content too.
func dirtyFile(t *testing.T, path string) (*os.File, []byte) {
	t.Helper()
	f := rig.Open(t, path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	require.NoError(t, sampleRecords.Write(f))
	return f, sampleRecords.Apply(nil)
}

// storeFile puts a file into the backing directory, and returns its content.
func storeFile(t *testing.T, m *rig.Daemon, name string, size int) []byte {
	t.Helper()
	content := rig.Noise(uint64(size), size)
	require.NoError(t, os.WriteFile(m.BackingPath(name), content, 0o644))
	return content
}

// requireOnBothSides checks a closed file's content on the store, and then through the mount.
func requireOnBothSides(t *testing.T, m *rig.Daemon, name string, want []byte) {
	t.Helper()
	rig.RequireFile(t, m.BackingPath(name), want)
	rig.RequireFile(t, m.Path(name), want)
}

// requireOpenFile checks an open file's size and content, with reads that reach the daemon.
func requireOpenFile(t *testing.T, f *os.File, want []byte) {
	t.Helper()
	require.NoError(t, dropPages(f))
	got, err := preadUpTo(f, 0, len(want)+1)
	require.NoError(t, err)
	require.NoError(t, rig.Compare(want, got))
}

// dropPages empties the kernel's cache of a file's clean pages.
func dropPages(f *os.File) error { return unix.Fadvise(fdOf(f), 0, 0, unix.FADV_DONTNEED) }

// preadUpTo makes one read call, so that a short count shows.
func preadUpTo(f *os.File, offset int64, size int) ([]byte, error) {
	data := make([]byte, size)
	n, err := unix.Pread(fdOf(f), data, offset)
	return data[:max(n, 0)], err
}

func mustWriteAt(t *testing.T, f *os.File, data []byte, offset int64) {
	t.Helper()
	_, err := f.WriteAt(data, offset)
	require.NoError(t, err)
}

// freshStat returns a file's attributes from the filesystem rather than from the kernel's cache.
func freshStat(t *testing.T, path string) unix.Statx_t {
	t.Helper()
	var st unix.Statx_t
	flags := unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_FORCE_SYNC
	require.NoError(t, unix.Statx(unix.AT_FDCWD, path, flags, unix.STATX_BASIC_STATS, &st), path)
	return st
}

// awaitOnStore waits until a flush in the background has brought a file's content to the store.
func awaitOnStore(t *testing.T, m *rig.Daemon, name string, want []byte) {
	t.Helper()
	rig.Await(t, "the data is on the store", func() bool {
		got, err := os.ReadFile(m.BackingPath(name))
		require.NoError(t, err)
		return slices.Equal(want, got)
	})
}

func fdOf(f *os.File) int { return int(f.Fd()) }

// tmpfsDir returns the root of a new tmpfs.
func tmpfsDir(tb testing.TB) string {
	tb.Helper()
	dir := rig.TempDir(tb)
	rig.MountKernel(tb, "tmpfs", dir, "mode=755,nr_inodes=0")
	return dir
}
