package cluster

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

func sqliteKeepsEveryRowFromTwoNodes(t *testing.T, c *cluster) {
	const transactions = 60
	mounts := c.mountBoth(t)
	rig.Run(t, "sqlite3", mounts[nodeA].Path("db"), `
		CREATE TABLE rows (number INTEGER PRIMARY KEY, node, padding);
		CREATE TABLE counter AS SELECT 0 AS value;`)

	require.NoError(t, together(2, func(node int) error {
		cmd := rig.Command(t, "sqlite3", "-bail", "-cmd", ".timeout 60000", mounts[node].Path("db"))
		// Without the pause, SQLite's backoff would let one node finish before the other begins.
		cmd.Stdin = strings.NewReader(strings.Repeat(fmt.Sprintf(`BEGIN IMMEDIATE;
			UPDATE counter SET value = value + 1;
			INSERT INTO rows SELECT value, %d, randomblob(3000) FROM counter;
			COMMIT;`+"\n.system sleep 0.01\n", node), transactions))
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("node %d: %w: %s", node, err, output)
		}
		return nil
	}))

	for _, m := range mounts {
		require.Equal(t, fmt.Sprintf("ok\n%d|%d|%d\n", 2*transactions, 2*transactions, transactions),
			rig.Run(t, "sqlite3", m.Path("db"), "PRAGMA integrity_check; SELECT count(*), max(number), sum(node) FROM rows"))
	}
}

// ROMIO does a read-modify-write of its own under fcntl locks, on top of the mount's.
func mpiProgramWritesAndReadsItsColumns(t *testing.T, c *cluster) {
	const cells = 1 << 16
	program := filepath.Join(rig.TempDir(t), "columns")
	rig.Run(t, "mpicc.mpich", "-Wall", "-Werror", "-o", program, "testdata/columns.c")
	var want []byte
	for cell := range uint64(cells) {
		want = binary.NativeEndian.AppendUint64(want, cell+1)
	}
	mounts := c.mountBoth(t)
	for _, method := range []string{"collective", "sieved", "naive"} {
		t.Run(method, func(t *testing.T) {
			rig.Run(t, "mpiexec.mpich",
				"-n", "2", program, method, fmt.Sprint(cells), mounts[nodeA].Path(method), ":",
				"-n", "2", program, method, fmt.Sprint(cells), mounts[nodeB].Path(method))
			rig.RequireFile(t, c.onServer(method), want)
		})
	}
}
