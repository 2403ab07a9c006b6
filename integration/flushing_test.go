package integration

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestSyncCallsBringEveryHandlesDataToTheStore(t *testing.T) {
	calls := map[string]func(fd int) error{"fsync": unix.Fsync, "fdatasync": unix.Fdatasync}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, sync := range calls {
			_, want := dirtyFile(t, m.Path(name))
			require.NoError(t, sync(fdOf(rig.Open(t, m.Path(name), os.O_RDONLY))))
			rig.RequireFile(t, m.BackingPath(name), want)
		}
	})
}

func TestDirectoriesCanBeSynced(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		require.NoError(t, os.Mkdir(m.Path("d"), 0o755))
		require.NoError(t, rig.Open(t, m.Path("d"), os.O_RDONLY).Sync())
		require.NoError(t, rig.Open(t, m.Dir, os.O_RDONLY).Sync())
	})
}

func TestSynchronousAndDirectWritesAreOnTheStoreWhenTheyReturn(t *testing.T) {
	flags := map[string]int{"O_SYNC": unix.O_SYNC, "O_DSYNC": unix.O_DSYNC, "O_DIRECT": unix.O_DIRECT}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, flag := range flags {
			f := rig.Open(t, m.Path(name), os.O_RDWR|os.O_CREATE|flag)
			var want []byte
			for i := range int64(3) {
				record := rig.Records{Offset: i * 12 * kib, Size: 4 * kib, Count: 1}
				require.NoError(t, record.Write(f))
				want = record.Apply(want)
				rig.RequireFile(t, m.BackingPath(name), want)
			}
		}
	})
}

func TestDirectAndBufferedHandlesSeeEachOthersWrites(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		buffered, want := dirtyFile(t, m.Path("f"))
		direct := rig.Open(t, m.Path("f"), os.O_RDWR|unix.O_DIRECT)
		require.NoError(t, sampleRecords.Check(buffered)) // fills the kernel's cache

		got, err := preadUpTo(direct, 0, 16*kib)
		require.NoError(t, err)
		require.NoError(t, rig.Compare(want[:16*kib], got))

		block := rig.Records{Offset: 8 * kib, Size: 4 * kib, Count: 1}
		require.NoError(t, block.Write(direct))
		require.NoError(t, block.Check(buffered))
		require.NoError(t, buffered.Close())
		requireOnBothSides(t, m, "f", block.Apply(want))
	})
}

func TestDataOfAnOpenFileReachesTheStoreByAge(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		_, want := dirtyFile(t, m.Path("f"))
		awaitOnStore(t, m, "f", want)
	}, "--max-age", "100ms")
}

func TestAParentGoesOnWritingAfterItsChildClosesTheDescriptor(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
		_, err := f.WriteString("parent ")
		require.NoError(t, err)
		child := rig.Command(t, "sh", "-c", "printf 'child ' >&3; exec 3>&-")
		child.ExtraFiles = []*os.File{f}
		rig.Output(t, child)
		_, err = f.WriteString("parent again")
		require.NoError(t, err)
		require.NoError(t, f.Close())
		requireOnBothSides(t, m, "f", []byte("parent child parent again"))
	})
}

// sharedMapping maps a file until the test ends.
func sharedMapping(t *testing.T, f *os.File, size int) []byte {
	t.Helper()
	mapping, err := unix.Mmap(fdOf(f), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mapping)) })
	return mapping
}

func TestAMappingAndCallsSeeEachOthersWrites(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, want := dirtyFile(t, m.Path("f"))
		mapping := sharedMapping(t, f, len(want))
		require.NoError(t, rig.Compare(want, mapping))

		copy(mapping[4090:], "stored across pages")
		copy(want[4090:], "stored across pages")
		requireOpenFile(t, f, want)

		mustWriteAt(t, f, []byte("written"), 4200)
		copy(want[4200:], "written")
		require.NoError(t, rig.Compare(want, mapping))

		require.NoError(t, unix.Msync(mapping, unix.MS_SYNC))
		rig.RequireFile(t, m.BackingPath("f"), want)
	})
}

func TestStoresThroughAMappingReachTheStoreByAgeAfterTheFileIsClosed(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		want := storeFile(t, m, "f", 10_000)
		f := rig.Open(t, m.Path("f"), os.O_RDWR)
		mapping := sharedMapping(t, f, len(want))
		require.NoError(t, f.Close())
		for _, text := range []string{"first", "second"} {
			copy(mapping[9000:], text)
			copy(want[9000:], text)
			awaitOnStore(t, m, "f", want)
		}
	}, "--max-age", "100ms")
}
