package cluster

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func exclusiveMountAndOtherWritersRefuseEachOther(t *testing.T, c *cluster) {
	exclusive := c.mount(t, nodeA, "--mode", "exclusive")
	rig.EachMode(t, func(t *testing.T, mode string) {
		other := c.mount(t, nodeB, "--mode", mode)
		t.Run("exclusive first", func(t *testing.T) { requireOneWriter(t, c, mode+"1", exclusive, other) })
		t.Run("exclusive second", func(t *testing.T) { requireOneWriter(t, c, mode+"2", other, exclusive) })
	})
}

func requireOneWriter(t *testing.T, c *cluster, name string, first, second *rig.Daemon) {
	t.Helper()
	content := c.create(t, name, 10000)
	writer := rig.Open(t, first.Path(name), os.O_WRONLY)
	require.NoError(t, rig.Open(t, first.Path(name), os.O_RDWR).Close(), "the same mount admits any number")

	for _, flags := range []int{os.O_RDWR, os.O_WRONLY | os.O_CREATE | os.O_TRUNC} {
		f, err := os.OpenFile(second.Path(name), flags, 0o644)
		if err == nil {
			require.NoError(t, f.Close())
		}
		require.ErrorIs(t, err, unix.EBUSY)
	}
	rig.RequireFile(t, c.onServer(name), content) // the open that was refused truncated nothing
	rig.RequireFile(t, second.Path(name), content)

	// A reader that stays behind does not keep the file from the other mount.
	rig.Open(t, first.Path(name), os.O_RDONLY)
	require.NoError(t, writer.Close())
	require.NoError(t, rig.Open(t, second.Path(name), os.O_WRONLY).Close())
}

// Each turn writes back whole pages, which must have been filled with what the other node left.
func exclusiveMountsThatTakeTurnsKeepEachOthersBytes(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t, "--mode", "exclusive")
	for name, count := range map[string]int64{"small": 20, "large": 100} {
		t.Run(name, func(t *testing.T) {
			var want []byte
			for turn := range int64(6) {
				// Only the fourth turn changes the size.
				records := rig.Records{Offset: 1000 - 100*turn, Size: 64, Stride: 1000, Count: count + turn/3*10, Seed: *seed}
				require.NoError(t, records.WriteFile(mounts[turn%2].Path(name)))
				want = records.Apply(want)
				rig.RequireFile(t, c.onServer(name), want)
			}
		})
	}
}

// The kernel sends whole pages, so writing them would undo what the outsider put beside the records.
func exclusiveWriterIsToldOfAChangeFromOutside(t *testing.T, c *cluster) {
	records := c.smallRecords(100)
	old := c.create(t, "f", records.End())
	m := c.mount(t, nodeA, "--mode", "exclusive", "--max-age", "1h")
	m.AllowLog(`"f"|^sievefs: .* could not be written`)
	f := rig.Open(t, m.Path("f"), os.O_RDWR)
	require.NoError(t, records.Write(f))

	// The last of these makes the file longer, which shows even where timestamps are coarse.
	theirs := records
	theirs.Offset, theirs.Seed = records.Size, c.random.Uint64()
	outside := rig.Open(t, c.onClient(nodeB, "f"), os.O_WRONLY)
	require.NoError(t, errors.Join(theirs.Write(outside), outside.Sync(), outside.Close()))

	require.Error(t, errors.Join(f.Sync(), f.Close()))
	m.Signal(unix.SIGTERM)
	require.NotZero(t, m.Wait(), "the exit status after data was given up")
	rig.RequireFile(t, c.onServer("f"), theirs.Apply(old))
}
