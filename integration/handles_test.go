package integration

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// The kernel lets only a few releases and page writes be open at once, and a release may wait for a write.
func TestManyLockedHandlesCanCloseWhilePagesAreDirty(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		want := storeFile(t, m, "f", mib)
		writer := rig.Open(t, m.Path("f"), os.O_RDWR)
		pages, err := unix.Mmap(fdOf(writer), 0, len(want), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
		for round := range byte(5) {
			var holders []*os.File
			for range 40 {
				holder := rig.Open(t, m.Path("f"), os.O_RDONLY)
				require.NoError(t, unix.Flock(fdOf(holder), unix.LOCK_SH))
				holders = append(holders, holder)
			}
			for _, holder := range holders {
				for at := 0; at < len(want); at += 4 * kib {
					pages[at], want[at] = round, round
				}
				require.NoError(t, holder.Close())
			}
			require.NoError(t, errors.Join(unix.Flock(fdOf(writer), unix.LOCK_EX), unix.Flock(fdOf(writer), unix.LOCK_UN)))
		}
		require.NoError(t, errors.Join(unix.Munmap(pages), writer.Close()))
		requireOnBothSides(t, m, "f", want)
	})
}

func TestAnAppendersDescriptorDoesNotMisplaceOtherWrites(t *testing.T) {
	m := rig.Start(t, rig.Config{Wrapper: []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"}})
	require.NoError(t, os.WriteFile(m.BackingPath("log"), []byte("0123456789"), 0o200))
	appender, writer := rig.Open(t, m.Path("log"), os.O_WRONLY|os.O_APPEND), rig.Open(t, m.Path("log"), os.O_WRONLY)
	mustWriteAt(t, writer, []byte("XX"), 0)
	_, err := appender.WriteString("end")
	require.NoError(t, errors.Join(err, writer.Close(), appender.Close()))
	rig.RequireFile(t, m.BackingPath("log"), []byte("XX23456789end"))
}

func TestTheNameThatTheFuseLibraryReservesIsAnOrdinaryFile(t *testing.T) {
	const name = ".go-fuse-epoll-hack"
	m := rig.Mount(t, "")
	require.NoError(t, os.WriteFile(m.Path(name), []byte("mine"), 0o644))
	requireOnBothSides(t, m, name, []byte("mine"))
}

func TestAnOpenDirectoryIsNotMistakenForTheOneThatTakesItsName(t *testing.T) {
	m := rig.Mount(t, "")
	require.NoError(t, os.Mkdir(m.Path("run"), 0o755))
	dir := rig.Open(t, m.Path("run"), os.O_RDONLY)
	require.NoError(t, errors.Join(os.Rename(m.BackingPath("run"), m.BackingPath("old")), os.Mkdir(m.BackingPath("run"), 0o755)))
	storeFile(t, m, "run/new", 1)
	require.ErrorIs(t, unix.Unlinkat(fdOf(dir), "new", 0), unix.ENOENT)
	require.NoError(t, unix.Mkdirat(fdOf(dir), "made", 0o755))
	require.DirExists(t, m.BackingPath("old/made"))
}

func TestAWriteThroughAnInheritedDescriptorClearsSetUID(t *testing.T) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		m := rig.Mount(t, "", "--mode", mode, "--allow-other")
		storeFile(t, m, "program", 10)
		require.NoError(t, unix.Chmod(m.BackingPath("program"), 0o4755))
		rig.Shell(t, m.Dir, `setpriv --reuid=1000 --regid=1000 --clear-groups printf x 1<>program`)
		require.EqualValues(t, unix.S_IFREG|0o755, freshStat(t, m.BackingPath("program")).Mode)
	})
}

func TestTheOldMtimeCanBePutBackAfterATruncate(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		old := time.Unix(1e9, 0)
		storeFile(t, m, "f", 10)
		require.NoError(t, os.Chtimes(m.BackingPath("f"), old, old))
		require.NoError(t, errors.Join(os.Truncate(m.Path("f"), 5), os.Chtimes(m.Path("f"), time.Time{}, old)))
		require.Equal(t, old.Unix(), freshStat(t, m.BackingPath("f")).Mtime.Sec)
	})
}
