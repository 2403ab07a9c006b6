package faults

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// mountOnFullDisk mounts a small tmpfs in which the file "ballast" takes all the room.
func mountOnFullDisk(t *testing.T, flags ...string) *rig.Daemon {
	t.Helper()
	const size = 1 << 20
	disk := rig.TempDir(t)
	require.NoError(t, unix.Mount("full", disk, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	require.NoError(t, os.WriteFile(filepath.Join(disk, "ballast"), make([]byte, size), 0o644))
	m := rig.Mount(t, disk, append(flags, "--max-age", "1h")...)
	m.AllowLog(`results\.dat`)
	return m
}

func eachBufferingMount(t *testing.T, test func(t *testing.T, m *rig.Daemon)) {
	t.Helper()
	for _, flag := range []string{"--sieve-writes=never", "--sieve-writes=always", "--mode=exclusive"} {
		t.Run(flag[2:], func(t *testing.T) { test(t, mountOnFullDisk(t, flag)) })
	}
}

func TestDataIsKeptUntilAFullDiskHasRoom(t *testing.T) {
	eachBufferingMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("results.dat"), os.O_RDWR|os.O_CREATE)
		require.NoError(t, strided.Write(f))
		require.ErrorIs(t, f.Sync(), unix.ENOSPC)
		require.ErrorIs(t, f.Sync(), unix.ENOSPC, "for as long as the data cannot be written")
		require.NoError(t, strided.Check(f))
		require.Equal(t, 1, m.Stats().FailingFiles)
		require.Contains(t, m.Stats().Files[0].Error, "no space")

		require.NoError(t, os.Remove(m.BackingPath("ballast")))
		require.NoError(t, errors.Join(syncAfterOutage(f), f.Close()))
		rig.RequireFile(t, m.BackingPath("results.dat"), strided.Apply(nil))
		require.Zero(t, m.Stats().FailingFiles)
		require.Zero(t, m.Stats().LostBytes)
	})
}

func TestDataGivenUpIsReportedLoggedAndCounted(t *testing.T) {
	eachBufferingMount(t, func(t *testing.T, m *rig.Daemon) {
		records := rig.Records{Offset: 40960, Size: 4096, Stride: 4096, Count: 3}
		f := rig.Open(t, m.Path("results.dat"), os.O_WRONLY|os.O_CREATE)
		require.NoError(t, records.Write(f))
		require.ErrorIs(t, f.Close(), unix.ENOSPC)
		rig.Await(t, "the loss is counted", func() bool { return m.Stats().LostBytes == records.Count*records.Size })
		require.Zero(t, m.Stats().DirtyBytes)

		m.Signal(unix.SIGTERM)
		requireExitAfterLoss(t, m)
		require.Regexp(t, `"level":"error".*results\.dat.*40960.*53248`, m.Log())
	})
}

func TestUnmountFailsAfterDataWasGivenUp(t *testing.T) {
	m := mountOnFullDisk(t)
	require.ErrorIs(t, strided.WriteFile(m.Path("results.dat")), unix.ENOSPC)
	output, err := rig.Command(t, rig.Binary(), "unmount", m.Dir).CombinedOutput()
	require.Error(t, err, "%s", output)
	require.Contains(t, string(output), "lost")
	requireExitAfterLoss(t, m)
}

func TestFailingFileRefusesFurtherWrites(t *testing.T) {
	m := mountOnFullDisk(t)
	f := rig.Open(t, m.Path("results.dat"), os.O_WRONLY|os.O_CREATE)
	require.NoError(t, strided.Write(f))
	require.ErrorIs(t, f.Sync(), unix.ENOSPC)
	require.ErrorIs(t, sparse.Write(f), unix.ENOSPC)

	// Stopping with the file still open gives its data up.
	m.Signal(unix.SIGTERM)
	requireExitAfterLoss(t, m)
	require.Error(t, f.Close())
}

func TestAppendsThatATruncateRolledBackStayGone(t *testing.T) {
	m := mountOnFullDisk(t)
	f := rig.Open(t, m.Path("results.dat"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	_, err := f.WriteString("rolled back")
	require.NoError(t, err)
	require.ErrorIs(t, f.Sync(), unix.ENOSPC)
	require.ErrorIs(t, f.Truncate(3), unix.ENOSPC, "the bytes that would stay have no place yet")
	require.NoError(t, f.Truncate(0))
	require.NoError(t, os.Remove(m.BackingPath("ballast")))
	_, err = f.WriteString("next")
	require.NoError(t, errors.Join(err, f.Close()))
	rig.RequireFile(t, m.BackingPath("results.dat"), []byte("next"))
}

func TestAFileIsFreeForOtherMountsOnceARetryHasLanded(t *testing.T) {
	m := mountOnFullDisk(t, "--mode=exclusive")
	rig.Open(t, m.Path("results.dat"), os.O_RDONLY|os.O_CREATE)
	require.ErrorIs(t, strided.WriteFile(m.Path("results.dat")), unix.ENOSPC)
	require.NoError(t, os.Remove(m.BackingPath("ballast")))
	rig.Await(t, "the retry lands", func() bool { return m.Stats().DirtyBytes == 0 })
	for _, writer := range []*rig.Daemon{rig.Mount(t, m.BackingPath("")), m} {
		require.NoError(t, rig.Open(t, writer.Path("results.dat"), os.O_WRONLY).Close())
	}
	rig.RequireFile(t, m.BackingPath("results.dat"), strided.Apply(nil))
}
