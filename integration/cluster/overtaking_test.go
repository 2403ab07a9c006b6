package cluster

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// On GlusterFS a read overtakes writes that are written behind, and leaves its older attributes in the client.
func fileThatIsReadWhileItIsWrittenKeepsItsEnd(t *testing.T, c *cluster) {
	const piece = 256 << 10
	for _, mode := range []string{"shared", "exclusive"} {
		c.create(t, mode, piece)
		path := c.mount(t, nodeA, "--mode", mode).Path(mode)
		outsider := rig.Open(t, c.onClient(nodeA, mode), os.O_RDONLY|unix.O_DIRECT)
		aligned, err := unix.Mmap(-1, 0, piece, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		require.NoError(t, err)
		stop := meanwhile(t, func() error {
			_, err := outsider.ReadAt(aligned, 0)
			return err
		})

		f, data := rig.Open(t, path, os.O_WRONLY), rig.Noise(1, piece)
		for i := range int64(300) {
			end := (i/2 + 2) * piece // each piece is written twice, so that only the mtime changes
			_, err := f.WriteAt(data, end-piece)
			require.NoError(t, err)
			duplicate, err := unix.Dup(int(f.Fd()))
			require.NoError(t, errors.Join(err, unix.Close(duplicate)), "flush %d in %s mode", i, mode)
			info, err := f.Stat()
			require.NoError(t, err)
			require.Equal(t, end, info.Size(), "after flush %d in %s mode", i, mode)
			if i%10 == 0 {
				tail := make([]byte, piece)
				reader := rig.Open(t, path, os.O_RDONLY)
				_, err = reader.ReadAt(tail, end-piece)
				require.NoError(t, errors.Join(err, reader.Close(), rig.Compare(data, tail)))
			}
		}
		require.NoError(t, errors.Join(stop(), f.Close(), unix.Munmap(aligned)))
	}
}
