package integration

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

var longAgo = time.Unix(1_000_000_000, 123_456_789)

func mtimeOf(t *testing.T, path string) time.Time {
	t.Helper()
	mtime := freshStat(t, path).Mtime
	return time.Unix(mtime.Sec, int64(mtime.Nsec))
}

func TestAWriteShowsAtOnceInSizeAndMtime(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		storeFile(t, m, "f", 10)
		require.NoError(t, os.Chtimes(m.BackingPath("f"), longAgo, longAgo))
		require.Equal(t, longAgo, mtimeOf(t, m.Path("f")))

		mustWriteAt(t, rig.Open(t, m.Path("f"), os.O_WRONLY), []byte("x"), 999)
		cached, err := os.Stat(m.Path("f"))
		require.NoError(t, err)
		require.EqualValues(t, 1000, cached.Size())
		require.WithinDuration(t, time.Now(), cached.ModTime(), time.Hour)
		require.EqualValues(t, 1000, freshStat(t, m.Path("f")).Size)
		require.Equal(t, cached.ModTime(), mtimeOf(t, m.Path("f")))
	})
}

func TestTimesSetBeforeCloseSurviveTheFlush(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, want := dirtyFile(t, m.Path("f"))
		require.NoError(t, os.Chtimes(m.Path("f"), longAgo, longAgo))
		require.NoError(t, f.Close())
		require.Equal(t, longAgo, mtimeOf(t, m.Path("f")))
		m.Stop()
		require.Equal(t, longAgo, mtimeOf(t, m.BackingPath("f")))
		rig.RequireFile(t, m.BackingPath("f"), want)
	})
}

func TestSettingOneTimeLeavesTheOther(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		storeFile(t, m, "f", 10)
		beforeTheEpoch := time.Unix(-1000, 5)
		require.NoError(t, os.Chtimes(m.Path("f"), longAgo, time.Time{}))
		require.NoError(t, os.Chtimes(m.Path("f"), time.Time{}, beforeTheEpoch))
		for _, path := range []string{m.Path("f"), m.BackingPath("f")} {
			require.Equal(t, longAgo.Unix(), freshStat(t, path).Atime.Sec)
			require.Equal(t, beforeTheEpoch, mtimeOf(t, path))
		}
	})
}

func TestABackgroundFlushDoesNotMoveAnOpenFilesMtime(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, want := dirtyFile(t, m.Path("f"))
		seen := mtimeOf(t, m.Path("f"))
		awaitOnStore(t, m, "f", want)
		require.Equal(t, seen, mtimeOf(t, m.Path("f")))
		require.NoError(t, f.Sync())
		require.Equal(t, seen, mtimeOf(t, m.Path("f")))
	}, "--max-age", "200ms")
}

func TestSizeIncludesBytesThatAreBeingFlushed(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		records := rig.Records{Size: 100, Stride: 1000, Count: 1000}
		f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
		var written atomic.Bool
		var flusher errgroup.Group
		flusher.Go(func() (err error) {
			for err == nil && !written.Load() {
				err = f.Sync()
			}
			return err
		})
		defer written.Store(true)

		for i := range records.Count {
			mustWriteAt(t, f, records.Record(i), records.At(i))
			require.EqualValues(t, records.At(i)+records.Size, freshStat(t, m.Path("f")).Size)
		}
		written.Store(true)
		require.NoError(t, flusher.Wait())
	}, "--max-age", "10ms", "--window", "16KiB")
}

func TestOwnerAndModeOfADirtyFileChangeOnTheStore(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, want := dirtyFile(t, m.Path("f"))
		require.NoError(t, f.Chown(1234, -1))
		require.NoError(t, f.Chown(-1, 5678))
		require.NoError(t, unix.Fchmod(fdOf(f), 0o6751))
		require.NoError(t, f.Close())
		for _, path := range []string{m.Path("f"), m.BackingPath("f")} {
			st := freshStat(t, path)
			require.Equal(t, []uint32{1234, 5678, unix.S_IFREG | 0o6751}, []uint32{st.Uid, st.Gid, uint32(st.Mode)})
		}
		requireOnBothSides(t, m, "f", want)
	})
}

func TestExtendedAttributesLiveOnTheStore(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		dirtyFile(t, m.Path("f"))
		path, value := m.Path("f"), []byte("a\x00b")
		require.ErrorIs(t, unix.Setxattr(path, "user.k", value, unix.XATTR_REPLACE), unix.ENODATA)
		require.NoError(t, unix.Setxattr(path, "user.k", value, unix.XATTR_CREATE))
		require.ErrorIs(t, unix.Setxattr(path, "user.k", value, unix.XATTR_CREATE), unix.EEXIST)

		buffer := make([]byte, kib)
		for _, path := range []string{path, m.BackingPath("f")} {
			n, err := unix.Getxattr(path, "user.k", buffer)
			require.NoError(t, err)
			require.Equal(t, value, buffer[:n])
			n, err = unix.Listxattr(path, buffer)
			require.NoError(t, err)
			require.Contains(t, string(buffer[:n]), "user.k\x00")
		}

		size, err := unix.Getxattr(path, "user.k", nil)
		require.NoError(t, err)
		require.Len(t, value, size)
		_, err = unix.Getxattr(path, "user.k", buffer[:1])
		require.ErrorIs(t, err, unix.ERANGE)

		require.NoError(t, unix.Removexattr(path, "user.k"))
		_, err = unix.Getxattr(m.BackingPath("f"), "user.k", buffer)
		require.ErrorIs(t, err, unix.ENODATA)
	})
}

func TestStatfsDescribesTheStore(t *testing.T) {
	backing := tmpfsDir(t) // nothing else changes its free space
	require.NoError(t, os.WriteFile(backing+"/f", rig.Noise(1, mib), 0o644))
	describe := func(t *testing.T, dir string) string {
		return rig.Run(t, "stat", "--file-system", "--format=%S %b %f %a %c %d %l", dir)
	}
	rig.EachMode(t, func(t *testing.T, mode string) {
		require.Equal(t, describe(t, backing), describe(t, rig.Mount(t, backing, "--mode", mode).Dir))
	})
}

func TestAFileChangedOnTheStoreOpensWithItsNewSizeAndContent(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for i, size := range []int{5000, 5000, 90_000, 100, 0, 7} {
			content := rig.Noise(uint64(i), size)
			require.NoError(t, os.WriteFile(m.BackingPath("f"), content, 0o644))
			rig.RequireFile(t, m.Path("f"), content)
		}
	})
}
